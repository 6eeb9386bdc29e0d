"""Environments as users write them: unregistered, and not always tidy."""

import random
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

import zoo
from support import SMALL
from zoo_cards import write_card


class Cue(gymnasium.Env):
    """Four steps. A bit is shown and naming it pays 1, so the best score is 4 and chance is 2."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 5}  # noqa: RUF012
    observation_space = Box(0, 1, (2,))
    action_space = Discrete(2)

    def __init__(self, prize=1.0, render_mode=None):
        self.prize, self.render_mode = prize, render_mode

    def draw(self):
        return int(self.np_random.integers(2))

    def show(self):
        return np.float32([self.bit, 1 - self.bit])

    def pay(self, action):
        return self.prize * float(action == self.bit)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.bit = 0, self.draw()
        return self.show(), {}

    def step(self, action):
        reward = self.pay(action)
        self.time, self.bit = self.time + 1, self.draw()
        return self.show(), reward, self.time == 4, False, {}

    def render(self):
        return np.full((32, 32, 3), 200 * self.bit, np.uint8) if self.render_mode == "rgb_array" else None


class Casual(Cue):
    def draw(self):
        return int(np.random.randint(2))

    def show(self):
        return np.float32([self.bit, random.random()])


def showing(space, show):
    """A Cue with another observation space."""
    return type("Showing", (Cue,), {"observation_space": space, "show": show})


def learner(env, name="ppo", **changes):
    """An agent that can learn a Cue in a fraction of a second."""
    quick = {"steps": 1024, "learning_rate": 0.02, "evaluations": 0, "score_episodes": 10, "threads": 1}
    return zoo.make(name, env, **SMALL[name] | quick | changes)


def score(env, name="ppo", **changes):
    return learner(env, name, **changes).train().mean_reward


def through_the_whole_path(env, best=4, **changes):
    """Train, save, load, score, record and write a card. Returns the card."""
    agent = learner(env, **changes)
    assert agent.train().mean_reward == best
    loaded = zoo.load(agent.save("model"), env=env)
    assert zoo.evaluate(loaded, 5).mean_reward == best
    assert zoo.record(loaded, "video.mp4").returns == [best]
    write_card("model")
    return Path("model/README.md").read_text()
