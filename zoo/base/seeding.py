"""Every random number in a run follows from its seed and its step count, so there is no generator state to save."""

import hashlib
from collections.abc import Iterable

MAX_SEED = 2**31 - 1

# Environment seeds come from three ranges that never meet, so a score is never taken on a seed that shaped the policy.
SCORE_SEED = 0
SELECTION_SEED = 1 << 28
TRAINING_SEED = 1 << 30
MOST_SCORE_EPISODES = 100_000


def derive(*labels: object) -> int:
    """A seed below 2**63 that depends on nothing but the labels."""
    return int.from_bytes(hashlib.blake2b(repr(labels).encode(), digest_size=8).digest()) >> 1


def training_seed(*labels: object) -> int:
    """An environment seed for training, with room to count up from it."""
    return TRAINING_SEED + derive(*labels) % (1 << 29)


def past_seeds(first: int, used: Iterable[int | None]) -> int:
    """Where a score's seeds start, from `first` on, if none of them may be among those `used`."""
    for seed in sorted(int(seed) for seed in used if seed is not None):
        if first <= seed < first + MOST_SCORE_EPISODES:
            first = seed + 1
    return first
