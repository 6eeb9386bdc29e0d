"""A policy is an ordinary torch module, so torch's own tools work on it."""

import copy
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.overrides import TorchFunctionMode
from torch.testing import assert_close

from zoo.api import AnyAgent
from zoo.policy import FIRST, LAST_REWARD, Decision, Policy, Tensors
from zoo.testing.subject import Subject, same_weights, sample_observations

ROWS = 6
STEPS = 2
"""The second step reads the memory that the first wrote."""
ONE_SHORT_RUN = {"steps": 256, "evaluations": 0, "score_episodes": 0}


class PolicyContract(Subject):
    """Tests of the policy alone, for pytest to collect from a subclass.

    `AgentContract` includes them. Extend this class for each further kind of network that your settings can build.
    """

    def test_forward_hooks_fire_on_the_policy_and_on_every_layer_that_acts(self) -> None:
        agent = self.make()
        layers = acting_layers(agent.policy, sample_inputs(agent))
        calls: Counter[str] = Counter()
        hooked: Counter[str] = Counter()
        for name, module in agent.policy.named_modules():
            module.forward = _counting(module.forward, calls, name)
            module.register_forward_hook(partial(_count, hooked, name))
        agent.act(sample_observations(agent, 1)[0])
        assert hooked[""] == 1, "`act` must call the policy once."
        assert calls == hooked, f"Call these modules, not their `forward`: {list(calls - hooked)}"
        silent = layers.keys() - hooked.keys()
        assert not silent, f"Call these layers instead of reading their weights: {silent}"

    def test_backward_hooks_fire_and_leave_the_gradient_alone(self) -> None:
        agent = self._perturbed(seed=1)
        policy = agent.policy.requires_grad_(True)
        inputs = sample_inputs(agent)
        layers = acting_layers(policy, inputs)
        expected = _gradient(policy, inputs)
        hooked: Counter[str] = Counter()
        for name, module in policy.named_modules():
            module.register_full_backward_hook(partial(_count, hooked, name))
        with warnings.catch_warnings(action="ignore"):  # Torch warns of each module that takes or gives a dict.
            assert_close(_gradient(policy, inputs), expected, atol=1e-4, rtol=1e-4)
            # A layer's forward hook sees its output before the backward hook is attached, so this loss uses none.
            used = _tensors_used(policy, inputs)
            torch.stack([tensor.sum() for tensor in used if tensor.requires_grad]).sum().backward()
        silent = layers.keys() - hooked.keys()
        assert not silent, f"No backward hook fired on {silent}"

    def test_assigned_weights_act(self) -> None:
        agent, donor, inputs = self._different_pair()
        agent.policy.load_state_dict(donor.weights(), assign=True)
        assert_close(_activations(agent.policy, inputs), _activations(donor.policy, inputs))

    def test_assigned_weights_learn(self) -> None:
        """The optimisers must follow the new parameters, and keep their moments."""
        agent = self.trained(**ONE_SHORT_RUN)
        control = self.trained(**ONE_SHORT_RUN)
        before = agent.weights()
        agent.policy.load_state_dict(agent.weights(), assign=True)
        agent.train(128)
        control.train(128)
        has_learned = any(not torch.equal(before[name], now) for name, now in agent.policy.named_parameters())
        assert has_learned, "Training changed no parameter."
        assert same_weights(agent, control), "Assigning a copy of the same weights changed what was learned."

    def test_functional_call_uses_the_weights_that_it_is_given(self) -> None:
        agent, donor, inputs = self._different_pair()
        own = _activations(agent.policy, inputs)
        assert_close(_activations(agent.policy, inputs, donor.weights()), _activations(donor.policy, inputs))
        assert_close(_activations(agent.policy, inputs), own)

    def test_func_grad_agrees_with_autograd(self) -> None:
        agent, donor, inputs = self._different_pair()
        donor.policy.requires_grad_(True)
        weights = donor.weights()

        def loss(parameters: Tensors) -> Tensor:
            return _loss(_activations(agent.policy, inputs, weights | parameters))

        gradient = torch.func.grad(loss)({name: weights[name] for name, _ in donor.policy.named_parameters()})
        assert any(part.any() for part in gradient.values()), "No parameter has a gradient."
        assert_close(gradient, _gradient(donor.policy, inputs), atol=1e-4, rtol=1e-4)

    def test_a_deep_copy_acts_alike_and_shares_nothing(self) -> None:
        agent, donor, inputs = self._different_pair()
        own = _activations(agent.policy, inputs)
        copied = copy.deepcopy(agent.policy)
        assert_close(_activations(copied, inputs), own)
        copied.load_state_dict(donor.weights())
        assert_close(_activations(copied, inputs), _activations(donor.policy, inputs))
        assert_close(_activations(agent.policy, inputs), own)

    def test_it_moves_to_float64_and_back(self) -> None:
        agent = self._perturbed(seed=1)
        inputs = sample_inputs(agent)
        single = _activations(agent.policy, inputs)
        agent.policy.to(torch.float64)
        double = _activations(agent.policy, inputs)
        narrow = [name for name, value in double.items() if name.startswith("layer") and value.dtype != torch.float64]
        assert not narrow, f"These are not float64: {narrow}"
        assert_close(double, single, atol=1e-3, rtol=1e-3, check_dtype=False)
        assert agent.spaces.action.contains(agent.act(sample_observations(agent, 1)[0]))
        agent.policy.to(torch.float32)
        assert_close(_activations(agent.policy, inputs), single, atol=0, rtol=0)

    def _perturbed(self, seed: int) -> AnyAgent:
        """An agent with noise in every tensor, because a layer that starts at zero would hide a fault before it."""
        agent = self.make(seed=seed)
        generator = torch.Generator().manual_seed(seed)
        parameters = dict(agent.policy.named_parameters())
        for name, tensor in agent.policy.state_dict().items():
            if tensor.is_floating_point():
                noise = 0.05 * torch.randn(tensor.shape, generator=generator).to(tensor.device)
                tensor += noise if name in parameters else noise.abs()  # A buffer may be a standard deviation.
        return agent

    def _different_pair(self) -> tuple[AnyAgent, AnyAgent, Tensors]:
        """Two agents and some inputs. The first has acted already, so that it has filled any cache."""
        agent = self._perturbed(seed=1)
        inputs = sample_inputs(agent)
        _activations(agent.policy, inputs)
        return agent, self._perturbed(seed=2), inputs


def _count(counts: Counter[str], name: str, *hook_arguments: Any) -> None:
    counts[name] += 1


def _counting(function: Callable[..., Any], counts: Counter[str], name: str) -> Callable[..., Any]:
    def counted(*args: Any, **kwargs: Any) -> Any:
        counts[name] += 1
        return function(*args, **kwargs)

    return counted


def sample_inputs(agent: AnyAgent) -> Tensors:
    arrays = agent.spaces.stack(sample_observations(agent, ROWS))
    inputs = {key: torch.from_numpy(array) for key, array in arrays.items()}
    if agent.policy.initial_memory(1):
        inputs[FIRST] = torch.zeros(ROWS, dtype=torch.bool)
        inputs[LAST_REWARD] = torch.linspace(-1, 1, ROWS)
    return {key: tensor.to(agent.policy.device) for key, tensor in inputs.items()}


def _layers(policy: Policy) -> dict[str, nn.Module]:
    """The modules inside a policy that have parameters of their own and can be called."""
    return {
        name: module
        for name, module in policy.named_modules()
        if name and list(module.parameters(recurse=False)) and type(module).forward is not nn.Module.forward
    }


def _tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, Mapping):
        yield from _tensors_in(list(value.values()))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _tensors_in(item)


class _Watcher(TorchFunctionMode):
    """Keeps each tensor that goes into computing another."""

    def __init__(self) -> None:
        super().__init__()
        self.used: list[Tensor] = []

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        if list(_tensors_in(result)):
            self.used += _tensors_in([args, kwargs])
        return result


def _tensors_used(policy: Policy, inputs: Tensors) -> list[Tensor]:
    """Every tensor that one step of acting reads or returns, found without hooks."""
    with _Watcher() as watcher:
        decision = policy(inputs, policy.initial_memory(ROWS))
    return [*watcher.used, *_tensors_in(decision)]


def acting_layers(policy: Policy, inputs: Tensors) -> dict[str, nn.Module]:
    """The layers whose parameters acting uses."""
    used = set(_tensors_used(policy, inputs))
    return {name: layer for name, layer in _layers(policy).items() if used & set(layer.parameters(recurse=False))}


@contextmanager
def _recording_layers(policy: Policy, record: Tensors) -> Iterator[None]:
    def keep(name: str, module: nn.Module, args: Any, output: Any) -> None:
        for tensor in _tensors_in(output):
            record[f"layer {name}, output {len(record)}"] = tensor.clone()

    with ExitStack() as hooks:
        for name, layer in _layers(policy).items():
            hooks.enter_context(layer.register_forward_hook(partial(keep, name)))
        yield


def _activations(policy: Policy, inputs: Tensors, weights: Tensors | None = None) -> Tensors:
    """Every decision and layer output over a few greedy steps. Discrete actions alone could agree by chance.

    Any `weights` stand in for the policy's own, through `functional_call`.
    """
    record: Tensors = {}
    memory = policy.initial_memory(ROWS)
    with _recording_layers(policy, record):
        for step in range(STEPS):
            arguments = (inputs, memory)
            decision: Decision = functional_call(policy, weights, arguments) if weights else policy(*arguments)
            memory = decision.memory
            for index, tensor in enumerate(_tensors_in(decision)):
                record[f"decision {step}, tensor {index}"] = tensor
    return record


def _loss(activations: Tensors) -> Tensor:
    """A number that depends on all of them."""
    values = [value.flatten() for value in activations.values() if value.is_floating_point()]
    return torch.cat(values).sin().sum()


def _gradient(policy: Policy, inputs: Tensors) -> Tensors:
    parameters = dict(policy.named_parameters())
    loss = _loss(_activations(policy, inputs))
    gradients = torch.autograd.grad(loss, list(parameters.values()), materialize_grads=True)
    return dict(zip(parameters, gradients, strict=True))
