"""Running statistics that are saved with the weights."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from zoo.base.team import ALONE, Team

STANDARD_CLIP = 5.0
ROUNDING = 1e-7
"""Of float32, relative to a number. A floor this low leaves no scale of input too small or too large."""
LEAST_STD = 1e-20
FAR = 20
"""Standard deviations. If most of a batch lies further out, the statistics no longer describe the input."""


class RunningMoments(nn.Module):
    """The mean and standard deviation of everything seen, for each element of the last axis."""

    mean: Tensor
    std: Tensor
    count: Tensor

    def __init__(self, size: int, reach: float = math.inf) -> None:
        """If a batch has a sample more than `reach` standard deviations from the mean, the deviation widens to fit."""
        super().__init__()
        self.reach = reach
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("std", torch.ones(size))
        self.register_buffer("count", torch.zeros((), dtype=torch.int64))

    def update(self, samples: Tensor, team: Team = ALONE) -> None:
        """Merge a whole batch from every process: v' = (n·v + n_b·v_b + d²·n·n_b/n')/n', d the gap between means."""
        rows = self._rows(samples)
        own_batch = [(len(rows), rows.mean(0), rows.var(0))] if len(rows) else []
        count = int(self.count)
        mean = self.mean.cpu().double().numpy()
        variance = self.std.cpu().double().numpy() ** 2
        for added, batch_mean, batch_variance in team.pool(own_batch):
            total = count + added
            gap = batch_mean - mean
            variance = (count * variance + added * batch_variance + gap**2 * count * added / total) / total
            mean = mean + gap * added / total
            count = total
        if not count:
            return
        std = np.maximum(np.sqrt(variance), np.maximum(np.abs(mean) * ROUNDING, LEAST_STD))
        if self.reach < math.inf:
            farthest = np.max(team.gather(np.abs(rows - mean).max(0, initial=0)), axis=0)
            std = np.maximum(std, farthest / self.reach)
        self.mean.copy_(torch.from_numpy(mean.astype(np.float32)))
        self.std.copy_(torch.from_numpy(std.astype(np.float32)))
        self.count.fill_(count)

    def _rows(self, samples: Tensor) -> np.ndarray:
        return samples.reshape(-1, len(self.mean)).cpu().numpy().astype(np.float64)

    def shared_std(self) -> Tensor:
        """One scale for all the pixels of a picture. By its own, a pixel that rarely changes would become huge."""
        return self.std.square().mean().sqrt()

    def standardise(self, values: Tensor) -> Tensor:
        return (values - self.mean) / self.std

    def restore(self, standardised: Tensor) -> Tensor:
        return torch.addcmul(self.mean, standardised, self.std)


class InputNormaliser(RunningMoments):
    """Standardises and clips a network's input.

    An element that has never varied reads as 0 whatever it holds, since the network has learned nothing about it.
    """

    def is_constant(self) -> Tensor:
        return self.std <= 2 * (self.mean.abs() * ROUNDING).clamp(min=LEAST_STD)

    def scale(self) -> Tensor:
        return self.std.masked_fill(self.is_constant(), math.inf)

    def update(self, samples: Tensor, team: Team = ALONE) -> None:
        """An element that begins to vary takes its new spread at once. A long calm past would make it look huge."""
        new_spread = np.max(team.gather(self._new_spread(self._rows(samples))), axis=0)
        super().update(samples, team)
        self.std.clamp_(min=torch.from_numpy(new_spread).to(self.std))

    def _new_spread(self, rows: np.ndarray) -> np.ndarray:
        """The root mean square of the far deviations, or 0 where they are only outliers."""
        deviations = np.abs(rows - self.mean.cpu().double().numpy())
        is_far = deviations > FAR * self.std.cpu().double().numpy()
        far_count = is_far.sum(0)
        has_changed = self.is_constant().cpu().numpy() | (far_count > len(rows) / 2)
        if not (self.count and far_count[has_changed].any()):
            return np.zeros(len(self.mean))
        return has_changed * np.sqrt((is_far * deviations**2).sum(0) / far_count.clip(min=1))

    def forward(self, values: Tensor) -> Tensor:
        return ((values - self.mean) / self.scale()).clamp(-STANDARD_CLIP, STANDARD_CLIP)
