"""Settings of the actor-critic and its learner."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from zoo.base.activations import ACTIVATION_NAMES
from zoo.errors import UsageError
from zoo.registry import Between
from zoo.settings import OPTIMISER_HELP, OPTIMISER_NAMES, PictureEncodingSettings, Settings, setting, topic

FALLBACKS = Path(__file__).with_name("fallbacks.toml")
UPDATE_METHODS = Path(__file__).with_name("update_methods.toml")
METHODS = (UPDATE_METHODS, Path(__file__).with_name("methods.toml"))
MAX_ROLLOUT_STEPS = 1 << 24
HEADS = ("gaussian", "state_gaussian", "beta")
HEAD_HELP = "Distribution of continuous actions. A state_gaussian's deviation depends on the state."


@topic("rollout")
class RolloutSettings:
    """How much experience a cycle collects."""

    collection: str = setting("horizon", "Collect a fixed horizon, or whole episodes.", choices=("horizon", "episodes"))
    horizon: int = setting(64, "Steps of each environment in a cycle.", 1, 1e6)
    episodes: int = setting(4, "With collection=episodes: episodes a cycle, for each environment or gene.", 1, 1e4)
    stagger: bool = setting(False, "If the copies' long episodes all end together, cut some short once to spread them.")


@topic("update")
class UpdateSettings:
    """The PPO update, which every on-policy agent shares."""

    epochs: int = setting(6, "Passes of the actor over each cycle's samples.", 1, 1000)
    minibatch: int = setting(512, "Samples in a gradient step, to the nearest even split.", 1, MAX_ROLLOUT_STEPS)
    optimiser: str = setting("adam", OPTIMISER_HELP, choices=OPTIMISER_NAMES)
    learning_rate: float = setting(2e-3, "The actor's learning rate.", 0, 1)
    schedule: str = setting(
        "linear", "The learning rate falls to 0, stays, or adapts to keep KL near `adaptive_kl`.",
        choices=("linear", "constant", "adaptive"),
    )  # fmt: skip
    adaptive_kl: float = setting(0.008, "The KL that the adaptive schedule aims at.", 1e-6, 10)
    stop_kl: float = setting(0.0, "End the actor's epochs once one's KL passes 1.5 times this; 0 never does.", 0, 10)
    max_grad_norm: float = setting(1.0, "Clip each network's gradient to this norm; 0 does not clip.")
    weight_decay: float = setting(0.0, "Each step shrinks the weight matrices by this times the learning rate.", 0, 1)
    loss: str = setting("ppo", "The policy loss.", choices=("ppo", "smooth", "spo", "a2c"))
    clip: float = setting(0.2, "How far a probability ratio may profit from leaving 1.", 1e-3, 10)
    entropy: float = setting(0.01, "Weight of the entropy bonus.", 0, 100)
    entropy_schedule: str = setting("constant", "That weight stays, or falls to 0.", choices=("constant", "linear"))
    bounds_loss: float = setting(0.0, "Weight that pulls Gaussian means back inside the action bounds.", 0, 100)
    normalise_advantages: str = setting(
        "batch", "By each cycle's statistics, by moving ones, or not.", choices=("batch", "moving", "none")
    )


@topic("returns")
class ReturnSettings:
    """From rewards to advantages."""

    gamma: float | Literal["auto"] = setting(0.99, "Discount factor; auto follows the length of episodes.", 0, 1)
    gamma_start: float = setting(0.99, "With gamma=auto: the discount while episodes are short.", 0, 1)
    gamma_limit: float = setting(0.998, "With gamma=auto: what it rises towards as they lengthen.", 0, 1)
    gae_lambda: float = setting(0.95, "GAE's trade between bias (0) and variance (1).", 0, 1)
    advantage: str = setting("gae", "How advantages are estimated.", choices=("gae", "reward_to_go", "episode_return"))
    reward_shift: float = setting(0.0, "Added to rewards for learning; reported returns never change.", -1e12)
    reward_scale: float = setting(1.0, "Multiplies shifted rewards.", 1e-12)
    reward_clip: float = setting(0.0, "Then clips them to plus or minus this; 0 does not clip.")
    limits: tuple[str, ...] = setting((), "KEY=NUMBER holds the mean of an episode's sum of info[KEY] to that number.")

    @property
    def gamma_range(self) -> tuple[float, float]:
        """The lowest and the highest discount."""
        if self.gamma == "auto":
            return self.gamma_start, max(self.gamma_start, self.gamma_limit)
        return self.gamma, self.gamma


@topic("exploration")
class ExplorationSettings:
    """Help in finding rewards that are far from the start."""

    exploration_help: str = setting(
        "always", "The help below is given from the start, or only once the rewards show a need for it.",
        choices=("always", "when_needed"),
    )  # fmt: skip
    curiosity: float = setting(
        0.0,
        "Share of the advantage for reaching rare observations. Not for pictures, --from or --demos.",
        0,
        1,
    )
    curiosity_until: float = setting(0.6, "Share of the run by which that has fallen to 0.", 1e-6, 1)
    noise_hold: float = setting(
        1.0, "Mean steps for which the noise in actions is kept; it falls to 1. Not for --from or --demos.", 1, 1000
    )
    entropy_floor: float = setting(
        0.0,
        "Under this share of a uniform choice's entropy, the entropy bonus grows; it falls to 0. For discrete actions.",
        0,
        1,
    )
    scouting: float = setting(
        0.0,
        "If learning stalls, up to this share of the steps goes to a search for better episodes to imitate.",
        0,
        0.3,
    )


@topic("network")
class NetworkSettings:
    """The shape of the actor and the critic."""

    hidden: tuple[int, ...] = setting((64, 64), "Widths of the hidden layers of actor and critic.", 1, 16_384)
    activation: str = setting("relu", "Their activation.", choices=ACTIVATION_NAMES)
    core: str = setting("none", "Memory for partly hidden states.", choices=("none", "lstm", "gru"))
    core_size: int = setting(64, "Width of that memory.", 1, 8192)
    sequence_length: int = setting(16, "Steps that gradients flow back through it.", 1, 4096)
    head: str = setting("gaussian", HEAD_HELP, choices=HEADS)
    initial_std: float = setting(
        0.5, "The Gaussian's initial standard deviation, where the action bounds are ±1.", 1e-4, 100
    )
    temperature: float = setting(1.0, "Above 1 sampled actions vary more, below 1 less.", 1e-2, 100)
    normalise_observations: bool = setting(True, "Standardise observations by running statistics.")
    precision: str = setting("float32", "bfloat16 is mixed precision in updates.", choices=("float32", "bfloat16"))


@topic("critic")
class CriticSettings:
    """The critic, which is a network of its own unless it shares the actor's trunk."""

    critic: str = setting(
        "mse", "A regression, a histogram (HL-Gauss), or no critic.", choices=("mse", "hl_gauss", "none")
    )
    shared_trunk: bool = setting(False, "The critic is one more output of the actor's network, trained along with it.")
    value_weight: float = setting(0.5, "With shared_trunk: weight of the value loss beside the policy's.", 1e-6, 1e3)
    critic_hidden: tuple[int, ...] = setting((), "Widths of its hidden layers; empty takes `hidden`.", 1, 16_384)
    critic_epochs: int = setting(0, "Passes of the critic; 0 takes `epochs`.", 0, 1000)
    critic_minibatch: int = setting(0, "The same for the critic; 0 takes `minibatch`.", 0, MAX_ROLLOUT_STEPS)
    critic_learning_rate: float = setting(0.0, "The critic's learning rate; 0 takes `learning_rate`.", 0, 1)
    normalise_values: bool = setting(True, "The critic predicts standardised returns.")
    value_bins: int = setting(101, "Bins of the histogram.", 8, 4096)
    value_clip: str = setting("none", "Limit on the critic's move.", choices=("none", "classic", "improved"))
    value_clip_width: float = setting(0.4, "That limit, in standard deviations of the returns.", 1e-6)
    slow_critic: float = setting(
        0.0, "Decay, each step, of an averaged critic that gives the values; 0 for none.", 0, 0.9999
    )
    critic_only: tuple[str, ...] = setting(
        (), "Keys of a Dict observation that the critic reads and the actor does not."
    )
    critic_state: bool = setting(True, "The critic also reads a multi-agent environment's state(), if it has one.")


@dataclass(frozen=True, kw_only=True)
class OnPolicySettings(
    CriticSettings,
    PictureEncodingSettings,
    NetworkSettings,
    ExplorationSettings,
    ReturnSettings,
    UpdateSettings,
    RolloutSettings,
    Settings,
):
    """The settings of `ppo`, which `epo` extends."""

    def check(self) -> None:
        if not self.hidden and self.encoding != "imported":
            raise UsageError("The setting hidden needs at least one layer, as in hidden=64,64.")
        if self.cycle_steps > MAX_ROLLOUT_STEPS:
            raise UsageError(f"horizon times num_envs must be at most {MAX_ROLLOUT_STEPS:,}.")
        if self.advantage == "episode_return" and self.collection != "episodes":
            raise UsageError("advantage=episode_return needs whole episodes: also set collection=episodes.")
        if self.critic == "hl_gauss" and not self.normalise_values:
            raise UsageError("critic=hl_gauss has its bins in standardised units, so it needs normalise_values=true.")
        if self.shared_trunk and (self.critic == "none" or self.encoding == "imported"):
            raise UsageError("shared_trunk needs a critic, and cannot continue an imported model.")
        for name in ("critic_hidden", "critic_only", "slow_critic"):
            if self.shared_trunk and getattr(self, name):
                raise UsageError(f"{name} needs a critic of its own: also set shared_trunk=false.")

    @property
    def has_outputs_for_rows(self) -> bool:
        return self.head == "gaussian"

    @property
    def needs_seeded_episodes(self) -> bool:
        return self.collection == "episodes"

    @property
    def training_sequence(self) -> int:
        """Steps in a training sequence, or 0 for networks without memory."""
        return 0 if self.core == "none" else self.sequence_length


def from_format_2(document: dict[str, Any]) -> None:
    """Format 2 could collect while it learned, and its discount rose from `gamma` if `gamma_limit` was higher."""
    settings = document["settings"]
    settings.pop("overlap", None)
    gamma, limit = settings.get("gamma", 0.99), settings.get("gamma_limit", 0)
    if limit > gamma:
        settings |= {"gamma": "auto", "gamma_start": gamma}
    else:
        settings |= {"gamma_start": 0.99, "gamma_limit": 0.998}


SEARCH_SPACE: dict[str, Between | tuple[object, ...]] = {
    "learning_rate": Between(1e-4, 1e-2, log=True),
    "gamma": (0.9, 0.95, 0.98, 0.99, 0.995, 0.999),
    "gae_lambda": (0.8, 0.9, 0.95, 0.98),
    "entropy": Between(1e-4, 0.1, log=True),
    "epochs": (3, 4, 6, 10),
    "horizon": (16, 32, 64, 128),
    "minibatch": (128, 256, 512),
}
