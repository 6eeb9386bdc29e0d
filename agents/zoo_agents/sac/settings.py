from dataclasses import dataclass

from zoo.offpolicy.settings import TransitionSettings
from zoo.settings import setting


@dataclass(frozen=True, kw_only=True)
class SACSettings(TransitionSettings):
    initial_temperature: float = setting(0.2, "The first weight of entropy against reward.", 1e-6, 1e3)
    target_entropy: float = setting(-1.0, "The entropy that the temperature seeks, for each action element.", -20, 0.6)
    critic_hidden: tuple[int, ...] = setting(
        (), "Widths of the critics' hidden layers; empty takes `hidden`.", 1, 16_384
    )
    crossq: bool = setting(False, "Batch-normalised critics with no averaged copy, so `target_decay` does nothing.")
    actor_every: int = setting(1, "Gradient steps of the critics for each of the actor.", 1, 100)
    mean_clip: float = setting(
        0.0, "Clip the mean to plus or minus this before the tanh; 0 does not clip.", for_imports=True
    )
