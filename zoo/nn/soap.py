"""SOAP (arXiv 2409.11321): Adam, run for each weight matrix in the basis where its gradients are uncorrelated.

Adam scales every weight on its own, so it crawls along directions that involve many weights at once. For a small
network, finding those directions costs less than the gradient itself.
"""

import torch
from torch import Tensor, nn

from zoo.accelerator import plain
from zoo.nn.optimiser import FlatAdam

COVARIANCE_DECAY = 0.98
OBSERVE_EVERY = 4
"""Steps between gradients that enter the covariances."""
REFRESH_EVERY = 64
"""Steps between searches for new bases."""
WIDEST = 512
"""A longer side of a matrix keeps its own basis, since finding another takes time in the cube of its length."""


def _as_matrices(tensor: Tensor) -> Tensor:
    """A view. A convolution's kernel is one matrix, and a tensor with three axes is a stack of them."""
    return tensor.flatten(1) if tensor.ndim > 3 else tensor


class Side:
    """The rows of a matrix, or of each in a stack."""

    def __init__(self, matrix: Tensor) -> None:
        *stack, rows, _ = matrix.shape
        self.covariance = matrix.new_zeros(*stack, rows, rows)
        self.basis = torch.eye(rows).to(matrix).expand_as(self.covariance).clone()
        """A direction in each column."""

    def observe(self, gradient: Tensor) -> None:
        self.covariance.lerp_(gradient @ gradient.mT, 1 - COVARIANCE_DECAY)

    def refresh(self) -> Tensor:
        """Take the covariance's eigenvectors as the basis. Gives what turns old coordinates into new ones."""
        # MPS has no eigh. A run that has diverged is reported by the training loop.
        _, directions = torch.linalg.eigh(self.covariance.cpu().double().nan_to_num(0, 0, 0))
        basis = directions.to(self.basis)
        turn = basis.mT @ self.basis
        self.basis.copy_(basis)
        return turn


class Rotation:
    """The two bases of one weight matrix."""

    def __init__(self, matrix: Tensor) -> None:
        rows, columns = matrix.shape[-2:]
        self.left = Side(matrix) if 1 < rows <= WIDEST else None
        self.right = Side(matrix.mT) if 1 < columns <= WIDEST else None

    @property
    def sides(self) -> list[Side]:
        return [side for side in (self.left, self.right) if side]

    def observe(self, gradient: Tensor) -> None:
        if self.left:
            self.left.observe(gradient)
        if self.right:
            self.right.observe(gradient.mT)

    def into_basis(self, matrix: Tensor) -> Tensor:
        matrix = self.left.basis.mT @ matrix if self.left else matrix
        return matrix @ self.right.basis if self.right else matrix

    def out_of_basis(self, matrix: Tensor) -> Tensor:
        matrix = self.left.basis @ matrix if self.left else matrix
        return matrix @ self.right.basis.mT if self.right else matrix

    def refresh(self, first: Tensor, second: Tensor) -> None:
        """Find new bases, and carry Adam's moments over to them."""
        for side, mean, square in ((self.left, first, second), (self.right, first.mT, second.mT)):
            if side:
                turn = side.refresh()
                mean.copy_(turn @ mean)
                square.copy_(turn.square() @ square)  # As variances of independent coordinates add.


class FlatSoap(FlatAdam):
    """The moments of a matrix are kept in its basis. Vectors get plain Adam."""

    def _start(self, is_trained: list[bool]) -> None:
        super()._start(is_trained)
        self._work = torch.zeros_like(self.first)
        """Holds a step's gradient, and then its change to the weights."""
        self._matrices = self._matrices_of(self._work)
        self.rotations = [Rotation(matrix) for matrix in self._matrices]

    def _matrices_of(self, vector: Tensor) -> list[Tensor]:
        return [_as_matrices(part) for part in self.split(vector) if part.ndim > 1]

    def _change(self, gradient: Tensor, rate: float | Tensor) -> Tensor:
        self._work.copy_(gradient)
        self._update_bases()
        for rotation, matrix in zip(self.rotations, self._matrices, strict=True):
            matrix.copy_(rotation.into_basis(matrix))
        self._work.copy_(super()._change(self._work, rate))
        for rotation, matrix in zip(self.rotations, self._matrices, strict=True):
            matrix.copy_(rotation.out_of_basis(matrix))
        # Another processor would find other bases, and its copy of the weights would drift away.
        return self.team.mean(self._work)

    @plain
    def _update_bases(self) -> None:
        if self._is_due(OBSERVE_EVERY):
            self._observe()
        if self._is_due(REFRESH_EVERY):
            self._refresh()

    def _is_due(self, interval: int) -> bool:
        """Also at steps 1, 2, 4 and so on. Without bases a step is Adam's, for which the rate is too high."""
        return self.steps % interval == 0 or self.steps.bit_count() == 1

    def _observe(self) -> None:
        for rotation, gradient in zip(self.rotations, self._matrices, strict=True):
            rotation.observe(gradient)

    def _refresh(self) -> None:
        moments = self._matrices_of(self.first), self._matrices_of(self.second)
        for rotation, first, second in zip(self.rotations, *moments, strict=True):
            rotation.refresh(first, second)

    def forget(self, parameter: nn.Parameter, rows: list[int]) -> None:
        """Clear the momentum of some rows. The second moments belong to directions, not rows, so they stay."""
        weights = [held for held in self.parameters if held.ndim > 1]
        for held, rotation, first in zip(weights, self.rotations, self._matrices_of(self.first), strict=True):
            if held is parameter:
                momentum = rotation.out_of_basis(first)
                momentum[rows] = 0
                first.copy_(rotation.into_basis(momentum))

    def _tensors(self) -> dict[str, Tensor]:
        sides = [side for rotation in self.rotations for side in rotation.sides]
        own = {f"{name}-{index}": tensor for index, side in enumerate(sides) for name, tensor in vars(side).items()}
        return super()._tensors() | own


OPTIMISERS = {"adam": FlatAdam, "soap": FlatSoap}
