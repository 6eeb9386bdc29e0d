"""The usual Atari preprocessing."""

from collections.abc import Callable
from numbers import Integral
from typing import Any

import gymnasium
from gymnasium.wrappers import AtariPreprocessing, TimeLimit

from zoo.errors import UsageError, import_extra, quoted

FRAME_SKIP = 4
EPISODE_FRAMES = 108_000


def preprocessed(
    make: Callable[..., Any],
    frameskip: int = FRAME_SKIP,
    obs_type: str = "grayscale",
    max_episode_steps: int | None = None,
    **args: Any,
) -> gymnasium.Env[Any, Any]:
    """Up to 30 no-ops at the start, `frameskip` frames a step with the last two pooled, and 84×84 pictures."""
    import_extra("cv2", "atari", "Atari")
    if not isinstance(frameskip, Integral) or frameskip < 1:
        raise UsageError(
            f"frameskip must be a whole number from 1, not {quoted(frameskip)}. For a range, add preprocess=false."
        )
    game = make(frameskip=1, obs_type=obs_type, **args)  # Pooling needs single frames.
    env = AtariPreprocessing(game, frame_skip=frameskip, grayscale_obs=obs_type == "grayscale")
    frames = args.get("max_num_frames_per_episode", EPISODE_FRAMES)
    steps = max_episode_steps or (frames and -(-frames // frameskip))
    return TimeLimit(env, steps) if steps else env
