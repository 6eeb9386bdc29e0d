"""The usual Atari preprocessing."""

from typing import Any

import gymnasium
from gymnasium.wrappers import AtariPreprocessing, TimeLimit

from zoo.errors import import_extra

FRAME_SKIP = 4
EPISODE_FRAMES = 108_000


def preprocess(env: Any) -> gymnasium.Env[Any, Any]:
    """Up to 30 no-ops at the start, four frames a step with the last two pooled, grey and 84×84."""
    import_extra("cv2", "atari", "Atari")
    return TimeLimit(AtariPreprocessing(env, frame_skip=FRAME_SKIP), EPISODE_FRAMES // FRAME_SKIP)
