from typing import Any

from zoo.agent import Agent, Budget
from zoo.base.seeding import derive
from zoo.collect.collector import Collector
from zoo.collect.rollout import Rollout
from zoo.onpolicy.samples import VALID
from zoo.policy import Tensors
from zoo.training.history import Figure, Series
from zoo_agents.wm_ppo.evolution import evolve
from zoo_agents.wm_ppo.learner import NEXT_PERCEPT, PREDICTED, Learner
from zoo_agents.wm_ppo.policy import PERCEPT, WorldModelPolicy
from zoo_agents.wm_ppo.settings import WorldModelSettings


class WorldModelPPO(Agent[WorldModelSettings, WorldModelPolicy]):
    policy_class = WorldModelPolicy

    def prepare(self) -> None:
        self.learner = Learner(self.policy, self.settings, self.team)
        self.predictions = Series()

    def cycle(self, collector: Collector, budget: Budget) -> dict[str, Any]:
        settings, policy = self.settings, self.policy
        if glimpse := self.first_look(collector, budget, policy.explore):
            self._observe(glimpse)
        horizon = self.affordable(collector, budget, settings.horizon)
        rollout = collector.collect(policy.explore, horizon, settings.sequence_length)
        table = self.learner.appraise(rollout)
        self._keep_predictions(table)
        metrics = self.learner.update(table, budget.progress)
        self._observe(rollout)
        if policy.averaged and self.is_due(settings.copy_back_every):
            policy.actor.load_state_dict(policy.averaged.state_dict())
        if self.is_due(settings.evolve_every) and self._can_afford_evolution(rollout, budget):
            metrics |= evolve(policy, settings, collector, self.team, derive(self.seed, "evolution", budget.spent))
        return metrics

    def _can_afford_evolution(self, rollout: Rollout, budget: Budget) -> bool:
        """A guess from the length of episodes in this cycle, on which all processes agree."""
        steps = rollout.valid.numel() / self.spaces.seats
        length = rollout.valid.numel() / max(1, len(rollout.episodes))
        return sum(self.team.gather(steps + 2 * self.settings.evolve_pairs * length)) <= budget.remaining

    def _observe(self, rollout: Rollout) -> None:
        self.policy.encoder.observe(rollout.observed(), self.team)
        self.policy.rewards.update(rollout.rewards[rollout.valid][:, 0], self.team)

    def _keep_predictions(self, table: Tensors) -> None:
        """For the card: the sequence and element of the state that move most, where copying the last state fails."""
        moves = (table[NEXT_PERCEPT] - table[PERCEPT])[..., :-1].abs().median(1).values
        row, element = divmod(int(moves.argmax()), moves.shape[1])
        lines = [table[key][row, table[VALID][row], element].tolist() for key in (NEXT_PERCEPT, PREDICTED, PERCEPT)]
        self.predictions.points = [
            [step, *(round(y, 4) for y in ys)] for step, ys in enumerate(zip(*lines, strict=True))
        ]

    def learning_state(self) -> dict[str, Any]:
        return {"optimiser": self.learner.optimiser, "predictions": self.predictions}

    def figures(self) -> list[Figure]:
        names = ["real", "predicted", "if nothing changed"]
        return [
            Figure("Next state, on unseen steps", "step", "one element, standardised", names, self.predictions.points)
        ]
