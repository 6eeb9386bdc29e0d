"""Values and advantages for a rollout, and the one loss that trains world model, actor and critic together."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from zoo import losses
from zoo.base.team import Team
from zoo.collect.rollout import Rollout, successors
from zoo.nn.layers import PolyakAverage
from zoo.nn.optimiser import FlatAdam
from zoo.onpolicy.samples import average, minibatches, moments, parts_for, real, standardised, tabulate
from zoo.policy import FIRST, LAST_REWARD, Tensors
from zoo.returns import gae
from zoo.spaces.masks import MASK
from zoo_agents.wm_ppo.optimiser import FlatAdoptAtan2
from zoo_agents.wm_ppo.policy import ACTOR, AGE, BACKBONE, CRITIC, LAST_ACTION, PERCEPT, WorldModelPolicy
from zoo_agents.wm_ppo.settings import WorldModelSettings

NEXT_PERCEPT, PREDICTED = "next_percept", "predicted"


class Learner:
    """Each training sequence starts from the caches that acting had at that step, so it sees what acting saw."""

    def __init__(self, policy: WorldModelPolicy, settings: WorldModelSettings, team: Team) -> None:
        self.policy, self.settings, self.team = policy, settings, team
        evolved = getattr(policy.actor, settings.evolve_layer).weight if settings.evolve_every else None
        trained = [parameter for parameter in policy.parameters() if parameter is not evolved]
        self.optimiser = (
            FlatAdam(trained, settings.max_grad_norm, team)
            if settings.optimiser == "adam"
            else FlatAdoptAtan2(trained, settings, team)
        )
        self._critic_cache: Tensor | None = None

    def _values(self, steps: Tensors, memory: Tensors) -> tuple[Tensor, Tensor, list[Tensor]]:
        """Values [B, n] in the rewards' units, with the backbone's tokens and the critic's keys and values."""
        policy = self.policy
        features = policy.actor.features(steps, memory)
        tokens, seen = policy.critic(features.tokens, memory[CRITIC], features.mask)
        return policy.returns.restore(policy.value_head(policy.value_logits(tokens)))[..., 0], features.tokens, seen

    def _last_values(self, steps: Tensors, memory: Tensors, cut: Tensor, finals: Tensor) -> Tensor:
        """The value where a time limit `cut` an episode: its sequence again, with the true last percept put next."""
        rows, times = cut.nonzero().unbind(1)
        again, place = {key: column[rows] for key, column in steps.items()}, (torch.arange(len(rows)), times + 1)
        again[PERCEPT][place], again[FIRST][place] = finals[rows, times], False
        return self._values(again, {key: part[rows] for key, part in memory.items()})[0][place]

    @torch.no_grad()
    def appraise(self, rollout: Rollout) -> Tensors:
        """A table of sequences with all their targets, and what the world model predicts before it trains on them."""
        policy, length, inputs = self.policy, self.settings.sequence_length, rollout.inputs
        rewards, timed_out = rollout.rewards[..., 0] * rollout.valid, rollout.ended & ~rollout.terminated
        steps = {
            PERCEPT: policy.percept(inputs, inputs[LAST_REWARD], inputs[FIRST]),
            LAST_ACTION: torch.cat([rollout.memory[LAST_ACTION][:1], rollout.actions]),
            FIRST: inputs[FIRST],
        }
        finals = policy.percept(rollout.finals, rewards[rollout.ended]) if rollout.finals else None
        next_percepts = successors(steps[PERCEPT], finals, rollout.ended)
        if self._critic_cache is None or self._critic_cache.shape != rollout.memory[ACTOR][0].shape:
            self._critic_cache = torch.zeros_like(rollout.memory[ACTOR][0])
        starts = {key: rollout.memory[key] for key in (AGE, BACKBONE, ACTOR)}
        starts[CRITIC] = torch.empty_like(starts[ACTOR])
        values, next_values, predicted = (torch.empty_like(like) for like in (rewards, rewards, next_percepts))
        for index, start in enumerate(range(0, len(rewards), length)):
            span, starts[CRITIC][index] = slice(start, start + length), self._critic_cache
            # One token more than the sequence, whose value the last step needs.
            piece = {key: column[start : start + length + 1].transpose(0, 1) for key, column in steps.items()}
            memory = {key: part[index] for key, part in starts.items()}
            found, tokens, seen = self._values(piece, memory)
            self._critic_cache = policy.critic.cache_after(seen, found.shape[1] - 1)
            values[span], next_values[span] = found.T[:-1], found.T[1:]
            predicted[span] = policy.predict(
                tokens.transpose(0, 1)[:-1], rollout.actions[span], steps[PERCEPT][:-1][span]
            )[0]
            if (cut := timed_out[span].T).any():
                next_values[span].T[cut] = self._last_values(piece, memory, cut, next_percepts[span].transpose(0, 1))
        gamma, lam = self.settings.gamma, self.settings.gae_lambda
        advantages = gae(rewards, values, next_values, rollout.terminated, rollout.ended | ~rollout.valid, gamma, lam)
        columns = {
            key: column[:-1] for key, column in (steps | {key: inputs[key] for key in inputs.keys() & {MASK}}).items()
        }
        columns |= {
            "action": rollout.actions,
            "log_prob": policy.acting.head.score(rollout.notes["outputs"], rollout.actions)[0],
            "advantage": advantages,
            "value": values,
            "endings": torch.stack([rollout.terminated, timed_out], -1).float(),
            NEXT_PERCEPT: next_percepts,
            PREDICTED: predicted,
        }
        return tabulate(columns, starts, rollout.valid, length)

    def loss(self, batch: Tensors) -> tuple[Tensor, Tensors]:
        """The sum of the four terms, and measures of each step."""
        policy, settings, actor = self.policy, self.settings, self.policy.actor
        tokens, mask, *_ = actor.features(batch, batch)
        shared = torch.lerp(tokens.detach(), tokens, settings.gradient_fraction)

        outputs = actor.outputs(actor.stack(shared, batch[ACTOR], mask)[0], batch.get(MASK))
        log_prob, entropy = actor.head.score(outputs, batch["action"])
        log_ratio = log_prob - batch["log_prob"]
        total = losses.ppo(log_ratio, batch["advantage"], settings.clip) - settings.entropy * entropy

        logits = policy.value_logits(policy.critic(shared, batch[CRITIC], mask)[0])
        total = total - (batch["histogram"] * logits.log_softmax(-1)).sum(-1)

        if settings.world_loss:
            mean, log_variance, endings = policy.predict(tokens, batch["action"], batch[PERCEPT])
            surprise = ((batch[NEXT_PERCEPT] - mean).square() * (-log_variance).exp() + log_variance).mean(-1) / 2
            done = functional.binary_cross_entropy_with_logits(endings, batch["endings"], reduction="none").sum(-1)
            total = total + settings.world_loss * (surprise + done)
        return average(total, batch), {"kl": losses.approximate_kl(log_ratio.detach()), "entropy": entropy.detach()}

    def update(self, table: Tensors, progress: float) -> dict[str, Any]:
        policy, settings = self.policy, self.settings
        advantages, targets = table["advantage"], table["advantage"] + table["value"]
        policy.returns.update(real(targets, table), self.team)
        real_state = table[NEXT_PERCEPT][..., :-1]
        metrics = {
            "world_error": average((table[PREDICTED][..., :-1] - real_state).square(), table),
            "no_change_error": average((table[PERCEPT][..., :-1] - real_state).square(), table),
            "explained_variance": losses.explained_variance(real(table["value"], table), real(targets, table)),
        }
        table = table | {
            "advantage": standardised(advantages, *moments(advantages, table, self.team)),
            "histogram": policy.value_head.histogram(policy.returns.standardise(targets)),
        }
        rate = settings.learning_rate * (1 - progress)
        parts = parts_for(table, advantages.numel(), settings.minibatch, self.team)
        follower = policy.averaged and PolyakAverage(policy.averaged, policy.actor, settings.averaging)
        for _ in range(settings.epochs):
            for batch in minibatches(table, parts, torch.default_generator):
                loss, measures = self.loss(batch)
                norm = self.optimiser.minimise(loss, rate)
                if follower:
                    follower.step()
        metrics |= {name: average(column, batch) for name, column in measures.items()} | {"grad_norm": norm}
        return {name: float(value) for name, value in metrics.items()} | {"learning_rate": rate}
