"""The default models: a denoiser for fully sampled scans, and a filler for shortened ones."""
