"""Short instructions, such as MiniGrid's missions, as vectors."""

import re
import zlib
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np
from gymnasium.spaces import Space

SENTENCE_SIZE = 128


class Sentence(Space[str]):
    """Stands for a space of instructions in a saved model, which must open without the package that defined it."""

    def sample(self, mask: Any = None, probability: Any = None) -> str:
        return f"go to place {self.np_random.integers(100)}"

    def contains(self, x: Any) -> bool:
        return isinstance(x, str)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sentence)

    def __repr__(self) -> str:
        return "Sentence()"


def is_sentence_space(space: Space[Any]) -> bool:
    return isinstance(space, Sentence) or any(base.__name__ == "MissionSpace" for base in type(space).__mro__)


@lru_cache(maxsize=4096)
def sentence_vector(text: str) -> np.ndarray:
    """Each word, and each pair of neighbouring words, sets the bit that its hash picks. No vocabulary is needed."""
    words = re.findall(r"\w+", text.lower())
    vector = np.zeros(SENTENCE_SIZE, np.float32)
    for token in [*words, *map(" ".join, pairwise(words))]:
        vector[zlib.crc32(token.encode()) % SENTENCE_SIZE] = 1
    return vector
