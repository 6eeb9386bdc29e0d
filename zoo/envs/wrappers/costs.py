"""Costs: numbers in `info` that count by their sum over an episode."""

import math
from collections.abc import Collection
from typing import Any

import gymnasium

from zoo.errors import ZooError, quoted

SUM = "_sum"
"""After a cost's name, it is the key of its sum so far."""


class SumCosts(gymnasium.Wrapper[Any, Any, Any, Any]):
    """A step without a cost has none. A sum appears once this copy has given that cost at all."""

    def __init__(self, env: gymnasium.Env[Any, Any], names: Collection[str]) -> None:
        super().__init__(env)
        self._names = list(names)
        self._sums: dict[str, float] = {}

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        self._sums = dict.fromkeys(self._sums, 0.0)
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Any:
        *outcome, info = self.env.step(action)
        info = info or {}
        for name in self._names:
            if name in info:
                self._sums[name + SUM] = self._sums.get(name + SUM, 0.0) + _as_cost(name, info[name])
        return *outcome, {**info, **self._sums}


def _as_cost(name: str, value: Any) -> float:
    try:
        cost = float(value.item() if hasattr(value, "item") else value)
    except (TypeError, ValueError, RuntimeError):
        cost = math.nan
    if not math.isfinite(cost):
        raise ZooError(f"A cost must be one finite number, and info[{quoted(name)}] is {quoted(value)}.")
    return cost


class KeepCosts(gymnasium.Wrapper[Any, Any, Any, Any]):
    """The costs of each action, for learning. It goes outside `SumCosts` and any repeat of actions."""

    def __init__(self, env: gymnasium.Env[Any, Any], names: Collection[str]) -> None:
        super().__init__(env)
        self._keys = [name + SUM for name in names]
        self._before = [0.0] * len(self._keys)
        self._kept: list[list[float]] | None = None

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        self._before = [0.0] * len(self._keys)
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Any:
        *outcome, info = self.env.step(action)
        sums = [info.get(key, 0.0) for key in self._keys]
        if self._kept is not None:
            self._kept.append([now - before for now, before in zip(sums, self._before, strict=True)])
        self._before = sums
        return *outcome, info

    def take_costs(self) -> list[list[float]]:
        """Those of the steps since the last call. The first call starts the keeping."""
        kept, self._kept = self._kept or [], []
        return kept
