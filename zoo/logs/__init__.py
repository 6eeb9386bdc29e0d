"""Learning from a log of past decisions, with no simulator."""
