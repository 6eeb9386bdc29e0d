"""Running statistics that are saved with the weights."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from zoo.base.team import ALONE, Team

STANDARD_CLIP = 5.0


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
        rows = samples.reshape(-1, len(self.mean)).cpu().numpy().astype(np.float64)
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
        # The floor is relative, just above rounding error, so that no scale of input is too small or too large.
        std = np.maximum(np.sqrt(variance), np.maximum(np.abs(mean) * 1e-7, 1e-20))
        if self.reach < math.inf:
            farthest = np.max(team.gather(np.abs(rows - mean).max(0, initial=0)), axis=0)
            std = np.maximum(std, farthest / self.reach)
        self.mean.copy_(torch.from_numpy(mean.astype(np.float32)))
        self.std.copy_(torch.from_numpy(std.astype(np.float32)))
        self.count.fill_(count)

    def shared_std(self) -> Tensor:
        """One scale for all the pixels of a picture. By its own, a pixel that rarely changes would become huge."""
        return self.std.square().mean().sqrt()

    def standardise(self, values: Tensor) -> Tensor:
        return (values - self.mean) / self.std

    def restore(self, standardised: Tensor) -> Tensor:
        return torch.addcmul(self.mean, standardised, self.std)

    def forward(self, values: Tensor) -> Tensor:
        """Standardised and clipped, as a network's input."""
        return self.standardise(values).clamp(-STANDARD_CLIP, STANDARD_CLIP)
