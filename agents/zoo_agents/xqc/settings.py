import math
from dataclasses import dataclass
from typing import Literal

from zoo.errors import UsageError
from zoo.offpolicy.settings import TransitionSettings
from zoo.settings import AUTO, NUM_ENVS_HELP, setting

GAMMA_RANGE = (0.95, 0.995)
HORIZONS_IN_AN_EPISODE = 5
UPDATES_RANGE = (0.25, 4.0)
STEPS_AT_ONE_UPDATE = 40_000
DISCRETE_SHARE = 0.25
"""The actor of a discrete choice needs far fewer updates to follow its critic."""


@dataclass(frozen=True, kw_only=True)
class XQCSettings(TransitionSettings):
    num_envs: int = setting(4, NUM_ENVS_HELP, 1, 4096)
    horizon: int = setting(8, "Steps of each environment in a cycle.", 1, 1e5)
    warmup: int = setting(300, "Steps of random play before learning starts; at most half the run.")
    minibatch: int = setting(128, "Samples in a gradient step.", 1, 65_536)
    learning_rate: float = setting(3e-3, "The learning rate.", 0, 1)
    evaluations: int = setting(
        4, "Evaluations spread over the run to choose the best policy; 0 keeps the last.", 0, 1e4
    )
    updates_per_step: float | Literal["auto"] = setting(  # type: ignore[assignment]
        AUTO, "Gradient steps for each environment step of a process; auto takes more in a shorter run.", 1e-6, 100
    )
    gamma: float | Literal["auto"] = setting(  # type: ignore[assignment]
        AUTO, "Discount factor; auto looks a fifth of the longest episode ahead, within 0.95 and 0.995.", 0, 1
    )
    critic_hidden: tuple[int, ...] = setting(
        (), "Widths of the critics' hidden layers; empty takes `hidden`.", 1, 16_384
    )
    atoms: int = setting(51, "Returns to which the critics give a probability.", 2, 1024)
    pessimism: float = setting(1.0, "With Box actions: 1 trusts the lower of the two critics, and 0 their mean.", 0, 1)
    actor_every: int = setting(3, "Gradient steps of the critics for each of the actor.", 1, 100)
    exploration: float = setting(
        0.15, "The temperature seeks the entropy of noise with this deviation, or this share of a uniform choice's.",
        1e-3, 1,
    )  # fmt: skip
    core: str = setting("none", "Memory.", choices=("none", "lstm", "gru"))
    core_size: int = setting(64, "The width of that memory.", 1, 4096)
    sequence_length: int = setting(16, "With memory: steps in a row that a minibatch takes from one place.", 1, 1024)

    def check(self) -> None:
        if self.hindsight and self.core != "none":
            raise UsageError("hindsight cannot change the goal in a memory. Set core=none or hindsight=0.")

    @property
    def gamma_range(self) -> tuple[float, float]:
        return GAMMA_RANGE if self.gamma == "auto" else (self.gamma, self.gamma)

    def gamma_for(self, longest_episode: int) -> float:
        lowest, highest = self.gamma_range
        return min(max(1 - HORIZONS_IN_AN_EPISODE / max(1, longest_episode), lowest), highest)

    def updates_for(self, steps: int, is_discrete: bool) -> float:
        """For each step of a run of that many. Four times the steps then take twice the time."""
        if self.updates_per_step != "auto":
            return self.updates_per_step
        fewest, most = UPDATES_RANGE
        updates = math.sqrt(STEPS_AT_ONE_UPDATE / steps) * (DISCRETE_SHARE if is_discrete else 1)
        return min(max(updates, fewest), most)
