"""The functions that users call."""

from zoo.agent import AnyAgent
from zoo.api.loading import load, resume
from zoo.api.making import make
from zoo.api.playing import evaluate, record, rollouts

__all__ = ["AnyAgent", "evaluate", "load", "make", "record", "resume", "rollouts"]
