"""Self-play: past selves of several ages as opponents."""

import copy
from collections.abc import Sequence
from typing import Any

from zoo.agent import Agent
from zoo.collect.player import Player
from zoo.envs.backends.local import LocalBatch
from zoo.envs.wrappers.multiagent import Opponent
from zoo.policy import Policy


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

    def __init__(self, agent: Agent[Any, Any], batch: LocalBatch) -> None:
        self.agent, self.envs = agent, batch.shard.envs
        self.state = agent.opponents
        if not self.state:
            self.state |= {"promotions": 0, "results": [], "weights": {}}
        for place in self.state["weights"]:
            self._seat(place)

    def _seat(self, place: str) -> None:
        policy = copy.deepcopy(self.agent.policy)
        policy.load_state_dict(self.state["weights"][place])
        for env in self.envs[int(place) :: self.agent.settings.opponents]:
            env.unwrapped.set_opponent(_opponent(policy))

    def record(self, results: Sequence[float]) -> dict[str, int]:
        settings, state = self.agent.settings, self.state
        state["results"] = recent = [*state["results"], *results][-settings.promote_games :]
        if len(recent) == settings.promote_games and sum(recent) / len(recent) > settings.promote_at:
            place = str(1 + state["promotions"] % (settings.opponents - 1))
            state["weights"][place] = self.agent.weights()
            state |= {"promotions": state["promotions"] + 1, "results": []}
            self._seat(place)
        return {"promotions": state["promotions"]}
