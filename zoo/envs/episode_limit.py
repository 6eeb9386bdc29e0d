"""Where to cut off the episodes of an environment that has no time limit."""

from dataclasses import dataclass

LONGEST_EPISODE = 120_000
"""An episode that runs this long is taken to be endless. A year in steps of five minutes fits."""
ENDLESS_EPISODE = 10_000
"""From then on, episodes are cut off here, unless longer ones have been seen to end."""


@dataclass
class EpisodeLimit:
    """It learns from the episodes that it is shown. All lengths are in environment steps."""

    given: int = 0
    """The setting `episode_limit`."""
    is_unneeded: bool = False
    """Whether the environment has a time limit of its own."""
    longest: int = 0
    """Of the episodes that have ended by themselves."""
    is_endless: bool = False
    was_reached: bool = False
    """Whether the latest episode was cut off."""

    @property
    def is_settled(self) -> bool:
        return bool(self.given) or self.is_endless

    @property
    def steps(self) -> int:
        if not self.is_endless:
            return self.given or LONGEST_EPISODE
        return self.given or min(LONGEST_EPISODE, max(ENDLESS_EPISODE, 2 * self.longest))

    def saw(self, length: int, limit: int) -> None:
        """Note an episode that was played under `limit`."""
        self.was_reached = length >= limit
        if self.was_reached:
            self.is_endless = True
        else:
            self.longest = max(self.longest, length)
