"""The training loop, and what it keeps and reports: the run's state and folder, checkpoints, progress and trackers."""
