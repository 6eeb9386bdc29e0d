"""The code that a user reads and changes is the code that learns: the loss, and each layer."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.testing import assert_close

from zoo.api import AnyAgent
from zoo.policy import Tensors
from zoo.testing.policy_contract import ONE_SHORT_RUN, acting_layers, sample_inputs
from zoo.testing.subject import Subject
from zoo.training.callbacks import Cycle


class LearningContract(Subject):
    """`AgentContract` includes these tests. Those of the loss pass at once if the agent has no `loss` method."""

    def test_a_loss_with_its_sign_flipped_moves_the_weights_the_other_way(self) -> None:
        if flipped := self._variant(lambda loss, agent: -loss):
            usual_changes, flipped_changes = _first_changes(self.make(**ONE_SHORT_RUN)), _first_changes(flipped)
            agreement = sum((usual_changes[name] * change).sum() for name, change in flipped_changes.items())
            assert agreement < 0, "The gradient that is applied is not that of `loss`."

    def test_a_penalty_on_the_weights_lowers_each_of_them(self) -> None:
        def penalised(loss: Tensor, agent: AnyAgent) -> Tensor:
            return loss + 1e6 * sum(weight.sum() for weight in agent.policy.parameters())

        if variant := self._variant(penalised):
            changes = _first_changes(variant)
            learning = [name for name, change in _first_changes(self.make(**ONE_SHORT_RUN)).items() if change.any()]
            missed = [name for name in learning if changes[name].sum() >= 0]
            assert not missed, f"The gradient of `loss` does not reach these weights: {missed}"

    def test_an_inserted_layer_learns(self) -> None:
        agent = self.make(**ONE_SHORT_RUN)
        name, layer = _first_linear(agent)
        inserted = nn.Linear(layer.out_features, layer.out_features, device=agent.policy.device)
        before = inserted.weight.clone()
        _insert_after(agent, name, inserted)
        agent.train()
        assert not torch.equal(inserted.weight, before), f"A layer that was put after {name} did not learn."

    def test_an_inserted_layer_without_weights_takes_part_in_learning(self) -> None:
        """With its weights negated and a minus sign after it, a layer is the same function, and must learn the same."""
        learned = []
        for sign in (1, -1):
            agent = self.make(**ONE_SHORT_RUN)
            name, layer = _first_linear(agent)
            for weight in layer.parameters():
                weight.detach().mul_(sign)
            _insert_after(agent, name, _Times(sign))
            agent.train()
            learned.append([sign * weight for weight in layer.parameters()])
        assert_close(learned[0], learned[1], msg=f"Learning skips a layer that was put after {name}.")

    def test_weights_that_are_frozen_or_thawed_between_calls_are_obeyed(self) -> None:
        agent = self.make(evaluations=0, score_episodes=0)
        learning = {name: weight for name, weight in agent.policy.named_parameters() if weight.requires_grad}

        def moved_with(frozen: set[str]) -> set[str]:
            before = agent.weights()
            for name, weight in learning.items():
                weight.requires_grad_(name not in frozen)
            agent.train(256)
            return {name for name, weight in learning.items() if not torch.equal(weight.cpu(), before[name])}

        half = set(list(learning)[::2])
        moved = moved_with(frozen=half)
        assert not moved & half, "A weight that was frozen from the start has changed."
        moved = moved_with(frozen=learning.keys() - half)
        assert moved, "No weight learned after it was thawed."
        assert moved <= half, "A weight changed after it was frozen."
        assert not moved_with(frozen=set(learning)), "A wholly frozen policy has changed."

    def _variant(self, change: Callable[[Tensor, AnyAgent], Tensor]) -> AnyAgent | None:
        """A fresh agent, of a subclass that changes the loss in this way."""
        agent = self.make(**ONE_SHORT_RUN)
        if not (usual := getattr(agent, "loss", None)):
            return None
        overrides = {"loss": lambda self, *args, **kwargs: change(usual(*args, **kwargs), self)}
        agent.__class__ = type("Variant", (type(agent),), overrides)
        return agent


class _Times(nn.Module):
    def __init__(self, factor: float) -> None:
        super().__init__()
        self.factor = factor

    def forward(self, inputs: Tensor) -> Tensor:
        return self.factor * inputs


def _first_linear(agent: AnyAgent) -> tuple[str, nn.Linear]:
    layers = acting_layers(agent.policy, sample_inputs(agent))
    return next((name, layer) for name, layer in layers.items() if isinstance(layer, nn.Linear))


def _insert_after(agent: AnyAgent, name: str, inserted: nn.Module) -> None:
    parent, _, child = name.rpartition(".")
    setattr(agent.policy.get_submodule(parent), child, nn.Sequential(agent.policy.get_submodule(name), inserted))


def _first_changes(agent: AnyAgent) -> Tensors:
    """How far each weight moves in the first cycle that moves any. After that, two runs have different data."""
    weights = {name: weight for name, weight in agent.policy.named_parameters() if weight.requires_grad}
    before = {name: weight.clone() for name, weight in weights.items()}

    def stop_once_moved(cycle: Cycle) -> None:
        if any(not torch.equal(weight, before[name]) for name, weight in weights.items()):
            cycle.stop()

    agent.train(callback=stop_once_moved)
    return {name: (weight - before[name]).detach() for name, weight in weights.items()}
