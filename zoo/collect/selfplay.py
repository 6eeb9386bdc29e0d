"""Self-play: past selves of several ages as opponents."""

import copy
from collections.abc import Sequence
from typing import Any

from zoo.collect.player import Player
from zoo.envs.backends.batch import EnvBatch
from zoo.envs.wrappers.multiagent import Opponent
from zoo.nn.layers import copy_weights
from zoo.policy import Policy
from zoo.settings import SelfPlaySettings


def _opponent(policy: Policy) -> Opponent:
    player = Player(policy)

    def move(observation: Any, mask: Any, is_first: bool) -> Any:
        if is_first:
            player.reset()
        return player.act([observation], 0.0, None if mask is None else [mask], deterministic=False)[0]

    return move


class League:
    """Environment i meets opponent i mod `opponents`.

    Opponent 0 stays random: past selves soon stop playing the odd lines that a newcomer would try.
    """

    def __init__(self, policy: Policy, settings: SelfPlaySettings, state: dict[str, Any], envs: EnvBatch) -> None:
        """`state` is updated in place, and is all that resuming needs."""
        self.policy = policy
        self.settings = settings
        self.state = state
        self.games = envs.call("unwrapped", (), {})
        if not state:
            state |= {"promotions": 0, "results": [], "weights": {}}
        for slot in state["weights"]:
            self._install(slot)

    def _install(self, slot: str) -> None:
        policy = copy.deepcopy(self.policy)
        policy.load_state_dict(self.state["weights"][slot])
        for game in self.games[int(slot) :: self.settings.opponents]:
            game.set_opponent(_opponent(policy))

    def record(self, results: Sequence[float]) -> dict[str, int]:
        """Take in the results of finished games. If the latest are good enough, the policy becomes an opponent."""
        settings, state = self.settings, self.state
        recent = [*state["results"], *results][-settings.promote_games :]
        state["results"] = recent
        if len(recent) == settings.promote_games and sum(recent) / len(recent) > settings.promote_at:
            slot = str(1 + state["promotions"] % (settings.opponents - 1))
            state["weights"][slot] = copy_weights(self.policy)
            state["promotions"] += 1
            state["results"] = []
            self._install(slot)
        return {"promotions": state["promotions"]}
