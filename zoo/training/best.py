"""The best weights of a run: which they are, and when the policy holds them."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import nn

from zoo.evaluation.scores import Evaluation
from zoo.policy import Tensors
from zoo.training.selection import Evaluator

if TYPE_CHECKING:
    from zoo.agent import AnyAgent


def frozen_names(policy: nn.Module) -> list[str]:
    return [name for name, weight in policy.named_parameters() if not weight.requires_grad]


def holds_best(agent: "AnyAgent") -> bool:
    """False too if the user has put other weights in the policy."""
    best = agent.best_weights or {}
    parameters = agent.policy.named_parameters()
    return all(name in best and torch.equal(weight.cpu(), best[name]) for name, weight in parameters)


def return_to_latest(agent: "AnyAgent") -> None:
    """Take up learning where it left off, unless the user has since changed or frozen the weights that they saw."""
    state, policy = agent.run_state, agent.policy
    if best := state.best_weights:
        seen = agent.weights()
        newly_frozen = set(frozen_names(policy)) - set(state.frozen)
        still_fits = _shapes(best) == _shapes(seen) and all(torch.equal(best[key], seen[key]) for key in newly_frozen)
        if not still_fits:
            state.forget_best()
        elif state.latest_weights and holds_best(agent) and not newly_frozen:
            policy.load_state_dict(state.latest_weights)
    state.latest_weights = None


def _shapes(weights: Tensors) -> dict[str, torch.Size]:
    return {name: weight.shape for name, weight in weights.items()}


class BestWeights:
    """`evaluated` puts a question to rank 0's evaluator."""

    def __init__(self, agent: "AnyAgent", evaluated: Callable[[Callable[[Evaluator], Any]], Any]) -> None:
        self.agent = agent
        self.state = agent.run_state
        self.history = agent.history
        self.evaluated = evaluated
        self.is_stale = True
        """Whether the task may have changed since they were evaluated. In self-play, the opponents always may."""
        self.is_saved = True

    def keep_if_best(self) -> Evaluation | None:
        """Evaluate the policy. If there is no time to, the latest weights are the ones to keep."""
        history = self.history
        evaluation = self.evaluated(Evaluator.compare)
        history.compared_step = history.steps
        if evaluation is None:
            self.keep(None)
            return None
        if not self._is_best(evaluation) and (self.is_stale or self.agent.env_spec.has_opponent):
            self._evaluate_best_again()
        if self._is_best(evaluation):
            self.keep(evaluation)
        return evaluation

    def _is_best(self, evaluation: Evaluation) -> bool:
        """Meeting the limits comes before any return."""
        history = self.history
        score = evaluation.mean_reward + self._benefit_of_doubt(evaluation)
        return history.best_score is None or (-evaluation.excess, score) >= (-history.best_excess, history.best_score)

    def keep(self, evaluation: Evaluation | None) -> None:
        """Make these weights the best ones or, without an evaluation, let there be none."""
        self.history.best_score = evaluation.mean_reward if evaluation else None
        self.history.best_excess = evaluation.excess if evaluation else 0.0
        self.history.best_step = self.history.steps if evaluation else None
        self.state.best_weights = self.agent.weights() if evaluation else None
        self.agent.samples = evaluation.sampled if evaluation else self.agent.samples
        self.is_stale = False
        self.is_saved = False

    def _evaluate_best_again(self) -> None:
        weights = self.state.best_weights
        evaluation = self.evaluated(lambda evaluator: evaluator.compare_weights(weights)) if weights else None
        self.history.best_score = evaluation.mean_reward if evaluation else None
        self.history.best_excess = evaluation.excess if evaluation else 0.0
        self.agent.samples = evaluation.sampled if evaluation else self.agent.samples
        self.is_stale = False

    def _benefit_of_doubt(self, evaluation: Evaluation) -> float:
        """The best of several noisy scores is partly luck, while the final weights have learned the longest."""
        is_final = self.history.steps >= self.history.total
        is_against_given_weights = self.history.best_step == 0
        if not is_final or is_against_given_weights:
            return 0
        return self.agent.settings.final_margin * evaluation.standard_error

    def act_with_best(self) -> None:
        state = self.state
        state.frozen = frozen_names(self.agent.policy)
        if state.best_weights and self.history.best_step != self.history.steps and not state.latest_weights:
            state.latest_weights = self.agent.weights()
            self.agent.policy.load_state_dict(state.best_weights)
        self.agent.reset()
