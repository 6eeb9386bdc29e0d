"""The agent under test, as both contracts make it."""

import copy
from collections.abc import Mapping
from typing import Any, ClassVar

import torch

from zoo.api import AnyAgent, make
from zoo.policy import Tensors
from zoo.testing.probes import probe_id

BRIEF = {"steps": 512, "num_envs": 8, "workers": 1, "evaluations": 1, "eval_episodes": 4, "score_episodes": 4}
"""Settings that every agent has, for a run that takes a moment."""


def same_weights(first: AnyAgent | Tensors, second: AnyAgent | Tensors) -> bool:
    """Whether two agents, or two state dicts, hold exactly the same tensors."""
    ours = first if isinstance(first, dict) else first.weights()
    theirs = second if isinstance(second, dict) else second.weights()
    return ours.keys() == theirs.keys() and all(torch.equal(ours[key], theirs[key]) for key in ours)


class Subject:
    """What a contract tests. A subclass sets `agent`, and any other attribute that it needs."""

    agent: ClassVar[str]
    """The name of its `zoo.agents` entry point."""
    settings: ClassVar[Mapping[str, Any]] = {}
    """Settings under which it takes gradient steps within 256 environment steps, such as a short warm-up."""
    env: ClassVar[str] = probe_id("Wander")
    """An environment's id. The default has discrete actions."""
    env_args: ClassVar[Mapping[str, Any]] = {}
    """Arguments for the environment. The default one takes `{"continuous": True}` for bounded Box actions."""

    def make(self, **changes: Any) -> AnyAgent:
        """A fresh agent. `changes` go to `zoo.make`."""
        return make(self.agent, self.env, env_args=self.env_args, **{**BRIEF, **self.settings, **changes})

    def trained(self, **changes: Any) -> AnyAgent:
        """A fresh agent after a brief run."""
        agent = self.make(**changes)
        agent.train()
        return agent


def sample_observations(agent: AnyAgent, count: int, seed: int = 0) -> list[Any]:
    space = copy.deepcopy(agent.spaces.observation)
    space.seed(seed)
    return [space.sample() for _ in range(count)]
