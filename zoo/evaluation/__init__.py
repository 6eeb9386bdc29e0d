"""Scores and videos of a model."""
