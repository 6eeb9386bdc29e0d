"""Self-play: past selves of several ages as opponents."""

import copy
from collections.abc import Callable, Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np

from zoo.accelerator import accelerated
from zoo.base.elo import elo
from zoo.collect.player import Player
from zoo.collect.rollout import Episode
from zoo.envs.wrappers.multiagent import AGAINST_RANDOM, Mover, Opponent
from zoo.nn.layers import copy_weights
from zoo.policy import Decision, Policy, Tensors
from zoo.settings import Settings

RATED_GAMES = 500


def mover(policy: Policy, quick: Callable[..., Decision], deterministic: bool = False) -> Mover:
    """A policy during one game. `quick` is the same, accelerated."""
    player = Player(policy, quick)

    def move(observation: Any, info: Mapping[str, Any]) -> Any:
        mask = info.get("action_mask") if policy.spaces.masked else None
        return player.act([observation], 0.0, None if mask is None else [mask], deterministic)[0]

    return move


class League:
    """Each game meets one of `opponents`, by chance.

    The first stays random: past selves soon stop playing the odd lines that a newcomer would try.
    """

    def __init__(self, policy: Policy, settings: Settings, state: dict[str, Any]) -> None:
        """`state` is updated in place, and is all that resuming needs."""
        self.policy = policy
        self.settings = settings
        self.state = state
        self.opponent = Opponent("past selves", self._begin)
        self._selves: dict[str, tuple[Policy, Callable[..., Decision]]] = {}
        self._loaded: dict[str, Tensors] = {}
        if not state:
            state |= {"promotions": 0, "results": [], "weights": {}}

    def _begin(self, generator: np.random.Generator) -> Mover | None:
        slot = str(generator.integers(self.settings.opponents))
        if (weights := self.state["weights"].get(slot)) is None:
            return None
        if slot not in self._selves:
            policy = copy.deepcopy(self.policy)
            self._selves[slot] = policy, accelerated(policy, self.settings.accelerate, 0)
        if self._loaded.get(slot) is not weights:
            self._selves[slot][0].load_state_dict(weights)
            self._loaded[slot] = weights
        return mover(*self._selves[slot])

    def record(self, games: Sequence[Episode]) -> dict[str, float | None]:
        """Take in finished games, and give metrics. If the latest are good enough, the policy becomes an opponent."""
        settings, state = self.settings, self.state
        recent = [*state["results"], *(game.reward for game in games)][-settings.promote_games :]
        state["results"] = recent
        if len(recent) == settings.promote_games and fmean(recent) > settings.promote_at:
            slot = str(1 + state["promotions"] % (settings.opponents - 1))
            state["weights"][slot] = copy_weights(self.policy)
            state["promotions"] += 1
            state["results"] = []

        # Ratings that are handed down from one self to the next only ever rise, so only the fixed opponent counts.
        against_random = [float(np.sign(game.reward)) for game in games if game.info.get(AGAINST_RANDOM)]
        rated = state["rated"] = [*state.get("rated", ()), *against_random][-RATED_GAMES:]
        against_past = [game.reward for game in games if not game.info.get(AGAINST_RANDOM)]
        return {
            "promotions": state["promotions"],
            "rating": elo(rated.count(1), rated.count(-1), len(rated)),
            "result_against_past": fmean(against_past) if against_past else None,
        }
