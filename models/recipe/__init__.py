"""Trains the project's models on a CPU and simulates the scans that test them."""
