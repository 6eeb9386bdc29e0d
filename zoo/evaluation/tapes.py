"""Wrappers that write down all that an environment gives, before any of it is converted for a policy."""

from dataclasses import dataclass, field
from typing import Any

import gymnasium

from zoo.envs.task import Task
from zoo.envs.wrappers.multiagent import ParallelGame
from zoo.spaces.arrays import copied
from zoo.spaces.checks import read_reward
from zoo.spaces.masks import mask_of, without_mask


@dataclass
class Tape:
    """One agent's episode so far."""

    seed: int
    observations: list[Any] = field(default_factory=list)
    infos: list[dict[str, Any]] = field(default_factory=list)
    actions: list[Any] = field(default_factory=list)
    rewards: list[Any] = field(default_factory=list)
    terminated: bool = False

    def see(self, observation: Any, info: Any, mask: Any) -> None:
        """It keeps copies, because an environment may reuse its arrays and dicts."""
        self.observations.append(copied(observation))
        masks = {} if mask is None else {"action_mask": mask}
        self.infos.append(copied({**(info or {}), **masks}))

    def step(self, action: Any, reward: Any, terminated: Any) -> None:
        self.actions.append(action)
        self.rewards.append(read_reward(reward))
        self.terminated = bool(terminated)


class _TapedEnv(gymnasium.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: Any, tapes: list[Tape], is_masked: bool) -> None:
        super().__init__(env)
        self._tapes = tapes
        self._is_masked = is_masked

    def _see(self, observation: Any, info: Any) -> None:
        self._tape.see(observation, info, mask_of(self.env, info, observation) if self._is_masked else None)

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed)
        self._tape = Tape(seed)
        self._tapes.append(self._tape)
        self._see(observation, info)
        return observation, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(copied(action))
        self._tape.step(action, reward, terminated)
        self._see(observation, info)
        return observation, reward, terminated, truncated, info


class _TapedGame:
    """Each agent of a PettingZoo parallel environment gets a tape of its own."""

    def __init__(self, game: Any, tapes: list[Tape]) -> None:
        self._game = game
        self._tapes = tapes

    def __getattr__(self, name: str) -> Any:
        return getattr(self._game, name)

    def _see(self, name: Any, given: Any, info: Any) -> None:
        observation, mask = without_mask(given, info)
        self._by_name[name].see(observation, {**info, "agent": name}, mask)

    def reset(self, seed: Any = None) -> Any:
        observations, infos = self._game.reset(seed=seed)
        self._by_name = {name: Tape(seed) for name in self._game.possible_agents}
        self._tapes += self._by_name.values()
        for name, given in observations.items():
            self._see(name, given, infos.get(name, {}))
        return observations, infos

    def step(self, moves: Any) -> Any:
        results = self._game.step(copied(moves))
        observations, rewards, terminated, _, infos = results
        for name, action in moves.items():
            tape = self._by_name[name]
            tape.step(action, rewards[name], terminated[name])
            self._see(name, observations.get(name, tape.observations[-1]), infos.get(name, {}))
        for name, given in observations.items():
            if not self._by_name[name].observations:  # It has just joined.
                self._see(name, given, infos.get(name, {}))
        return results


@dataclass(frozen=True)
class TapedTask(Task):
    """Every episode of its environments goes into `tapes`, in the order in which they start."""

    tapes: list[Tape] = field(default_factory=list)
    is_masked: bool = False

    def make(self, render_mode: str | None = None) -> Any:
        env = super().make(render_mode)
        if not isinstance(env, ParallelGame):
            return _TapedEnv(env, self.tapes, self.is_masked)
        env.env = _TapedGame(env.env, self.tapes)
        return env
