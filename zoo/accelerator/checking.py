"""Comparing a program with the torch code that it was made from, on the same state and the same random numbers."""

from typing import TypeVar

import torch
from torch import Tensor

from zoo.accelerator.program import Program

TOLERANCE = 2e-3
"""Of the size of the change that a call makes to a tensor."""
RESULT_TOLERANCE = 1e-3

Recorded = TypeVar("Recorded")


def _agree(ours: Tensor, theirs: Tensor, allowed: float) -> bool:
    ours, theirs = ours.double().nan_to_num(0, 0, 0), theirs.double().nan_to_num(0, 0, 0)
    rounding = 1e-6 * (theirs.norm() + theirs.numel() ** 0.5)
    return bool((ours - theirs).norm() <= allowed + rounding)


def _size(tensor: Tensor) -> float:
    return float(tensor.double().nan_to_num(0, 0, 0).norm())


class Comparison:
    """Call `mark` before and after the torch code, and around each `plain` method in it. Then ask `agrees`."""

    def __init__(self, program: Program) -> None:
        self.program = program
        has_plain_methods = len(program.parts) > 1
        self._state = [program.state[storage] for storage in (program.state if has_plain_methods else program.changed)]
        self._marks: list[tuple[Tensor, list[Tensor]]] = []

    def mark(self) -> None:
        self._marks.append((torch.get_rng_state(), [tensor.clone() for tensor in self._state]))

    def _return_to(self, mark: tuple[Tensor, list[Tensor]]) -> None:
        torch.set_rng_state(mark[0])
        for tensor, saved in zip(self._state, mark[1], strict=True):
            tensor.numpy()[:] = saved.numpy()

    def agrees(self, results: list[Tensor]) -> bool:
        """The state is left as the torch code left it. Plain methods are not run again."""
        verdicts = []
        try:
            for part, start, end in zip(self.program.parts, self._marks[::2], self._marks[1::2], strict=True):
                self._return_to(start)
                for step in part:
                    step()
                verdicts.append(torch.equal(torch.get_rng_state(), end[0]))
                for ours, before, theirs in zip(self._state, start[1], end[1], strict=True):
                    verdicts.append(_agree(ours, theirs, TOLERANCE * _size(theirs.double() - before.double())))
        finally:
            self._return_to(self._marks[-1])
        for ours, theirs in zip(map(torch.from_numpy, self.program.results), results, strict=True):
            verdicts.append(_agree(ours, theirs, RESULT_TOLERANCE * _size(theirs)))
        return all(verdicts)
