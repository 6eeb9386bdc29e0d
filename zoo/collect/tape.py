"""Acting without the modules around the arithmetic, which take a fifth of a small network's time.

The first step of a rollout runs as usual while its calls into torch are written down. The other steps repeat those
calls, so they give exactly the same actions.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor
from torch.overrides import TorchFunctionMode

from zoo.policy import Actor, Decision, Tensors

_ABOUT_SHAPE = {"__get__", "__len__", "dim", "element_size", "is_floating_point", "numel", "size"}
"""What may return something other than tensors. Any other such call looks at data, which Python may then branch on."""


class _Slot(int):
    """The number of a tensor that differs from step to step."""


class _Call(NamedTuple):
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]


def _filled(template: Any, values: list[Tensor]) -> Any:
    kind = type(template)
    if kind is _Slot:
        return values[template]
    if kind is tuple or kind is list:
        return kind([_filled(part, values) for part in template])
    return {key: _filled(part, values) for key, part in template.items()} if kind is dict else template


class _Recorder(TorchFunctionMode):
    def __init__(self, given: list[Tensor]) -> None:
        super().__init__()
        self.calls: list[_Call] = []
        self.is_repeatable = len(set(map(id, given))) == len(given)
        self._values = list(given)  # Held, so that no two get the same `id`.

    def template(self, value: Any) -> Any:
        """The value with slots for the tensors that were given or computed. Weights stay as they are."""
        if type(value) in (tuple, list):
            return type(value)(map(self.template, value))
        if type(value) is dict:
            return {key: self.template(part) for key, part in value.items()}
        slots = [slot for slot, tensor in enumerate(self._values) if tensor is value]
        return _Slot(slots[-1]) if slots else value

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        call = _Call(function, self.template(args), self.template(kwargs or {}))
        result = function(*args, **kwargs or {})
        results = result if type(result) in (tuple, list) else [result]
        if results and all(isinstance(part, Tensor) for part in results):
            self.calls.append(call)
            self._values += results
        elif function.__name__ not in _ABOUT_SHAPE:
            self.is_repeatable = False
        return result


class Tape:
    """Stands for an actor whose only effects are those of its calls into torch, while its weights stay in place."""

    def __init__(self, actor: Actor) -> None:
        self.actor = actor
        self._recorder: _Recorder | None = None
        self._decision: Any = None

    def __call__(self, inputs: Tensors, memory: Tensors) -> Decision:
        values = [*inputs.values(), *memory.values()]
        if self._recorder is None:
            with _Recorder(values) as recorder:
                decision = self.actor(inputs, memory)
            self._recorder = recorder
            self._decision = recorder.template(tuple(decision))
            return decision
        if not self._recorder.is_repeatable:
            return self.actor(inputs, memory)
        for function, arguments, keywords in self._recorder.calls:
            result = function(*_filled(arguments, values), **(keywords and _filled(keywords, values)))
            values += result if type(result) in (tuple, list) else [result]
        return Decision(*_filled(self._decision, values))
