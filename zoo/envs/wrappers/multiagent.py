"""PettingZoo environments: several agents with one policy, or one player against an opponent."""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Dict, Space

from zoo.errors import UsageError
from zoo.spaces.masks import without_mask

Opponent = Callable[[Any, Any, bool], Any]
"""(observation, mask or None, first move of the game) -> action"""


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


class TwoPlayerGame(gymnasium.Env[Any, Any]):
    """A two-player game as one player sees it. The other moves inside `step`, at random until given an opponent.

    A seeded game takes the first seat on even seeds and the second on odd ones; later games alternate.
    """

    def __init__(self, game: Any) -> None:
        if len(game.possible_agents) != 2:
            raise UsageError(f"Self-play needs two players, and this game has {len(game.possible_agents)}.")
        self.game = game
        self.observation_space, self.action_space = _shared_spaces(game)
        self.metadata = game.metadata
        self.render_mode = getattr(game.unwrapped, "render_mode", None)
        self.seat = 0
        self._opponent: Opponent | None = None
        self._next_opponent: Opponent | None = None
        self._opponent_has_moved = False

    def set_opponent(self, opponent: Opponent | None) -> None:
        """Takes effect from the next game."""
        self._next_opponent = opponent

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.seat = (self.seat + 1 if seed is None else seed) % 2
        self._opponent = self._next_opponent
        self._opponent_has_moved = False
        self.game.reset(seed=seed, options=options)
        observation, *_, info = self._await_turn()
        return observation, info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self.game.step(action)
        return self._await_turn()

    def _await_turn(self) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        while True:
            seen, reward, terminated, truncated, info = self.game.last()
            observation, mask = without_mask(seen, info)
            if self.game.agent_selection == self.game.possible_agents[self.seat]:
                break
            self.game.step(None if terminated or truncated else self._reply(observation, mask))
        info = dict(info) if mask is None else {**info, "action_mask": mask}
        if terminated or truncated:
            info |= {"won": reward > 0, "lost": reward < 0, "seat": self.seat}
        return observation, float(reward), terminated, truncated, info

    def _reply(self, observation: Any, mask: Any) -> Any:
        first_move = not self._opponent_has_moved
        self._opponent_has_moved = True
        if self._opponent:
            return self._opponent(observation, mask, first_move)
        if first_move:
            self.action_space.seed(int(self.np_random.integers(1 << 31)))
        return self.action_space.sample(None if mask is None else np.asarray(mask, np.int8))

    def render(self) -> Any:
        return self.game.render()

    def close(self) -> None:
        self.game.close()
