"""Settings of agents that learn from a replay buffer."""

from dataclasses import dataclass
from pathlib import Path

from zoo.base.activations import ACTIVATION_NAMES
from zoo.settings import NUM_ENVS_HELP, OPTIMISER_HELP, OPTIMISER_NAMES, EncodingSettings, Settings, setting, topic

FALLBACKS = Path(__file__).with_name("fallbacks.toml")
"""Those of `TransitionSettings`."""
METHODS = Path(__file__).with_name("methods.toml")


@topic("replay")
class BufferSettings:
    """What goes into the replay buffer."""

    horizon: int = setting(16, "Steps of each environment in a cycle.", 1, 1e5)
    buffer_size: int = setting(1_000_000, "Steps that the replay buffer holds.", 1, 1e9)
    buffer_mb: int = setting(2048, "Or fewer, to fit in this memory.", 1, 262_144)
    warmup: int = setting(1000, "Steps of random play before learning starts; at most half the run.")


@topic("update")
class ReplayUpdateSettings:
    """Learning from it."""

    updates_per_step: float = setting(0.25, "Gradient steps for each environment step of a process.", 1e-6, 100)
    minibatch: int = setting(256, "Samples in a gradient step.", 1, 65_536)
    optimiser: str = setting("adam", OPTIMISER_HELP, choices=OPTIMISER_NAMES)
    learning_rate: float = setting(1e-3, "The learning rate.", 0, 1)
    schedule: str = setting("linear", "The rate falls to 0, or stays.", choices=("linear", "constant"))
    gamma: float = setting(0.99, "Discount factor.", 0, 1)


@dataclass(frozen=True, kw_only=True)
class ReplaySettings(ReplayUpdateSettings, BufferSettings, Settings):
    steps: int = setting(100_000, "Environment steps to train for.", 1)
    num_envs: int = setting(8, NUM_ENVS_HELP, 1, 4096)


@topic("update")
class TargetSettings:
    """The targets of action values."""

    n_step: int = setting(3, "Real rewards in a target before it bootstraps.", 1, 100)
    target_decay: float = setting(0.99, "Decay, each gradient step, of the averaged network in targets.", 0, 1)


@topic("replay")
class AugmentationSettings:
    """Changes to replayed steps that make them teach more."""

    hindsight: float = setting(
        0.0, "With goal observations: share of samples given a goal that was reached later.", 0, 1
    )
    shift: int = setting(0, "In training, move each picture by up to this many pixels.", 0, 64)


@topic("network")
class QNetworkSettings:
    """The shape of the networks."""

    hidden: tuple[int, ...] = setting((128, 128), "Widths of the hidden layers.", 1, 16_384)
    activation: str = setting("relu", "Their activation.", choices=ACTIVATION_NAMES)
    normalise_observations: bool = setting(True, "Standardise observations by running statistics.")


@dataclass(frozen=True, kw_only=True)
class TransitionSettings(EncodingSettings, QNetworkSettings, TargetSettings, AugmentationSettings, ReplaySettings):
    """For those that learn action values from single transitions."""
