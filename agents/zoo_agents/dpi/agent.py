"""One update: fit the world model to replayed sequences, then the actor and value to imagined ones."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from zoo.agent import Budget
from zoo.base.seeding import derive
from zoo.base.team import initialising
from zoo.collect.rollout import Rollout
from zoo.nn.layers import PolyakAverage, mixed_precision
from zoo.nn.optimiser import FlatAdam
from zoo.nn.soap import OPTIMISERS
from zoo.offpolicy.agent import ReplayAgent
from zoo.offpolicy.replay import REAL, REWARD
from zoo.policy import Actor, Tensors
from zoo_agents.dpi.imagination import BehaviourObjective
from zoo_agents.dpi.policy import ImaginingPolicy
from zoo_agents.dpi.saliency import LEARNING_RATE_FACTOR
from zoo_agents.dpi.senses import Observations
from zoo_agents.dpi.settings import DPISettings
from zoo_agents.dpi.world import WorldObjective

ACTOR_WARMUP_STEPS = 150
"""At its full rate, the actor would settle on whatever an untrained world model happens to reward."""
FIRST_WITH_BFLOAT16 = (8, 0)
"""The compute capability of Ampere GPUs."""


class DPI(ReplayAgent[DPISettings, ImaginingPolicy]):
    policy_class = ImaginingPolicy

    def prepare(self) -> None:
        super().prepare()
        policy, settings = self.policy, self.settings
        device = self.team.device
        with initialising(derive(self.seed, "objectives")):
            self.world = WorldObjective(policy, settings).to(device)
        self.behaviour = BehaviourObjective(settings).to(device)

        def optimiser_for(*parts: nn.Module) -> FlatAdam:
            kind = OPTIMISERS[settings.optimiser]
            return kind(nn.ModuleList(parts).parameters(), settings.max_grad_norm, self.team)

        world_parts = policy.encoder, policy.transition, policy.outcome_head, policy.decoder, self.world.info_nce
        self.optimisers = {
            "world": optimiser_for(*world_parts),
            "club": optimiser_for(self.world.club),
            "actor": optimiser_for(policy.actor, policy.head),
            "value": optimiser_for(policy.value),
        }
        self.saliency = policy.senses.camera.saliency if policy.senses.camera else None
        if self.saliency:
            self.optimisers["saliency"] = optimiser_for(self.saliency)
        self.averages = [
            PolyakAverage(policy.momentum_encoder, policy.encoder, settings.momentum),
            PolyakAverage(policy.slow_value, policy.value, settings.target_decay),
        ]

    def explorer(self, budget: Budget) -> Actor:
        """An untrained actor is close to uniform, so the warm-up needs no random policy."""
        return partial(self.policy, deterministic=False)

    def observe(self, rollout: Rollout) -> None:
        self.policy.senses.observe(rollout.observed(), self.team)
        self.policy.rewards.update(rollout.rewards.sum(-1)[rollout.valid], self.team)

    def shaped_rewards(self, rollout: Rollout) -> Tensor:
        """The policy scales them itself."""
        return rollout.rewards.sum(-1, keepdim=True)

    @property
    def rehearsal_shape(self) -> tuple[int, int]:
        return self.settings.minibatch, self.settings.sequence_length

    def sequences(self) -> tuple[Observations, Tensors]:
        """A minibatch from the replay buffer: [B, T + 1] observations, and the [B, T] steps between them."""
        replay = self.replay
        length = self.settings.sequence_length
        starts = replay.starts(self.settings.minibatch)
        observations = replay.observations(replay.later(starts[:, None], torch.arange(length + 1)))
        steps = replay.steps(starts, length)
        return self.policy.senses(self._on_device(observations)), self._on_device(steps)

    def _on_device(self, tensors: Tensors) -> Tensors:
        return {key: tensor.to(self.team.device) for key, tensor in tensors.items()}

    def _precision(self) -> str:
        if self.settings.precision != "auto":
            return self.settings.precision
        device = self.team.device
        has_bfloat16 = device.type == "cuda" and torch.cuda.get_device_capability(device) >= FIRST_WITH_BFLOAT16
        return "bfloat16" if has_bfloat16 else "float32"

    def learn(self, updates: int, rate: float) -> dict[str, Tensor]:
        policy, settings, optimisers = self.policy, self.settings, self.optimisers
        precision = self._precision()
        actor_rate = settings.actor_learning_rate * rate / (settings.learning_rate or 1)  # On the same schedule.
        for _ in range(updates):
            observations, steps = self.sequences()
            with mixed_precision(self.team.device, precision):
                world = self.world(policy, observations, steps)
            grad_norm = optimisers["world"].minimise(self.with_rehearsal(world.total), rate)
            optimisers["club"].minimise(world.club_fit, rate)
            saliency_metrics = self._learn_saliency(observations, steps, rate)

            start_indices = torch.multinomial(steps[REAL].flatten().float(), settings.dreams, replacement=True)
            start_states = world.states.flatten(0, 1)[start_indices]
            with mixed_precision(self.team.device, precision):
                actor_loss, value_loss, metrics = self.behaviour(policy, start_states, self.team)
            warmup = min(1, optimisers["actor"].steps / ACTOR_WARMUP_STEPS) ** 2
            optimisers["actor"].minimise(self.with_rehearsal(actor_loss), actor_rate * warmup)
            optimisers["value"].minimise(value_loss, rate)

            for average in self.averages:
                average.step()
        return world.metrics | saliency_metrics | metrics | {"grad_norm": grad_norm}

    def _learn_saliency(self, observations: Observations, steps: Tensors, rate: float) -> Tensors:
        if not self.saliency or observations.whole_frames is None:
            return {}
        rewards = self.policy.rewards.standardise(steps[REWARD])
        loss, error = self.saliency.loss(observations.whole_frames, rewards, steps[REAL])
        self.optimisers["saliency"].minimise(loss, LEARNING_RATE_FACTOR * rate)
        return {"saliency_error": error}

    def learning_state(self) -> dict[str, Any]:
        optimisers = {f"{name}_optimiser": optimiser for name, optimiser in self.optimisers.items()}
        return super().learning_state() | optimisers | {"world": self.world, "behaviour": self.behaviour}
