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
from zoo.envs.wrappers.multiagent import AGAINST_RANDOM, Mover, Opponent, TwoPlayerGame
from zoo.nn.layers import copy_weights
from zoo.policy import Decision, Policy, Tensors
from zoo.settings import Settings
from zoo.spaces.masks import mask_in

RATED_GAMES = 500


class PolicyMover:
    """A policy during one game. `quick` is the same, accelerated."""

    def __init__(self, policy: Policy, quick: Callable[..., Decision], deterministic: bool = False) -> None:
        self.player = Player(policy, quick)
        self.deterministic = deterministic

    def __call__(self, observation: Any, info: Mapping[str, Any]) -> Any:
        return self.moves([observation], [info])[0]

    def moves(self, observations: Sequence[Any], infos: Sequence[Mapping[str, Any]]) -> list[Any]:
        has_masks = self.player.spaces.masked and mask_in(infos[0]) is not None
        masks = list(map(mask_in, infos)) if has_masks else None
        return self.player.act(observations, 0.0, masks, self.deterministic)


def _answer_all(games: Sequence[TwoPlayerGame]) -> None:
    """Games that share a mover take one pass through its network."""
    shared: dict[PolicyMover, list[TwoPlayerGame]] = {}
    for game in games:
        if isinstance(game.mover, PolicyMover):
            shared.setdefault(game.mover, []).append(game)
    for mover, own in shared.items():
        observations, *_, infos = zip(*(game.game.last() for game in own), strict=True)
        for game, action in zip(own, mover.moves(observations, infos), strict=True):
            game.move(1 - game.seat, action)


class League:
    """Each game meets one of `opponents`, by chance.

    The first stays random: past selves soon stop playing the odd lines that a newcomer would try.
    """

    def __init__(self, policy: Policy, settings: Settings, state: dict[str, Any]) -> None:
        """`state` is updated in place, and is all that resuming needs."""
        self.policy = policy
        self.settings = settings
        self.state = state
        self.opponent = Opponent("past selves", self._begin, _answer_all)
        self._selves: dict[str, PolicyMover] = {}
        self._loaded: dict[str, Tensors] = {}
        if not state:
            state |= {"promotions": 0, "results": [], "weights": {}}

    def _begin(self, generator: np.random.Generator) -> Mover | None:
        slot = str(generator.integers(self.settings.opponents))
        if (weights := self.state["weights"].get(slot)) is None:
            return None
        if slot not in self._selves:
            policy = copy.deepcopy(self.policy)
            self._selves[slot] = PolicyMover(policy, accelerated(policy, self.settings.accelerate, 0))
        player = self._selves[slot].player
        if self._loaded.get(slot) is not weights:
            player.policy.load_state_dict(weights)
            self._loaded[slot] = weights
        return PolicyMover(player.policy, player.accelerated) if player.has_memory else self._selves[slot]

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
