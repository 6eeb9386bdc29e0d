"""PettingZoo environments: several agents with one policy, or one player against an opponent."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.spaces import Dict, Space

from zoo.errors import UsageError
from zoo.spaces.masks import without_mask

Mover = Callable[[Any, Mapping[str, Any]], Any]
"""A player during one game: (the observation as PettingZoo gives it, the info with its mask) -> action"""
RANDOM_PLAY = "random play"
AGAINST_RANDOM = "against_random"


class Opponent(NamedTuple):
    name: str
    begin: Callable[[np.random.Generator], Mover | None]
    """Gives the player for a new game, or None for random moves. The generator is that game's."""
    answer_all: Callable[[Sequence["TwoPlayerGame"]], None] | None = None
    """May make its move in many games at once, which is much quicker for a network."""


def seat_players(env: Any, self_play: bool) -> "ParallelGame | TwoPlayerGame":
    from pettingzoo import ParallelEnv
    from pettingzoo.utils import aec_to_parallel, parallel_to_aec

    if isinstance(env, ParallelEnv):
        return TwoPlayerGame(parallel_to_aec(env)) if self_play else ParallelGame(env)
    if env.metadata.get("is_parallelizable") and not self_play:
        return ParallelGame(aec_to_parallel(env))
    return TwoPlayerGame(env)


def _shared_spaces(env: Any) -> tuple[Space[Any], Space[Any]]:
    (observation, action), *others = [(env.observation_space(a), env.action_space(a)) for a in env.possible_agents]
    if any(other != (observation, action) for other in others):
        raise UsageError(
            "The agents' spaces differ, and one shared policy needs them equal. "
            "Pad them with a wrapper, such as SuperSuit's pad_observations_v0 and pad_action_space_v0."
        )
    if isinstance(observation, Dict) and set(observation.spaces) == {"observation", "action_mask"}:
        observation = observation["observation"]
    return observation, action


class ParallelGame:
    """A parallel environment whose agents have the same spaces."""

    def __init__(self, env: Any) -> None:
        self.env = env
        self.names = list(env.possible_agents)
        self.observation_space, self.action_space = _shared_spaces(env)
        self.metadata = env.metadata

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        self.env.close()


def _without_checks(game: Any) -> Any:
    """They take a third of a simple game's time, to catch mistakes that `TwoPlayerGame` does not make."""
    from pettingzoo.utils.wrappers import AssertOutOfBoundsWrapper, OrderEnforcingWrapper

    while type(game) in (AssertOutOfBoundsWrapper, OrderEnforcingWrapper):
        game = game.env
    return game


class TwoPlayerGame(gymnasium.Env[Any, Any]):
    """A two-player game as one player sees it. The other moves inside `step`, at random until given an opponent.

    A seeded game takes the first seat on even seeds and the second on odd ones; later games alternate.
    """

    def __init__(self, game: Any) -> None:
        if len(game.possible_agents) != 2:
            raise UsageError(f"Self-play needs two players, and this game has {len(game.possible_agents)}.")
        self.game = _without_checks(game)
        self.names = list(game.possible_agents)
        self.observation_space, self.action_space = _shared_spaces(game)
        self.metadata = game.metadata
        self.render_mode = getattr(game.unwrapped, "render_mode", None)
        self.seat = 0
        self.opponent: Opponent | None = None
        self.after_move: Callable[[int | None], None] = lambda seat: None
        """Is told the seat that has moved, or None at the start."""
        self.seen: Any = None
        """The latest observation, as PettingZoo gave it."""
        self.mover: Mover | None = None
        self._total = 0.0
        self._has_moved = False

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.seat = (self.seat + 1 if seed is None else seed) % 2
        self._total = 0.0
        self._has_moved = False
        self.mover = self.opponent.begin(self.np_random) if self.opponent else None
        if self.mover is None:
            self.action_space.seed(int(self.np_random.integers(1 << 31)))
        self.game.reset(seed=seed, options=options)
        self.after_move(None)
        observation, *_, info = self._await_turn()
        return observation, info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if not self._has_moved:
            self.move(self.seat, action)
        self._has_moved = False
        return self._await_turn()

    def begin_step(self, action: Any) -> bool:
        """Make the move of the coming `step` now, and tell whether the opponent is to answer it."""
        self.move(self.seat, action)
        self._has_moved = True
        turn = self.game.agent_selection
        return turn != self.names[self.seat] and not (self.game.terminations[turn] or self.game.truncations[turn])

    def move(self, seat: int, action: Any) -> None:
        self.game.step(action)
        self.after_move(seat)

    def _await_turn(self) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        while True:
            self.seen, reward, terminated, truncated, info = self.game.last()
            observation, mask = without_mask(self.seen, info)
            info = dict(info) if mask is None else {**info, "action_mask": mask}
            if self.game.agent_selection == self.names[self.seat]:
                break
            if terminated or truncated:
                self.game.step(None)
            elif self.mover:
                self.move(1 - self.seat, self.mover(self.seen, info))
            else:
                self.move(1 - self.seat, self.action_space.sample(None if mask is None else np.asarray(mask, np.int8)))
        self._total += float(reward)
        if terminated or truncated:
            info |= {"won": self._total > 0, "lost": self._total < 0, "seat": self.seat}
            info[AGAINST_RANDOM] = self.mover is None
        return observation, float(reward), terminated, truncated, info

    def render(self) -> Any:
        return self.game.render()

    def close(self) -> None:
        self.game.close()
