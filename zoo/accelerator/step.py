"""`accelerated`: deciding, call by call, whether a program may stand in for the torch code."""

import sys
from collections.abc import Callable
from types import MethodType
from typing import Any, Generic, NamedTuple, ParamSpec, TypeVar

import numpy as np
import torch
from torch import Tensor

from zoo.accelerator.checking import Comparison
from zoo.accelerator.guards import Guard, Observer, Reach
from zoo.accelerator.program import Program
from zoo.accelerator.recording import Recording, Unsupported, View
from zoo.accelerator.runtime import Segment, Snapshot
from zoo.accelerator.trees import flatten, unflatten
from zoo.errors import first_line

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

WARM_UP = 40
"""Plain calls with the same shapes before one is recorded. Making a program costs about as much as they do."""
CHECK_EVERY = 4000
MOST_SHAPES = 16
MOST_FAILURES = 3
"""Recordings or checks in a row. One may fail by chance, as when rounding tips a maximum."""


class _Recorded(NamedTuple):
    recording: Recording
    reach: Reach
    structure: Any
    """Of the result."""
    views: list[View]

    def is_like(self, other: "_Recorded") -> bool:
        return (self.recording.signature(), *self[2:]) == (other.recording.signature(), *other[2:])


def _place_for(leaf: Tensor | float) -> Tensor:
    return torch.zeros(leaf.shape, dtype=leaf.dtype) if isinstance(leaf, Tensor) else torch.zeros(())


class _Variant:
    """A step for arguments of one structure and shape. They are copied into tensors that stay in place."""

    def __init__(self, function: Callable[..., Any], structure: Any, warm_up: int) -> None:
        self.function = function
        self.structure = structure
        self.wait = warm_up
        """Plain calls until the next recording."""
        self.replays = 0
        self.calls_to_check = 0
        self.failures = 0
        self.interruptions = 0
        self.has_users_code = False
        self.refusal: str | None = None
        self.arguments: list[Tensor] = []
        self.arrays: list[np.ndarray] = []
        self.latest: _Recorded | None = None
        self.source: _Recorded | None = None
        """What the program was made from."""
        self.program: Program | None = None
        self.guard: Guard | None = None

    def is_ready(self) -> bool:
        """Whether the program still stands for the code, and is not due for a check."""
        if self.guard and not self.guard.holds():
            self.guard = None
            self.latest = None
            # What changes again and again, such as a count that a loss reads, is not worth recording each time.
            self.interruptions = self.interruptions + 1 if self.replays < 10 * WARM_UP else 0
            self.wait = WARM_UP * (2**self.interruptions - 1)
        return self.guard is not None and self.calls_to_check > 0

    def take(self, leaves: list[Any]) -> None:
        if not self.arguments:
            with torch.inference_mode(False):
                self.arguments = [_place_for(leaf) for leaf in leaves]
            self.arrays = [argument.numpy() for argument in self.arguments]
        for array, leaf in zip(self.arrays, leaves, strict=True):
            array[...] = leaf if isinstance(leaf, float) else (leaf.detach() if leaf.requires_grad else leaf).numpy()

    def replay(self) -> Any:
        assert self.program
        self.replays += 1
        self.calls_to_check -= 1
        self.program()
        return self._results()

    def _results(self) -> Any:
        assert self.program and self.source
        tensors = [torch.from_numpy(array.copy()) for array in self.program.results]
        return unflatten(self.source.structure, iter(tensors))

    def record_until_ready(self) -> Any:
        """Repeat the call, on the same random numbers. A user's code might count its calls, so it is not repeated."""
        random_state = torch.get_rng_state()
        result = self.record()
        while not (self.is_ready() or self.failures or self.wait >= 0 or self.has_users_code):
            torch.set_rng_state(random_state)
            result = self.record()
        return result

    def record(self) -> Any:
        """Run the torch code, and make or check the program with what it did."""
        comparison = Comparison(self.program) if self.program and self.guard else None
        mark = comparison.mark if comparison else lambda: None
        recording = Recording(Observer(), mark)
        args, kwargs = unflatten(self.structure, iter(self.arguments))
        has_gradients = torch.is_grad_enabled()
        mark()
        # Under inference mode, torch would show only its compound operations.
        with torch.inference_mode(False), torch.set_grad_enabled(has_gradients), recording.active():
            result = self.function(*args, **kwargs)
        mark()
        leaves: list[Any] = []
        try:
            structure = flatten(result, leaves)
            if not all(isinstance(leaf, Tensor) for leaf in leaves):
                raise Unsupported("it gives a float")
            result = unflatten(structure, (leaf.detach().clone() for leaf in leaves))
            recorded = _Recorded(recording, Reach(recording.observer), structure, list(map(recording.view, leaves)))
            self._take_in(recorded, comparison, [leaf.detach().clone() for leaf in leaves])
            if comparison:  # So that the results do not depend on when a check falls.
                result = self._results()
        except Unsupported as error:
            self._fail(str(error))
        except Exception as error:  # The torch code has run, so whatever failed here costs only speed.
            self._fail(f"its program failed ({first_line(error)})")
        return result

    def _take_in(self, recorded: _Recorded, comparison: Comparison | None, results: list[Tensor]) -> None:
        self.has_users_code = recorded.reach.has_users_code
        if refusal := recorded.recording.refusal or recorded.reach.refusal:
            raise Unsupported(refusal)
        if comparison and self.source:
            if not (recorded.is_like(self.source) and comparison.agrees(results)):
                raise Unsupported("its program gave other results than its code")
            self.failures = 0
            self.calls_to_check = CHECK_EVERY
            return
        earlier, self.latest = self.latest, recorded
        if earlier is None:
            return
        guard = Guard(earlier.reach, recorded.reach)
        if guard.changes:
            raise Unsupported(f"it changes Python's own state ({guard.changes[0]})")
        if not recorded.is_like(earlier):
            raise Unsupported("its operations differ from one call to the next")
        if not (self.source and recorded.is_like(self.source)):
            with torch.inference_mode(False):
                self.program = Program(recorded.recording, recorded.views)
            self.source = recorded
            self.calls_to_check = 0
        assert self.program
        written = {self.program.state[storage].data_ptr() for storage in self.program.written}
        if any(argument.data_ptr() in written for argument in self.arguments):
            raise Unsupported("it changes its arguments")
        self.guard = guard
        self.latest = None
        self.replays = 0
        self.refusal = None

    def _fail(self, reason: str) -> None:
        """It is tried again, ever more rarely, since a hook may be removed."""
        self.failures += 1
        self.guard = None
        if self.failures >= MOST_FAILURES:
            self.refusal = reason
            self.latest = None
            self.wait = CHECK_EVERY * 2 ** (self.failures - MOST_FAILURES)


def _looked_up(method: Any) -> Any:
    return getattr(method.__self__, method.__name__, None)


class Accelerated(Generic[Arguments, Result]):
    """What `accelerated` returns."""

    def __init__(self, function: Callable[Arguments, Result], is_on: bool, warm_up: int | None) -> None:
        self._function = function
        self._is_method = isinstance(function, MethodType) and function == _looked_up(function)
        self.is_on = is_on
        self.warm_up = warm_up
        self.refusal: str | None = None
        self._variants: dict[Any, _Variant] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy must record its own weights."""
        return Accelerated, (self._function, self.is_on, self.warm_up)

    @property
    def function(self) -> Callable[Arguments, Result]:
        """A method is looked up at each call, since a user may replace it."""
        return _looked_up(self._function) if self._is_method else self._function

    def start_afresh(self) -> None:
        """Which calls run in torch decides their rounding, so this makes that the same as in a new process."""
        self._variants.clear()

    def _variant(self, args: Any, kwargs: Any, leaves: list[Any]) -> _Variant | None:
        if not self.is_on or Recording.is_active():  # A step inside another is recorded with that one.
            return None
        try:
            structure = flatten((args, kwargs), leaves)
        except Unsupported as error:
            self.refusal = str(error)
            return None
        function = self.function
        key = function, structure, torch.is_grad_enabled(), torch.is_autocast_enabled("cpu"), torch.get_num_threads()
        variant = self._variants.get(key)
        if variant is None:
            if len(self._variants) >= MOST_SHAPES:
                del self._variants[min(self._variants, key=lambda key: self._variants[key].guard is not None)]
            variant = self._variants[key] = _Variant(
                function, structure, WARM_UP if self.warm_up is None else self.warm_up
            )
        return variant

    def __call__(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        leaves: list[Any] = []
        if variant := self._variant(args, kwargs, leaves):
            if variant.is_ready():
                variant.take(leaves)
                return variant.replay()
            variant.wait -= 1
            if variant.wait < 0 and sys.getprofile() is None:  # Recording would displace a profiler.
                variant.take(leaves)
                return variant.record_until_ready() if self.warm_up == 0 else variant.record()
        return self.function(*args, **kwargs)

    def snapshot(self, calls: int, inputs: dict[str, Tensor], *others: Any) -> Snapshot | None:
        """What stands in for that many calls like this one, as a function of the `inputs` that needs no torch.

        There is one only if the call is accelerated by now, as a single segment on one thread that changes nothing.
        It is good until the code or the weights change.
        """
        leaves: list[Any] = []
        variant = self._variant((inputs, *others), {}, leaves)
        if not (variant and variant.is_ready() and variant.program and variant.source):
            return None
        segment, *other_steps = variant.program.steps
        if other_steps or not isinstance(segment, Segment) or segment.threads > 1:
            return None
        variant.take(leaves)
        variant.replays += calls
        variant.calls_to_check -= calls
        by_address = {array.ctypes.data: array for array, _, _ in segment.inputs.values()}
        arrays = zip(inputs, variant.arrays, strict=False)
        used = {name: by_address[array.ctypes.data] for name, array in arrays if array.ctypes.data in by_address}
        return Snapshot(segment, used, unflatten(variant.source.structure, iter(variant.program.results)))

    @property
    def status(self) -> str | None:
        """How it runs, in words for the user. None while it has not been called often enough to tell."""
        variants = self._variants.values()
        if programs := [variant.program for variant in variants if variant.program and variant.guard]:
            in_torch = ", ".join(sorted(set().union(*(program.in_torch for program in programs))))
            return f"accelerated, but for {in_torch}" if in_torch else "accelerated"
        reasons = [self.refusal, *(variant.refusal for variant in variants)] if self.is_on else ["accelerate is off"]
        return next((f"plain torch, because {reason}" for reason in reasons if reason), None)


def accelerated(
    function: Callable[Arguments, Result], is_on: bool = True, warm_up: int | None = None
) -> Accelerated[Arguments, Result]:
    """A function that does the same sooner. After some calls, it is recorded and runs in ONNX Runtime.

    Whatever cannot be recorded faithfully runs as it is, so this never changes more than rounding.

    Args:
        function: It takes and gives tensors, alone or in tuples, dicts and dataclasses, and may change weights in
            place. A float among its arguments may reach it as a tensor, and may differ at every call. Its results
            may come back detached.
        is_on: False leaves it in plain torch.
        warm_up: Plain calls before it is recorded. 0 is for a function that changes nothing: its first call is
            repeated until the program is made, so that a result does not depend on how many calls came before.
    """
    return Accelerated(function, is_on, warm_up)
