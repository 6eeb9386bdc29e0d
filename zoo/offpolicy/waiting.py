"""Learning while the environment takes its step."""

import math
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from itertools import islice

import torch

from zoo.base import phases
from zoo.collect.collector import Collector
from zoo.envs.spec import EnvironmentSpec

SLOW_STEP_SECONDS = 1e-3
"""For a quicker step, handing work to another thread costs about as much as it saves."""


@contextmanager
def learning_meanwhile(
    collector: Collector, updates: Iterator[None], per_step: float, env_spec: EnvironmentSpec
) -> Iterator[None]:
    """Take some of the `updates` with each of the collector's steps in this block, and the rest after it.

    They never run while an action is chosen, so the weights do not depend on whether a second thread takes them.
    """
    threads = torch.get_num_threads()

    def learn_a_share() -> None:
        deque(islice(updates, math.ceil(per_step)), 0)

    @contextmanager
    def afterwards() -> Iterator[None]:
        yield
        with phases.LEARNING:
            learn_a_share()

    @contextmanager
    def alongside() -> Iterator[None]:
        learning = helper.submit(learn_a_share)
        yield
        with phases.LEARNING:
            learning.result()

    overlaps = per_step and env_spec.step_seconds >= SLOW_STEP_SECONDS
    with ThreadPoolExecutor(1, "zoo-learning", torch.set_num_threads, (threads,)) as helper:
        collector.meanwhile = alongside if overlaps else afterwards
        try:
            yield
        finally:
            collector.meanwhile = nullcontext
    deque(updates, 0)
