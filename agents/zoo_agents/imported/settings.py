"""What describes an imported network. Imports no torch."""

from dataclasses import dataclass

from zoo.base.activations import ACTIVATION_NAMES
from zoo.settings import Settings, setting

NAME = "imported"
"""The entry point's, and so the agent that converted models name."""
ALGORITHMS = ("ppo", "a2c", "trpo", "dqn", "qrdqn", "sac", "tqc", "td3", "ddpg", "ars", "q-learning")
MAX_WIDTH = 1 << 16


@dataclass(frozen=True, kw_only=True)
class ImportedSettings(Settings):
    algorithm: str = setting("ppo", "What trained it.", choices=tuple(name.replace("-", "_") for name in ALGORITHMS))
    hidden: tuple[int, ...] = setting((), "Widths of the actor's hidden layers.", 1, MAX_WIDTH)
    critic_hidden: tuple[int, ...] = setting((), "Widths of a critic's hidden layers.", 1, MAX_WIDTH)
    critics: int = setting(0, "How many critics were kept, for training it further.", 0, 2)
    activation: str = setting("relu", "Their activation.", choices=ACTIVATION_NAMES)
    picture_features: int = setting(0, "Features that convolutions take from each picture; 0 for none.", 0, MAX_WIDTH)
    squash: bool = setting(False, "Continuous actions go through tanh.")
    mean_clip: float = setting(0.0, "Before that, their means are clipped to plus or minus this; 0 does not clip.")
    noise: str = setting(
        "none", "How it samples: not at all, from logits, at random with the chance `epsilon`, or from a Gaussian "
        "whose spread is fixed, is an output, or is gSDE's.",
        choices=("none", "logits", "epsilon", "fixed", "output", "gsde"),
    )  # fmt: skip
    epsilon: float = setting(0.0, "That chance.", 0, 1)
    masks: bool = setting(False, "Obey the environment's action masks, where it gives any.")

    # How it was trained, as far as training it further needs to know.
    gamma: float = setting(0.99, "Discount factor.", 0, 1)
    gae_lambda: float = setting(0.95, "GAE's trade between bias and variance.", 0, 1)
    learning_rate: float = setting(3e-4, "The learning rate.", 0, 1)
    entropy: float = setting(0.0, "Weight of the entropy bonus; for SAC, the temperature.", 0, 100)
    value_scale: float = setting(1.0, "What rewards were divided by.", 1e-12)
