"""Tiny environments, each of which isolates one thing. Importing this module registers them under toy/."""

import os
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple

UNIT = Box(-1, 1, (1,), np.float32)


def floats(*values):
    return np.array(values, np.float32)


class Toy(gymnasium.Env):
    metadata = {"render_modes": [], "render_fps": 10}  # noqa: RUF012
    observation_space = UNIT
    action_space = Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.cue = 0, int(self.np_random.integers(2))
        self.begin()
        return self.observe(), self.info()

    def step(self, action):
        assert self.action_space.contains(action), action
        self.t += 1
        reward, terminated, truncated = self.judge(action)
        return self.observe(), reward, terminated, truncated, self.info()

    def begin(self):
        pass

    def observe(self):
        return floats(2 * self.cue - 1)

    def info(self):
        return {}


class Counting(Toy):
    """Shows [step, the episode's length] and pays the step's number. Odd lengths terminate; even ones time out."""

    observation_space = Box(0, 100, (2,), np.float32)

    def __init__(self):
        self.reused = np.zeros(2)

    def begin(self):
        self.length = int(self.np_random.integers(1, 8))

    def observe(self):
        self.reused[:] = self.t, self.length  # One float64 array for ever, as hasty environments have.
        return self.reused

    def judge(self, action):
        over = self.t == self.length
        return np.float32(self.t), np.bool_(over and self.length % 2), np.bool_(over and not self.length % 2)


class Match(Toy):
    """One step: the action must equal the cue, which is shown at any scale."""

    def __init__(self, scale=1.0, offset=0.0, start=0, discrete=False, blind=False, chatty=False):
        self.scale, self.offset, self.start = scale * (not blind), offset, start
        self.observation_space = Discrete(2, start=-7) if discrete else Box(-np.inf, np.inf, (1,), np.float32)
        self.action_space, self.chatty, self.prize = Discrete(2, start=start), chatty, 1.0
        if chatty:
            print("a greeting from the environment")

    def observe(self):
        if isinstance(self.observation_space, Discrete):
            return self.cue - 7
        return super().observe() * self.scale + self.offset

    def set_prize(self, prize):
        self.prize = prize
        return prize

    def judge(self, action):
        if self.chatty:
            print("a word from the environment")
        self.won = action - self.start == self.cue
        return self.prize * self.won, True, False

    def info(self):
        return {"is_success": self.won} if self.t else {}


class Aim(Toy):
    """One step: the action should be a quarter or three quarters of the way along its range, as the cue says."""

    def __init__(self, low=10.0, high=30.0):
        self.action_space = Box(float(low), float(high), (1,), np.float32)
        self.low, self.span = (low, high - low) if np.isfinite(self.action_space.high).all() else (-1, 2)

    def judge(self, action):
        return 1 - 4 * abs(float(action[0] - self.low) / self.span - (0.25 + self.cue / 2)), True, False


class Patience(Toy):
    """Action 0 pays 0.5 at once; action 1 pays 1 three steps later."""

    observation_space = Box(0, 3, (1,), np.float32)

    def observe(self):
        return floats(min(self.t, 3))

    def judge(self, action):
        return (0.5, True, False) if self.t == 1 and action == 0 else (float(self.t == 4), self.t == 4, False)


class Steady(Toy):
    """Pays 1 a step in a state that never changes, and is cut off after two steps in one way or the other."""

    def __init__(self, terminates=False, length=2):
        self.terminates, self.length = terminates, length

    def observe(self):
        return floats(0)

    def judge(self, action):
        over = self.t == self.length
        return 1.0, over and self.terminates, over and not self.terminates


class Recall(Toy):
    """The cue shows only at first, and the action `delay` steps later must match it. Until then only action 0 is
    legal, so actions cannot carry the cue."""

    observation_space = Box(-1, 1, (2,), np.float32)

    def __init__(self, delay=4):
        self.delay = delay

    def observe(self):
        return floats((2 * self.cue - 1) * (self.t == 0), self.t == self.delay)

    def info(self):
        return {"action_mask": np.array([1, self.t >= self.delay], np.int8)}

    def judge(self, action):
        return (float(action == self.cue), True, False) if self.t > self.delay else (0.0, False, False)


class Masked(Toy):
    """Higher actions pay more, but each step forbids some, and taking one of those raises."""

    action_space = Discrete(5)

    def __init__(self, by_method=False):
        self.by_method = by_method
        if by_method:
            self.action_masks = lambda: self.mask

    def begin(self):
        self.mask = self.np_random.permutation([1, 1, 0, 0, 0]).astype(np.int8)

    def info(self):
        return {} if self.by_method else {"action_mask": self.mask}

    def judge(self, action):
        if not self.mask[action]:
            raise ValueError("an illegal action")
        best = action == self.mask.nonzero()[0].max()
        self.begin()
        return best / 3, self.t == 3, False


class Secret(Toy):
    """The reward is a number that only the key `secret` shows."""

    observation_space = Dict(cue=UNIT, secret=UNIT)

    def begin(self):
        self.secret = self.np_random.uniform(-1, 1)

    def observe(self):
        return {"cue": super().observe(), "secret": floats(self.secret)}

    def judge(self, action):
        return self.secret + 0.1 * (action == self.cue), True, False


class TwoRewards(Toy):
    """Action 0 pays more of the score, and action 1 much more of the second component."""

    def __init__(self, second=3.0):
        self.second = second

    def judge(self, action):
        return floats(1, 0) if action == 0 else floats(0.5, self.second), True, False


class Spot(Toy):
    """One step: say which half of the picture holds the bright square."""

    def __init__(self, shape=(12, 14, 3)):
        self.observation_space = Box(0, 255, tuple(shape), np.uint8)

    def observe(self):
        shape = self.observation_space.shape
        picture = self.np_random.integers(0, 60, shape, np.uint8)
        plane = np.moveaxis(picture, 0, -1) if len(shape) == 3 and shape[0] < shape[2] else picture
        top, left = self.np_random.integers(len(plane) - 3), self.np_random.integers(3) + self.cue * 7
        plane[top : top + 3, left : left + 3] = 255
        return picture

    def judge(self, action):
        return float(action == self.cue), True, False


class Dot(Toy):
    """Steer a dot to the middle of a line. Only the picture shows where it is."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    action_space = UNIT

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def begin(self):
        self.place = self.np_random.uniform(-1, 1)

    def judge(self, action):
        self.place = np.clip(self.place + action[0] / 2, -1, 1)
        return (1 - abs(self.place)) / 6, False, self.t == 6

    def render(self):
        frame, middle = np.zeros((64, 64, 3), np.uint8), round(32 + 24 * self.place)
        frame[24:40, middle - 8 : middle + 8] = 255
        return frame


class Everything(Toy):
    """Every kind of space, nested. Each part of the action earns a share for matching the cue."""

    def __init__(self):
        self.observation_space = Dict(
            grid=Box(-5, 5, (2, 2), np.int16),
            inner=Tuple([MultiDiscrete([3, 2], start=[1, -1]), MultiBinary(2), Dict(cue=Discrete(2, start=4))]),
        )
        self.action_space = Dict(
            pick=Discrete(3, start=-1),
            rest=Tuple([MultiDiscrete([2, 3], start=[5, 0]), MultiBinary(2), Box(2, 4, (2, 1), np.float32)]),
        )

    def observe(self):
        inner = (np.array([1, 0]), np.zeros(2, np.int8), {"cue": 4 + self.cue})
        return {"grid": np.ones((2, 2), np.int16), "inner": inner}

    def judge(self, action):
        several, bits, box = action["rest"]
        answers = [action["pick"], several[0] - 5, bits[1], box[1, 0] > 3]
        return float(np.mean([answer == self.cue for answer in answers])), True, False


class Wander(Toy):
    """Short episodes of uneven length and varied reward, so that any setting has something to act on."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    observation_space = Box(-np.inf, np.inf, (2,), np.float32)

    def __init__(self, continuous=False, render_mode=None):
        self.action_space = UNIT if continuous else Discrete(3)
        self.render_mode = render_mode

    def begin(self):
        self.place = self.np_random.normal()

    def observe(self):
        return floats(3 * self.place + 1, self.t)

    def judge(self, action):
        self.place += float(action[0] if self.action_space is UNIT else action - 1) / 2
        return 1.5 - 2 * abs(self.place), abs(self.place) > 1.5, self.t == 6

    def render(self):
        frame = np.full((33, 47, 3), 30 * self.t, np.uint8)  # Odd sides, and a brightness that counts the steps.
        frame[:4, int(np.clip(23 + 8 * self.place, 0, 46))] = 255, 0, 0
        return frame


class Faulty(Wander):
    """Goes wrong on its `after`-th step."""

    def __init__(self, fault, after=60):
        super().__init__()
        self.fault, self.left = fault, after

    def step(self, action):
        observation, reward, *rest = super().step(action)
        self.left -= 1
        if self.left < 0 and self.fault == "raise":
            raise RuntimeError("the motor fell off")
        if self.left < 0 and self.fault == "worker" and os.getsid(0) == os.getpid():
            os._exit(9)
        if self.left < 0 and self.fault == "hang":
            Path(f"stuck-{os.getpid()}").touch()
            time.sleep(600)
        broken = self.fault if self.left < 0 else None
        return observation * (np.nan if broken == "observation" else 1), np.inf if broken == "reward" else reward, *rest


class Wordy(Toy):
    observation_space = Text(5)


class DoubleReward(gymnasium.RewardWrapper):
    def reward(self, reward):
        return 2 * reward


for toy in (*Toy.__subclasses__(), Faulty):
    gymnasium.register(f"toy/{toy.__name__}-v0", f"{__name__}:{toy.__name__}")
