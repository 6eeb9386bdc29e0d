"""The unit in which an agent learns rewards, so that their scale does not matter."""

import math

from zoo.errors import tell

ORDINARY_REWARDS = (1e-2, 1e3)
OUTGROWN = 1e3
"""A unit below 1 was chosen too early if rewards become this many times larger."""
OVERWHELMING = 1e9


def _unit_for(largest: float) -> float:
    low, high = ORDINARY_REWARDS
    return 1.0 if low <= largest < high else 10.0 ** round(math.log10(largest))


def suits(unit: float | None, largest: float) -> bool:
    """Whether a unit from another task will do for these rewards."""
    low, high = ORDINARY_REWARDS
    return unit is not None and low <= largest / unit < high


def updated_unit(unit: float | None, largest: float) -> float | None:
    """The first rewards choose it. It changes again only if it must, since the critic then has to catch up.

    `largest` is the greatest size of a reward in the latest rollout.
    """
    if not largest:
        return unit
    if unit is None or (unit < 1 and largest > OUTGROWN * unit):
        return _unit_for(largest)
    if largest > OVERWHELMING * unit:
        tell(
            f"The environment gave a reward of size {largest:.3g}, over a billion times its first ones. "
            "It will drown the others. If it is a penalty, make it smaller or clip it."
        )
        return _unit_for(largest)
    return unit
