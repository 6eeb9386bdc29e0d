"""The functions that users call."""

from zoo.api.loading import AnyAgent, load, resume
from zoo.api.making import make
from zoo.api.playing import evaluate, record, rollouts

__all__ = ["AnyAgent", "evaluate", "load", "make", "record", "resume", "rollouts"]
