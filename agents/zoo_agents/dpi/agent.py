from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from zoo.base.seeding import derive
from zoo.base.team import initialising
from zoo.collect.rollout import Rollout
from zoo.nn.layers import PolyakAverage
from zoo.nn.optimiser import FlatAdam
from zoo.offpolicy.agent import ReplayAgent
from zoo.offpolicy.replay import REAL
from zoo.policy import Actor, Tensors
from zoo.training.trainable import Budget
from zoo_agents.dpi.imagination import BehaviourObjective
from zoo_agents.dpi.policy import ImaginingPolicy
from zoo_agents.dpi.senses import Sight
from zoo_agents.dpi.settings import DPISettings
from zoo_agents.dpi.world import WorldObjective

ACTOR_RAMP = 150


class DPI(ReplayAgent[DPISettings, ImaginingPolicy]):
    policy_class = ImaginingPolicy

    def prepare(self) -> None:
        super().prepare()
        policy, settings, device = self.policy, self.settings, self.team.device
        with initialising(derive(self.seed, "objectives")):
            self.world = WorldObjective(policy, settings).to(device)
        self.behaviour = BehaviourObjective(settings).to(device)

        def adam(*parts: nn.Module) -> FlatAdam:
            return FlatAdam(nn.ModuleList(parts).parameters(), settings.max_grad_norm, self.team)

        self.optimisers = {
            "world": adam(policy.encoder, policy.transition, policy.outcome_head, policy.decoder, self.world.info_nce),
            "club": adam(self.world.club),
            "actor": adam(policy.actor, policy.head),
            "value": adam(policy.value),
        }
        self.averages = [
            PolyakAverage(policy.momentum_encoder, policy.encoder, settings.momentum),
            PolyakAverage(policy.slow_value, policy.value, settings.target_decay),
        ]

    def explorer(self, budget: Budget) -> Actor:
        """An untrained actor is close to uniform, so it also does the warming up."""
        return partial(self.policy, deterministic=False)

    def observe(self, rollout: Rollout) -> None:
        self.policy.senses.observe(rollout.observed(), self.team)
        self.policy.rewards.update(rollout.rewards.sum(-1)[rollout.valid], self.team)

    def sequences(self) -> tuple[Sight, Tensors]:
        replay, length, device = self.replay, self.settings.sequence_length, self.team.device
        starts = replay.starts(self.settings.minibatch)
        seen = replay.observations(replay.later(starts[:, None], torch.arange(length + 1)))
        steps = {key: value.to(device) for key, value in replay.steps(starts, length).items()}
        return self.policy.senses({key: value.to(device) for key, value in seen.items()}), steps

    def _precision(self) -> AbstractContextManager[Any]:
        kind, asked = self.team.device.type, self.settings.precision
        is_mixed = asked == "bfloat16" or (asked == "auto" and kind == "cuda" and torch.cuda.is_bf16_supported(False))
        return torch.autocast(kind, torch.bfloat16, cache_enabled=False) if is_mixed else nullcontext()

    def learn(self, updates: int, rate: float) -> dict[str, Tensor]:
        policy, settings, optimisers = self.policy, self.settings, self.optimisers
        actor_rate = settings.actor_learning_rate * rate / (settings.learning_rate or 1)
        for _ in range(updates):
            sight, steps = self.sequences()
            with self._precision():
                world = self.world(policy, sight, steps)
            norm = optimisers["world"].minimise(world.total, rate)
            optimisers["club"].minimise(world.club_fit, rate)

            drawn = torch.multinomial(steps[REAL].flatten().float(), settings.dreams, replacement=True)
            with self._precision():
                actor_loss, value_loss, metrics = self.behaviour(policy, world.states.flatten(0, 1)[drawn], self.team)
            # At full speed, the actor would settle on whatever an untrained model happens to like.
            optimisers["actor"].minimise(actor_loss, actor_rate * min(1, optimisers["actor"].steps / ACTOR_RAMP) ** 2)
            optimisers["value"].minimise(value_loss, rate)
            for average in self.averages:
                average.step()
        return world.metrics | metrics | {"grad_norm": norm}

    def learning_state(self) -> dict[str, Any]:
        optimisers = {f"{name}_optimiser": optimiser for name, optimiser in self.optimisers.items()}
        return super().learning_state() | optimisers | {"world": self.world, "behaviour": self.behaviour}
