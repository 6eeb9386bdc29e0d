"""What is known of a task: its spaces as a policy will read them, what a step costs, and what the user should know."""

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from zoo.envs.identity import Identity
from zoo.envs.wrappers.misleading import UNSAVED_STATISTICS
from zoo.errors import UsageError, tell
from zoo.spaces.spaces import Spaces


class EnvironmentSpec(NamedTuple):
    spaces: Spaces
    step_seconds: float = 0.0
    """With its share of the resets."""
    has_opponent: bool = False
    """Whether it is a two-player game, seen by one player."""
    uses_global_random: bool = False
    warnings: tuple[str, ...] = ()
    wrappers: tuple[str, ...] = ()
    """The classes of the user's wrappers, however they were put on."""
    keeps_state: bool = False
    """Whether it has state of its own for checkpoints to keep."""
    has_time_limit: bool = False
    is_repeatable: bool = True
    """False if the same seed and actions were seen to give another episode."""
    is_zero_sum: bool = False
    """Whether it has two players, and one was seen to lose what the other won."""
    shared_variables: frozenset[str] = frozenset()
    """The variables of the user's program that it changes whenever it is made or played, such as a counter."""
    caches: frozenset[str] = frozenset()
    """Those that it changed only at first."""
    identity: Identity = Identity()
    start_seconds: float = 0.0
    """To make a copy and reset it."""
    busy_share: float = 1.0
    """Of a step's time, the share in which it computes rather than waits."""
    longest_episode: int = 0
    """As far as the probe played it. 0 if it played none."""

    @property
    def own_variables(self) -> frozenset[str]:
        return self.shared_variables | self.caches


def spaces_to_learn(env_spec: EnvironmentSpec, has_own_encoder: bool, already_told: Collection[str] = ()) -> Spaces:
    """The spaces for a new policy. It refuses a task that could not be learned and saved, and warns of the rest."""
    if UNSAVED_STATISTICS in env_spec.warnings:
        raise UsageError(UNSAVED_STATISTICS)
    for message in env_spec.warnings:
        if message not in already_told:
            tell(message)
    if has_own_encoder:  # It is promised raw values.
        return replace(env_spec.spaces, offsets={}, row_sets=(), boards=())
    return env_spec.spaces
