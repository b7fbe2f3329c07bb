"""Trains the project's models and simulates the scans that test them."""
