"""Ratings in games."""

import math


def elo(wins: float, losses: float, games: int) -> float:
    """The lead over an opponent that these results imply. 400 points stand for odds of ten to one.

    A draw is half a win. One more draw is counted, so that a perfect record has a finite rating.
    """
    return 400 * math.log10((games + 1 + wins - losses) / (games + 1 - wins + losses))
