"""Tiny environments, each of which isolates one thing that an agent must get right.

Train on one by its id, as in `zoo.make("ppo", probe_id("Recall"), env_args={"delay": 3})`. Pair each result with a
control that must fail, such as the same agent without memory.
"""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Space, Text, Tuple

UNIT = Box(-1, 1, (1,), np.float32)
Outcome = tuple[Any, Any, Any]
"""A step's reward, whether the episode terminated, and whether it was truncated."""


def probe_id(name: str) -> str:
    """The environment id of the probe class with this name."""
    return f"{__name__}:probe/{name}-v0"


def floats(*values: float) -> np.ndarray:
    return np.array(values, np.float32)


class Probe(gymnasium.Env[Any, Any]):
    """The base of the probes. Each episode draws a `cue`, 0 or 1, and `t` counts its steps."""

    metadata = {"render_modes": [], "render_fps": 10}  # noqa: RUF012
    observation_space: Space[Any] = UNIT
    action_space: Space[Any] = Discrete(2)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.t = 0
        self.cue = int(self.np_random.integers(2))
        self.begin()
        return self.observe(), self.info()

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        assert self.action_space.contains(action), action
        self.t += 1
        reward, terminated, truncated = self.judge(action)
        return self.observe(), reward, terminated, truncated, self.info()

    def begin(self) -> None:
        """Draw whatever else an episode needs."""

    def observe(self) -> Any:
        """By default the cue, as −1 or 1."""
        return floats(2 * self.cue - 1)

    def judge(self, action: Any) -> Outcome:
        """Apply an action, and give the reward, `terminated` and `truncated`."""
        raise NotImplementedError

    def info(self) -> dict[str, Any]:
        return {}


class Counting(Probe):
    """Shows [step, the episode's length] and pays the step's number. Odd lengths terminate; even ones time out."""

    observation_space = Box(0, 100, (2,), np.float32)

    def __init__(self) -> None:
        self.reused = np.zeros(2)

    def begin(self) -> None:
        self.length = int(self.np_random.integers(1, 8))

    def observe(self) -> Any:
        self.reused[:] = self.t, self.length  # Always the same float64 array, which catches a missing copy.
        return self.reused

    def judge(self, action: Any) -> Outcome:
        is_over = self.t == self.length
        is_odd = self.length % 2 == 1
        return np.float32(self.t), np.bool_(is_over and is_odd), np.bool_(is_over and not is_odd)


class Match(Probe):
    """One step that pays 1 if the action equals the cue. With `blind` the cue is hidden, and chance scores 0.5."""

    def __init__(
        self, scale: float = 1.0, offset: float = 0.0, start: int = 0, discrete: bool = False, blind: bool = False
    ) -> None:
        self.scale = 0.0 if blind else scale
        self.offset = offset
        self.start = start
        self.observation_space = Discrete(2, start=-7) if discrete else Box(-np.inf, np.inf, (1,), np.float32)
        self.action_space = Discrete(2, start=start)

    def observe(self) -> Any:
        if isinstance(self.observation_space, Discrete):
            return self.cue - 7
        return super().observe() * self.scale + self.offset

    def judge(self, action: Any) -> Outcome:
        self.won = action - self.start == self.cue
        return float(self.won), True, False

    def info(self) -> dict[str, Any]:
        return {"is_success": self.won} if self.t else {}


class Aim(Probe):
    """One step that pays up to 1 for an action a quarter or three quarters along its range, as the cue says."""

    def __init__(self, low: float = 10.0, high: float = 30.0) -> None:
        self.action_space = Box(float(low), float(high), (1,), np.float32)
        is_bounded = np.isfinite(float(high))
        self.low = low if is_bounded else -1
        self.span = high - low if is_bounded else 2

    def judge(self, action: Any) -> Outcome:
        position = float(action[0] - self.low) / self.span
        target = 0.25 + self.cue / 2
        return 1 - 4 * abs(position - target), True, False


class Patience(Probe):
    """Action 0 pays 0.5 at once; action 1 pays 1 three steps later."""

    observation_space = Box(0, 3, (1,), np.float32)

    def observe(self) -> Any:
        return floats(min(self.t, 3))

    def judge(self, action: Any) -> Outcome:
        if self.t == 1 and action == 0:
            return 0.5, True, False
        return float(self.t == 4), self.t == 4, False


class Steady(Probe):
    """Pays 1 a step in a state that never changes. After `length` steps it times out, or it `terminates`.

    A critic that bootstraps at a time limit learns the value 1 / (1 − γ).
    """

    def __init__(self, terminates: bool = False, length: int = 2, continuous: bool = False) -> None:
        self.terminates = terminates
        self.length = length
        self.action_space = UNIT if continuous else Discrete(2)

    def observe(self) -> Any:
        return floats(0)

    def judge(self, action: Any) -> Outcome:
        is_over = self.t == self.length
        return 1.0, is_over and self.terminates, is_over and not self.terminates


class Recall(Probe):
    """The cue shows only at first, and the action `delay` steps later must match it.

    Until then only action 0 is legal, so actions cannot carry the cue.
    """

    observation_space = Box(-1, 1, (2,), np.float32)

    def __init__(self, delay: int = 4) -> None:
        self.delay = delay

    def observe(self) -> Any:
        shown_cue = 2 * self.cue - 1 if self.t == 0 else 0
        return floats(shown_cue, self.t == self.delay)

    def info(self) -> dict[str, Any]:
        return {"action_mask": np.array([1, self.t >= self.delay], np.int8)}

    def judge(self, action: Any) -> Outcome:
        if self.t > self.delay:
            return float(action == self.cue), True, False
        return 0.0, False, False


class Masked(Probe):
    """Only the highest legal action pays. Each step forbids some actions, and taking one of those raises."""

    action_space = Discrete(5)

    def __init__(self, by_method: bool = False) -> None:
        self.by_method = by_method
        if by_method:
            self.action_masks = lambda: self.mask

    def begin(self) -> None:
        self.mask: np.ndarray = self.np_random.permutation([1, 1, 0, 0, 0]).astype(np.int8)

    def info(self) -> dict[str, Any]:
        return {} if self.by_method else {"action_mask": self.mask}

    def judge(self, action: Any) -> Outcome:
        if not self.mask[action]:
            raise ValueError("an illegal action")
        is_best = action == self.mask.nonzero()[0].max()
        self.begin()
        return is_best / 3, self.t == 3, False


class Secret(Probe):
    """The reward is a number that only the key `secret` shows. It tests a critic that sees more than the actor."""

    observation_space = Dict(cue=UNIT, secret=UNIT)

    def begin(self) -> None:
        self.secret = self.np_random.uniform(-1, 1)

    def observe(self) -> Any:
        return {"cue": super().observe(), "secret": floats(self.secret)}

    def judge(self, action: Any) -> Outcome:
        return self.secret + 0.1 * (action == self.cue), True, False


class TwoRewards(Probe):
    """The reward is a vector. Action 0 pays more of its first component, and action 1 much more of the second."""

    def __init__(self, second: float = 3.0) -> None:
        self.second = second

    def judge(self, action: Any) -> Outcome:
        reward = floats(1, 0) if action == 0 else floats(0.5, self.second)
        return reward, True, False


class Spot(Probe):
    """One step: say which half of the picture holds the bright square."""

    def __init__(self, shape: Sequence[int] = (12, 14, 3)) -> None:
        self.shape = tuple(shape)
        self.observation_space = Box(0, 255, self.shape, np.uint8)

    def observe(self) -> Any:
        picture = self.np_random.integers(0, 60, self.shape, np.uint8)
        is_channels_first = len(self.shape) == 3 and self.shape[0] < self.shape[2]
        view = np.moveaxis(picture, 0, -1) if is_channels_first else picture
        top = self.np_random.integers(len(view) - 3)
        left = self.np_random.integers(3) + self.cue * 7
        view[top : top + 3, left : left + 3] = 255
        return picture

    def judge(self, action: Any) -> Outcome:
        return float(action == self.cue), True, False


class Dot(Probe):
    """Steer a dot to the middle of a line. Only the rendered picture shows where it is."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    action_space = UNIT

    def __init__(self, render_mode: str | None = None) -> None:
        self.render_mode = render_mode

    def begin(self) -> None:
        self.place = self.np_random.uniform(-1, 1)

    def judge(self, action: Any) -> Outcome:
        self.place = np.clip(self.place + action[0] / 2, -1, 1)
        return (1 - abs(self.place)) / 6, False, self.t == 6

    def render(self) -> Any:
        frame = np.zeros((64, 64, 3), np.uint8)
        middle = round(32 + 24 * self.place)
        frame[24:40, middle - 8 : middle + 8] = 255
        return frame


class Bits(Probe):
    """Flip one bit a step until all match the goal (arXiv 1707.01495). With many bits, chance never gets there.

    If it is `continuous`, the largest element of the action names the bit.
    """

    def __init__(self, bits: int = 4, continuous: bool = False) -> None:
        self.bits = bits
        self.observation_space = Dict({key: MultiBinary(bits) for key in ("achieved_goal", "desired_goal")})
        self.action_space = Box(-1, 1, (bits,), np.float32) if continuous else Discrete(bits)

    def begin(self) -> None:
        self.state, self.goal = self.np_random.integers(2, size=(2, self.bits), dtype=np.int8)
        self.goal[0] = 1 - self.state[0]

    def observe(self) -> Any:
        return {"achieved_goal": self.state.copy(), "desired_goal": self.goal}

    def compute_terminated(self, achieved: np.ndarray, desired: np.ndarray, info: Any) -> Any:
        return (achieved == desired).all(-1)

    def compute_reward(self, achieved: np.ndarray, desired: np.ndarray, info: Any) -> Any:
        return self.compute_terminated(achieved, desired, info).astype(np.float32)

    def judge(self, action: Any) -> Outcome:
        self.state[np.argmax(action) if np.ndim(action) else action] ^= 1
        is_met = bool(self.compute_terminated(self.state, self.goal, {}))
        return float(is_met), is_met, self.t == self.bits


class Everything(Probe):
    """Every kind of space, nested. Each part of the action earns a share for matching the cue."""

    def __init__(self) -> None:
        self.observation_space = Dict(
            grid=Box(-5, 5, (2, 2), np.int16),
            inner=Tuple([MultiDiscrete([3, 2], start=[1, -1]), MultiBinary(2), Dict(cue=Discrete(2, start=4))]),
        )
        self.action_space = Dict(
            pick=Discrete(3, start=-1),
            rest=Tuple([MultiDiscrete([2, 3], start=[5, 0]), MultiBinary(2), Box(2, 4, (2, 1), np.float32)]),
        )

    def observe(self) -> Any:
        inner = (np.array([1, 0]), np.zeros(2, np.int8), {"cue": 4 + self.cue})
        return {"grid": np.ones((2, 2), np.int16), "inner": inner}

    def judge(self, action: Any) -> Outcome:
        several, bits, box = action["rest"]
        answers = [action["pick"], several[0] - 5, bits[1], box[1, 0] > 3]
        return float(np.mean([answer == self.cue for answer in answers])), True, False


class Wander(Probe):
    """Short episodes of uneven length and varied reward, so that any setting has something to act on."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    observation_space = Box(-np.inf, np.inf, (2,), np.float32)

    def __init__(self, continuous: bool = False, render_mode: str | None = None) -> None:
        self.continuous = continuous
        self.action_space = UNIT if continuous else Discrete(3)
        self.render_mode = render_mode

    def begin(self) -> None:
        self.place = self.np_random.normal()

    def observe(self) -> Any:
        return floats(3 * self.place + 1, self.t)

    def judge(self, action: Any) -> Outcome:
        self.place += float(action[0] if self.continuous else action - 1) / 2
        return 1.5 - 2 * abs(self.place), abs(self.place) > 1.5, self.t == 6

    def render(self) -> Any:
        frame = np.full((33, 47, 3), 30 * self.t, np.uint8)  # Odd sides, and a brightness that counts the steps.
        frame[:4, int(np.clip(23 + 8 * self.place, 0, 46))] = 255, 0, 0
        return frame


class Wordy(Probe):
    """Its observations are text, which agents must refuse."""

    observation_space = Text(5)


PROBES = tuple(Probe.__subclasses__())
for _probe in PROBES:
    gymnasium.register(f"probe/{_probe.__name__}-v0", f"{__name__}:{_probe.__name__}")
