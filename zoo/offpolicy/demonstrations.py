"""A replay buffer that takes demonstrations, and keeps them for cloning after its ring has moved on."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from zoo.collect.rollout import Rollout
from zoo.offpolicy.cloning import CloningWeight
from zoo.offpolicy.replay import Replay
from zoo.training.imitation import Demonstrations

PADDING = -1


def _dealt(ended: Tensor, rows: int) -> Tensor:
    """The indices of one row's steps, with each whole episode dealt to the shortest of `rows`. -> [T, rows]"""
    lengths = (ended.nonzero()[:, 0] + 1).diff(prepend=torch.zeros(1, dtype=torch.int64))
    lanes: list[list[int]] = [[] for _ in range(rows)]
    for episode in torch.arange(len(ended)).split(lengths.tolist()):
        min(lanes, key=len).extend(episode.tolist())
    return pad_sequence([torch.tensor(lane, dtype=torch.int64) for lane in lanes], padding_value=PADDING)


def as_cycles(episodes: Rollout, rows: int, horizon: int) -> Iterator[Rollout]:
    """A rollout of one row, as the rollouts in which `rows` environments would have played its episodes."""
    dealt = _dealt(episodes.ended[:, 0], rows)
    with_last_inputs = torch.cat([dealt, dealt[-1:]])
    episode_of_step = episodes.ended[:, 0].cumsum(0) - 1  # It holds for the steps that end one.
    for start in range(0, len(dealt), horizon):
        steps = dealt[start : start + horizon]
        valid = steps != PADDING
        ended = episodes.ended[steps, 0] & valid
        yield Rollout(
            inputs={
                key: values[with_last_inputs[start : start + horizon + 1], 0] for key, values in episodes.inputs.items()
            },
            finals={key: values[episode_of_step[steps[ended]]] for key, values in episodes.finals.items()},
            memory={},
            actions=episodes.actions[steps, 0],
            notes={},
            rewards=episodes.rewards[steps, 0],
            terminated=episodes.terminated[steps, 0] & valid,
            ended=ended,
            valid=valid,
            episodes=[],
            restarted=start == 0,
        )


class DemonstratedReplay(Replay):
    demonstrations: Demonstrations | None = None
    cloning_weight: CloningWeight
    """It comes with the demonstrations."""

    def state_dict(self) -> dict[str, Any]:
        state = super().state_dict()
        if self.demonstrations:
            state["demonstrations"] = self.demonstrations.state_dict()
            state["rehearsal"] = self.cloning_weight.state_dict()
        return state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.demonstrations = Demonstrations(**state["demonstrations"]) if "demonstrations" in state else None
        self.cloning_weight = CloningWeight(**state.get("rehearsal", {}))
