"""Self-play: past selves of several ages as opponents."""

import copy
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from zoo.accelerator import accelerated
from zoo.collect.player import Player
from zoo.collect.rollout import Episode
from zoo.envs.backends.batch import EnvBatch
from zoo.envs.wrappers.multiagent import Opponent
from zoo.nn.layers import copy_weights
from zoo.policy import Policy
from zoo.settings import Settings

RATING_STEP = 2.0
"""Elo's K. It is small because a run plays many thousands of games."""


def elo_change(rating: float, opponent_rating: float, result: float) -> float:
    """How far a game moves a rating. A lead of 400 points stands for odds of ten to one."""
    expected_score = 1 / (1 + 10 ** ((opponent_rating - rating) / 400))
    score = 1 if result > 0 else 0 if result < 0 else 0.5
    return RATING_STEP * (score - expected_score)


def _opponent(player: Player) -> Opponent:
    def move(observation: Any, mask: Any, is_first: bool) -> Any:
        if is_first:
            player.reset()
        return player.act([observation], 0.0, None if mask is None else [mask], deterministic=False)[0]

    return move


class League:
    """Environment i meets opponent i mod `opponents`.

    Opponent 0 stays random: past selves soon stop playing the odd lines that a newcomer would try. It has the rating 0,
    and a past self keeps the rating that it had when it was promoted.
    """

    def __init__(self, policy: Policy, settings: Settings, state: dict[str, Any], envs: EnvBatch) -> None:
        """`state` is updated in place, and is all that resuming needs."""
        self.policy = policy
        self.settings = settings
        self.state = state
        self.games = envs.call("unwrapped", (), {})
        if not state:
            state |= {"promotions": 0, "results": [], "weights": {}}
        state.setdefault("rating", 0.0)
        state.setdefault("ratings", {})
        for slot in state["weights"]:
            self._install(slot)

    def _install(self, slot: str) -> None:
        policy = copy.deepcopy(self.policy)
        policy.load_state_dict(self.state["weights"][slot])
        shared = accelerated(policy, self.settings.accelerate)
        for game in self.games[int(slot) :: self.settings.opponents]:
            game.set_opponent(_opponent(Player(policy, shared)))

    def _slot_of(self, game: Episode) -> str:
        return str(game.row % self.settings.opponents)

    def record(self, games: Sequence[Episode]) -> dict[str, float | None]:
        """Take in finished games, and give metrics. If the latest are good enough, the policy becomes an opponent."""
        settings, state = self.settings, self.state
        for game in games:
            state["rating"] += elo_change(state["rating"], state["ratings"].get(self._slot_of(game), 0), game.reward)
        against_past = [game.reward for game in games if self._slot_of(game) in state["weights"]]

        results = [game.reward for game in games]
        recent = [*state["results"], *results][-settings.promote_games :]
        state["results"] = recent
        if len(recent) == settings.promote_games and sum(recent) / len(recent) > settings.promote_at:
            slot = str(1 + state["promotions"] % (settings.opponents - 1))
            state["weights"][slot] = copy_weights(self.policy)
            state["ratings"][slot] = state["rating"]
            state["promotions"] += 1
            state["results"] = []
            self._install(slot)
        past_result = fmean(against_past) if against_past else None
        return {"promotions": state["promotions"], "rating": state["rating"], "result_against_past": past_result}
