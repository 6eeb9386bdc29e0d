"""From a network's outputs to actions and their probabilities, for any action space."""

import math
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium.spaces import Box, MultiBinary
from torch import Tensor, nn
from torch.nn import functional

from zoo.errors import UsageError
from zoo.losses import bounds_loss
from zoo.spaces.actions import is_bounded
from zoo.spaces.leaves import choice_counts
from zoo.spaces.spaces import Spaces

# Low enough to have no probability, yet finite, so that p·ln p is 0 rather than NaN.
ILLEGAL_LOGIT = -1e9
SQUASHED_LOG_STD_RANGE = (-8, 1.5)


class Spread(NamedTuple):
    """An action distribution, as the first fields of a `Readout`."""

    choices: list[Tensor]
    mean: Tensor | None = None
    std: Tensor | None = None


def squashed_gaussian(outputs: Tensor) -> tuple[Tensor, Tensor]:
    """A differentiable sample of tanh(N(mean, std²)) and its log-probability. [..., 2·width] -> [..., width], [...]"""
    mean, log_std = outputs.chunk(2, -1)
    log_std = log_std.clamp(*SQUASHED_LOG_STD_RANGE)
    noise = torch.randn_like(mean)
    raw = mean + noise * log_std.exp()
    log_density = -(noise.square() + math.log(2 * math.pi)) / 2 - log_std
    log_slope = 2 * (math.log(2) - raw - functional.softplus(-2 * raw))  # ln(1 − tanh²), finite where tanh rounds to 1.
    return raw.tanh(), (log_density - log_slope).sum(-1)


def squashed_spread(mean: Tensor, std: Tensor) -> Spread:
    """Of tanh(N(mean, std²)): the greedy action, and the standard deviation of samples by numerical integration."""
    noise = torch.linspace(-5, 5, 101, dtype=mean.dtype, device=mean.device)
    weights = (-noise.square() / 2).softmax(0)
    samples = (mean.detach()[..., None] + std[..., None] * noise).tanh()
    deviations = samples - (samples @ weights)[..., None]
    return Spread([], mean.tanh(), (deviations.square() @ weights + 1e-12).sqrt())


def describe_squashed_gaussian(outputs: Tensor) -> Spread:
    """The distribution that `squashed_gaussian` samples from."""
    mean, log_std = outputs.chunk(2, -1)
    return squashed_spread(mean, log_std.clamp(*SQUASHED_LOG_STD_RANGE).exp())


def one_hot(indices: Tensor, count: int) -> Tensor:
    """[..., 1] -> [..., count]. Torch's own reads the indices in order to check them, so it cannot be recorded."""
    return (indices == torch.arange(count, device=indices.device)).float()


def epsilon_greedy(values: Tensor, epsilon: float) -> Spread:
    """The best action, or with the chance `epsilon` any legal one. Illegal actions have the value −inf."""
    legal = values.isfinite()
    is_best = one_hot(values.argmax(-1, keepdim=True), values.shape[-1])
    probabilities = (1 - epsilon) * is_best + epsilon * legal / legal.sum(-1, keepdim=True).clamp(min=1)
    return Spread([probabilities.log()])


class _Part(nn.Module, ABC):
    """A distribution over `width` action columns, described by `size` outputs."""

    def __init__(self, size: int, width: int, temperature: float) -> None:
        super().__init__()
        self.size = size
        self.width = width
        self.temperature = temperature

    def tempered(self, values: Tensor) -> Tensor:
        return values if self.temperature == 1 else values / self.temperature

    @abstractmethod
    def choose(self, outputs: Tensor, greedy: bool) -> Tensor: ...

    def noise(self, uniform: Tensor) -> Tensor:
        """From a number between 0 and 1 for each output, the noise that `sample` takes."""
        return uniform

    @abstractmethod
    def sample(self, outputs: Tensor, noise: Tensor) -> Tensor:
        """The sample that this noise stands for."""

    @abstractmethod
    def score(self, outputs: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        """The actions' log-probability, and the entropy."""

    @abstractmethod
    def describe(self, outputs: Tensor) -> Spread: ...


class _Categorical(_Part):
    def choose(self, outputs: Tensor, greedy: bool) -> Tensor:
        if not greedy:  # The Gumbel trick, in a third of the time of torch.multinomial.
            return self.sample(outputs, self.noise(torch.rand_like(outputs).clamp(min=1e-30)))
        return outputs.argmax(-1, keepdim=True).to(outputs.dtype)

    def sample(self, outputs: Tensor, noise: Tensor) -> Tensor:
        return self.choose(self.tempered(outputs) + noise, greedy=True)

    def noise(self, uniform: Tensor) -> Tensor:
        """Gumbel noise."""
        return -uniform.log().neg_().log_()

    def score(self, outputs: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        log_probs = self.tempered(outputs).log_softmax(-1)
        return log_probs.gather(-1, actions.long()).squeeze(-1), -(log_probs.exp() * log_probs).sum(-1)

    def describe(self, outputs: Tensor) -> Spread:
        return Spread([self.tempered(outputs).log_softmax(-1)])


class _Bernoulli(_Part):
    def choose(self, outputs: Tensor, greedy: bool) -> Tensor:
        return (outputs > 0).to(outputs.dtype) if greedy else self.tempered(outputs).sigmoid().bernoulli()

    def sample(self, outputs: Tensor, noise: Tensor) -> Tensor:
        return (noise < self.tempered(outputs).sigmoid()).to(outputs.dtype)

    def score(self, outputs: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        logits = self.tempered(outputs)
        log_total = functional.softplus(logits)
        return (actions * logits - log_total).sum(-1), (log_total - logits.sigmoid() * logits).sum(-1)

    def describe(self, outputs: Tensor) -> Spread:
        logits = self.tempered(outputs)
        off_and_on = functional.logsigmoid(torch.stack([-logits, logits], -1))
        return Spread(list(off_and_on.unbind(-2)))


class _Gaussian(_Part):
    """Its spread is learned but does not depend on the state. Temperature multiplies the variance."""

    def __init__(self, width: int, temperature: float, initial_std: float, shares_std: bool) -> None:
        super().__init__(width, width, temperature)
        self.log_std = nn.Parameter(torch.full((1 if shares_std else width,), math.log(initial_std)))

    def _log_std(self) -> Tensor:
        log_std = self.log_std.expand(self.width)
        return log_std if self.temperature == 1 else log_std + math.log(self.temperature) / 2

    def choose(self, outputs: Tensor, greedy: bool) -> Tensor:
        return outputs if greedy else self.sample(outputs, torch.randn_like(outputs))

    def noise(self, uniform: Tensor) -> Tensor:
        return torch.special.ndtri(uniform)

    def sample(self, outputs: Tensor, noise: Tensor) -> Tensor:
        return torch.addcmul(outputs, noise, self._log_std().exp())

    def score(self, outputs: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        log_std = self._log_std()
        log_scale = log_std.sum() + self.width * math.log(2 * math.pi) / 2
        log_prob = ((actions - outputs) / log_std.exp()).square().sum(-1) * -0.5 - log_scale
        return log_prob, (log_scale + self.width / 2).expand_as(log_prob)

    def describe(self, outputs: Tensor) -> Spread:
        return Spread([], outputs, self._log_std().exp().expand_as(outputs))


class _StateGaussian(_Part):
    """The outputs are the means, and then how far each log-deviation is from its initial value."""

    PACE = 0.25
    """Scales those changes. A deviation that shrinks as fast as the mean moves may vanish before the mean arrives."""
    LOG_STD_CHANGE = (-8, 2)

    def __init__(self, width: int, temperature: float, initial_std: float) -> None:
        super().__init__(2 * width, width, temperature)
        self.initial_log_std = math.log(initial_std) + math.log(temperature) / 2

    def _mean_and_log_std(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        mean, change = outputs.chunk(2, -1)
        return mean, self.initial_log_std + (self.PACE * change).clamp(*self.LOG_STD_CHANGE)

    def choose(self, outputs: Tensor, greedy: bool) -> Tensor:
        mean, log_std = self._mean_and_log_std(outputs)
        return mean if greedy else torch.addcmul(mean, torch.randn_like(mean), log_std.exp())

    def noise(self, uniform: Tensor) -> Tensor:
        return torch.special.ndtri(uniform)

    def sample(self, outputs: Tensor, noise: Tensor) -> Tensor:
        mean, log_std = self._mean_and_log_std(outputs)
        return torch.addcmul(mean, noise[..., : self.width], log_std.exp())

    def score(self, outputs: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        mean, log_std = self._mean_and_log_std(outputs)
        normal = torch.distributions.Normal(mean, log_std.exp(), validate_args=False)
        return normal.log_prob(actions).sum(-1), normal.entropy().sum(-1)

    def describe(self, outputs: Tensor) -> Spread:
        mean, log_std = self._mean_and_log_std(outputs)
        return Spread([], mean, log_std.exp())


class _Beta(_Part):
    """Unimodal on (−1, 1), given by its mean and concentration κ. Temperature divides κ."""

    EDGE = 1e-5

    def _mean(self, outputs: Tensor) -> Tensor:
        return ((1 + outputs[..., : self.width].tanh()) / 2).clamp(self.EDGE, 1 - self.EDGE)

    def _distribution(self, outputs: Tensor) -> torch.distributions.Beta:
        mean = self._mean(outputs)
        spare = functional.softplus(outputs[..., self.width :] + math.log(math.e**2 - 1))
        concentration = self.tempered(spare + 1 / torch.minimum(mean, 1 - mean))
        return torch.distributions.Beta(mean * concentration, (1 - mean) * concentration, validate_args=False)

    def choose(self, outputs: Tensor, greedy: bool) -> Tensor:
        return 2 * (self._mean(outputs) if greedy else self._distribution(outputs).sample()) - 1

    def sample(self, outputs: Tensor, noise: Tensor) -> Tensor:
        return self.choose(outputs, greedy=False)  # Torch has no quantiles of a beta distribution.

    def score(self, outputs: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        distribution = self._distribution(outputs)
        stretch = self.width * math.log(2)
        log_prob = distribution.log_prob(((actions + 1) / 2).clamp(1e-7, 1 - 1e-7))
        return log_prob.sum(-1) - stretch, distribution.entropy().sum(-1) + stretch

    def describe(self, outputs: Tensor) -> Spread:
        return Spread([], self.choose(outputs, greedy=True), 2 * self._distribution(outputs).stddev)


class ActionHead(nn.Module):
    """Independent distributions side by side, one for each part of the action space."""

    maskable: Tensor
    """The outputs that are logits of discrete choices."""
    bits: Tensor
    """The outputs that are logits of MultiBinary elements."""

    def __init__(
        self, spaces: Spaces, continuous: str = "gaussian", temperature: float = 1, initial_std: float = 1
    ) -> None:
        super().__init__()
        parts: list[_Part] = []
        for leaf in spaces.action_leaves:
            width = math.prod(leaf.space.shape)
            if isinstance(leaf.space, MultiBinary):
                parts.append(_Bernoulli(width, width, temperature))
            elif not isinstance(leaf.space, Box):
                parts += [_Categorical(count, 1, temperature) for count in choice_counts(leaf.space)]
            elif continuous == "gaussian":
                parts.append(_Gaussian(width, temperature, initial_std, shares_std=spaces.pointed_set is not None))
            elif continuous == "state_gaussian":
                parts.append(_StateGaussian(width, temperature, initial_std))
            elif is_bounded(leaf.space):
                parts.append(_Beta(2 * width, width, temperature))
            else:
                raise UsageError("The beta head needs bounded actions. Use head=gaussian.")
        self.registered = nn.ModuleList(parts)
        self.sizes = [part.size for part in parts]
        self.widths = [part.width for part in parts]
        self.size = sum(self.sizes)
        self.width = sum(self.widths)
        self.feature_size = sum(part.size if isinstance(part, _Categorical) else part.width for part in parts)
        for name, kind in (("maskable", _Categorical), ("bits", _Bernoulli)):
            is_of_kind = np.repeat([isinstance(part, kind) for part in parts], self.sizes)
            self.register_buffer(name, torch.from_numpy(is_of_kind.nonzero()[0]), persistent=False)

    @property
    def parts(self) -> list[Any]:
        """The distributions. Saved tensors know them as `registered`."""
        return list(self.registered)

    @torch.no_grad()
    def widen(self, least_std: float) -> None:
        """Raise to this any Gaussian's deviation that is being learned and has fallen below it."""
        for log_std in self.parameters():
            if log_std.requires_grad:
                log_std.clamp_(min=math.log(least_std))

    def noise(self, uniform: Tensor) -> Tensor:
        """From a number between 0 and 1 for each output, the noise that `sample` takes."""
        pieces = zip(self.parts, uniform.split(self.sizes, -1), strict=True)
        return torch.cat([part.noise(piece) for part, piece in pieces], -1)

    @property
    def _only_part(self) -> Any:
        (part,) = self.registered
        return part

    def restrict(self, outputs: Tensor, mask: Tensor | None) -> Tensor:
        """Take all probability from the choices whose mask is false. `Spaces.read_mask` gives the mask's form."""
        if mask is None:
            return outputs
        illegal = ~mask
        choices = len(self.maskable)
        if choices == self.size:
            return outputs.masked_fill(illegal, ILLEGAL_LOGIT)

        def at(columns: Tensor, flags: Tensor) -> Tensor:
            return torch.zeros_like(outputs, dtype=torch.bool).index_copy(-1, columns, flags)

        if choices:
            outputs = outputs.masked_fill(at(self.maskable, illegal[..., :choices]), ILLEGAL_LOGIT)
        if mask.shape[-1] > choices:
            outputs = outputs.masked_fill(at(self.bits, illegal[..., choices::2]), -ILLEGAL_LOGIT)
            outputs = outputs.masked_fill(at(self.bits, illegal[..., choices + 1 :: 2]), ILLEGAL_LOGIT)
        return outputs

    def choose(self, outputs: Tensor, greedy: bool) -> Tensor:
        if len(self.sizes) == 1:
            return self._only_part.choose(outputs, greedy)
        pieces = zip(self.parts, outputs.split(self.sizes, -1), strict=True)
        return torch.cat([part.choose(piece, greedy) for part, piece in pieces], -1)

    def sample(self, outputs: Tensor, noise: Tensor) -> Tensor:
        """As `choose` when it is not greedy, but decided by the noise."""
        if len(self.sizes) == 1:
            return self._only_part.sample(outputs, noise)
        pieces = zip(self.parts, outputs.split(self.sizes, -1), noise.split(self.sizes, -1), strict=True)
        return torch.cat([part.sample(piece, own_noise) for part, piece, own_noise in pieces], -1)

    def score(self, outputs: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        """The log-probability of whole actions, and the entropy. [..., size], [..., width] -> [...], [...]"""
        if len(self.sizes) == 1:
            return self._only_part.score(outputs, actions)
        pieces = zip(self.parts, outputs.split(self.sizes, -1), actions.split(self.widths, -1), strict=True)
        log_probs, entropies = zip(*(part.score(piece, action) for part, piece, action in pieces), strict=True)
        return torch.stack(log_probs).sum(0), torch.stack(entropies).sum(0)

    def describe(self, outputs: Tensor) -> Spread:
        """The distribution that `choose` samples from."""
        pieces = zip(self.parts, outputs.split(self.sizes, -1), strict=True)
        spreads = [part.describe(piece) for part, piece in pieces]
        choices = [choice for spread in spreads for choice in spread.choices]
        boxes = [spread for spread in spreads if spread.mean is not None]
        if not boxes:
            return Spread(choices)
        return Spread(choices, torch.cat([box.mean for box in boxes], -1), torch.cat([box.std for box in boxes], -1))

    def features(self, actions: Tensor) -> Tensor:
        """Actions as a network should read them: one-hot choices, and numbers as clipped. -> [..., feature_size]"""
        pieces = [
            one_hot(piece, part.size) if isinstance(part, _Categorical) else piece.clamp(-1, 1)
            for part, piece in zip(self.parts, actions.split(self.widths, -1), strict=True)
        ]
        return torch.cat(pieces, -1).to(actions.dtype)

    def overshoot(self, outputs: Tensor) -> Tensor | float:
        """The bounds loss of the Gaussian parts."""
        pieces = zip(self.parts, outputs.split(self.sizes, -1), strict=True)
        means = [piece[..., : part.width] for part, piece in pieces if isinstance(part, _Gaussian | _StateGaussian)]
        return sum(bounds_loss(mean) for mean in means)
