"""Plumbing that knows nothing of reinforcement learning: files, parsing, seeds, devices and processes."""
