"""An RL Zoo hyperparameter file as an agent's settings. Imports no torch."""

import math
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from zoo.base.activations import activation_named
from zoo.base.documents import Code
from zoo.base.parsing import as_bool, as_float, as_int
from zoo.base.sb3_names import advice, our_name
from zoo.errors import UsageError, printable, quoted, suggestion, tell
from zoo.models.migrations import fallbacks
from zoo.registry import agent_spec
from zoo.settings import Settings, declared
from zoo_agents.imported.rl_zoo import normalisation, parse_expression, read_table, without_schedule

_TELLTALES = {"n_timesteps", "policy", "policy_kwargs"}
_ENTRY = re.compile(r".*-v\d+|atari|default")
_ATARI = re.compile(r"ALE/.*|.*NoFrameskip-v\d")
_USUAL_POLICIES = ("MlpPolicy", "CnnPolicy", "MultiInputPolicy")
_HELP = ("curiosity", "scouting", "noise_hold", "entropy_floor", "stagger", "entropy_schedule")
_SHAPING_THE_TASK = ("training_limit", "frame_stack", "action_repeat")
_NOT_THE_ALGORITHM = {"buffer_mb", "encoding", "picture_features", "mean_clip"}
"""A limit on memory, and what a model to start from decides."""
# A file holds only what differs from these.
_SHARED = {"n_envs": 1, "gamma": 0.99, "normalize": False}
_ON_POLICY = _SHARED | {
    "ent_coef": 0, "max_grad_norm": 0.5, "net_arch": [64, 64], "activation_fn": Code("nn.Tanh"), "log_std_init": 0,
}  # fmt: skip
_OFF_POLICY = _SHARED | {"buffer_size": 10**6, "learning_starts": 100, "gradient_steps": 1, "n_steps": 1}
_DEFAULTS: dict[str, dict[str, Any]] = {
    "ppo": _ON_POLICY
    | {"learning_rate": 3e-4, "n_steps": 2048, "batch_size": 64, "n_epochs": 10, "gae_lambda": 0.95, "clip_range": 0.2},
    "a2c": _ON_POLICY | {"learning_rate": 7e-4, "n_steps": 5, "gae_lambda": 1, "normalize_advantage": False},
    "sac": _OFF_POLICY
    | {"learning_rate": 3e-4, "batch_size": 256, "tau": 0.005, "train_freq": 1, "net_arch": [256, 256]}
    | {"ent_coef": "auto"},
    "dqn": _OFF_POLICY
    | {"learning_rate": 1e-4, "batch_size": 32, "tau": 1, "train_freq": 4, "net_arch": [64, 64]}
    | {"target_update_interval": 10_000, "exploration_fraction": 0.1, "exploration_final_eps": 0.05},
}


class _Translation:
    def __init__(self, entry: dict[str, Any], known: Collection[str], algorithm: str) -> None:
        self.known = known
        self.algorithm = algorithm
        self.written = {key: value for key, value in entry.items() if value is not None}
        options = parse_expression(self.written.get("policy_kwargs"))
        if isinstance(options, dict):
            del self.written["policy_kwargs"]
            self.written |= {key: value for key, value in options.items() if value is not None}
        self.values = _DEFAULTS[algorithm] | self.written
        self.settings: dict[str, Any] = {}
        self.lost: list[str] = []

    def lose(self, key: str, why: str | None = None) -> None:
        if key in self.written:
            self.lost.append(f"{key}={quoted(self.written[key])}" + (f" ({why})" if why else ""))

    def carry(self, key: str, **settings: Any) -> None:
        if all(name in self.known for name in settings):
            self.settings |= settings
        else:
            self.lose(key)

    def run(self, where: str) -> None:
        for key, value in self.values.items():
            try:
                self._translate(key, value)
            except (ValueError, TypeError, ArithmeticError) as error:
                need = f"must be {error}" if type(error) is ValueError else "cannot be used"
                raise UsageError(f"In {where}, {printable(key)} {need}; it is {quoted(value)}.") from None
        if self.algorithm == "a2c":
            whole_batch = as_int(self.values["n_envs"]) * as_int(self.values["n_steps"])
            self.carry("", loss="a2c", epochs=1, minibatch=whole_batch)
        if self.algorithm == "dqn":
            self.carry("", double=False, duelling=False)

    def _translate(self, key: str, value: Any) -> None:
        match key:
            case "learning_rate":
                rate, falls = without_schedule(value)
                self.carry(key, learning_rate=rate, schedule="linear" if falls else "constant")
            case "clip_range":
                clip, falls = without_schedule(value)
                self.carry(key, clip=clip)
                if falls and "clip" in self.known:
                    self.lose(key, f"clip stays at {clip:g}")
            case "ent_coef":
                self._entropy(key, value)
            case "target_entropy":
                if value != "auto":
                    self.lose(key, "ours is for each element of the action")
            case "normalize":
                observations, rewards = normalisation(value)
                self.carry(key, normalise_observations=observations)
                if "normalise_values" in self.known:
                    self.carry(key, normalise_values=rewards)
                elif rewards:
                    self.lose(key, "rewards are not normalised")
            case "normalize_advantage":
                self.carry(key, normalise_advantages="batch" if as_bool(value) else "none")
            case "policy" if value in _USUAL_POLICIES:
                if value == "CnnPolicy" and "net_arch" not in self.written:  # Actor and critic share the convolutions.
                    self.carry("", shared_trunk=True)
            case "env_wrapper":  # An ALE id brings the Atari wrappers here, all but the one that clips rewards.
                if "AtariWrapper" in str(value) and "clip_reward" not in str(value):
                    self.carry("", reward_clip=1)
                self.lose(key, advice(key, self.known))
            case "replay_buffer_class" if "HerReplayBuffer" in str(value):
                options = parse_expression(self.values.get("replay_buffer_kwargs"))
                goals = as_int(options.get("n_sampled_goal", 4)) if isinstance(options, dict) else 4
                self.carry(key, hindsight=goals / (goals + 1))
            case "net_arch":
                self._widths(key, value)
            case "activation_fn" if activation := activation_named(str(value)):
                self.carry(key, activation=activation)
            case "log_std_init" if as_bool(self.values.get("use_sde", False)):
                self.lose(key, "it belongs to gSDE")
            case "log_std_init":
                self.carry(key, initial_std=math.exp(as_float(value)))
            case "use_sde" | "optimize_memory_usage" if not as_bool(value):
                pass
            case "ortho_init" if as_bool(value):
                pass
            case "train_freq" if self._steps_between_updates() and "updates_per_step" in self.known:
                self.carry(key, horizon=self._steps_between_updates())
            case "gradient_steps":
                self.carry(key, updates_per_step=self._updates_per_step())
            case "tau":
                self.carry(key, target_decay=1 - as_float(value) / self._updates_between_copies())
            case "target_update_interval":
                if as_float(value) != 1:
                    self.lose(key, "the target network is a moving average with about that lag")
            case "policy" | "activation_fn" | "train_freq":
                self.lose(key)
            case _ if name := our_name(key, self.known) or (key if key in self.known else None):
                self.settings[name] = value
            case _:
                self.lose(key, advice(key, self.known))

    def _entropy(self, key: str, value: Any) -> None:
        if "initial_temperature" not in self.known:
            self.carry(key, entropy=value)
        elif isinstance(value, str) and value.startswith("auto"):
            self.carry(key, initial_temperature=value.partition("_")[2] or 1)
        else:
            self.carry(key, initial_temperature=max(as_float(value), 1e-6))
            self.lose(key, "the temperature starts there, and is then learned")

    def _widths(self, key: str, value: Any) -> None:
        """A list, a dict with the actor's and the critic's, or shared layers followed by such a dict."""
        items = value if isinstance(value, list) else [value]
        shared = [item for item in items if not isinstance(item, dict)]
        own: dict[str, Any] = next((item for item in items if isinstance(item, dict)), {})
        actor = shared + own.get("pi", [])
        critic = shared + own.get("vf", []) + own.get("qf", [])
        if not actor or not all(type(width) is int for width in actor + critic):
            self.lose(key)
            return
        self.carry(key, hidden=actor)
        if critic and critic != actor:
            self.carry(key, critic_hidden=critic)
        if shared and own:
            self.lose(key, "the actor and the critic each get their own copy of shared layers")

    def _steps_between_updates(self) -> int | None:
        """Of each environment; None if updates come between episodes."""
        frequency = self.values.get("train_freq", 1)
        count, unit = frequency if isinstance(frequency, list) else (frequency, "step")
        return as_int(count) if unit == "step" and as_int(count) > 0 else None

    def _updates_per_step(self) -> float:
        steps, updates = self._steps_between_updates(), as_int(self.values.get("gradient_steps", 1))
        return updates / (steps * as_int(self.values["n_envs"])) if steps and updates > 0 else 1.0

    def _updates_between_copies(self) -> float:
        """To the target network."""
        updates = as_float(self.values.get("target_update_interval", 1))
        if self.algorithm == "dqn":  # It counts environment steps, where SAC counts gradient steps.
            steps_of_a_cycle = (self._steps_between_updates() or 1) * as_int(self.values["n_envs"])
            updates = max(updates, steps_of_a_cycle) * self._updates_per_step()
        return max(1, updates)


def _entries(table: dict[str, Any]) -> dict[str, dict[str, Any]]:
    tables = {name: value for name, value in table.items() if isinstance(value, dict)}
    return {name: value for name, value in tables.items() if _ENTRY.fullmatch(name) or value.keys() & _TELLTALES}


def _entry_for(env: Any, names: Collection[str], path: Path) -> str:
    """The environment's own, that of its newest other version, Atari's, or the default."""
    env = getattr(getattr(env, "spec", None), "id", env)
    if not isinstance(env, str):
        choices = list(names) if len(names) == 1 else ["default"]
    else:
        env = env.rpartition(":")[2]
        stem = re.sub(r"-v\d+$", "", env)
        versions = sorted((name for name in names if name.rpartition("-v")[0] == stem), reverse=True)
        choices = [env, *versions, *(["atari"] if _ATARI.fullmatch(env) else []), "default"]
    for name in choices:
        if name in names:
            return name
    hint = suggestion(env, names) if isinstance(env, str) else ""
    raise UsageError(f"{path} has no entry for {quoted(env)}, and none named default.{hint}")


def _algorithm(known: Collection[str], path: Path, entry: dict[str, Any]) -> str:
    """Whose defaults the file leaves unsaid."""
    if "buffer_size" in known:
        return "dqn" if "final_epsilon" in known else "sac"
    return "a2c" if path.stem.lower().startswith("a2c") or "use_rms_prop" in entry else "ppo"


def _without_extras(settings: type[Settings], algorithm: str) -> dict[str, Any]:
    """A value for every setting that shapes learning, so that no preset or default adds to the published algorithm.

    An agent's fallbacks are such values: each turns off what its setting added, and they never change.
    """
    spec = agent_spec("ppo" if algorithm == "a2c" else algorithm)
    plain = fallbacks(spec)
    if not issubclass(settings, spec.settings):  # Another agent is not that algorithm, and only loses the help.
        return {name: plain[name] for name in _HELP if name in plain and name in declared(settings)}
    own = declared(settings).keys() - declared(Settings).keys() - _NOT_THE_ALGORITHM
    return {name: value for name, value in plain.items() if name in own or name in _SHAPING_THE_TASK}


def read_hyperparameters(path: Path, settings: type[Settings], env: Any) -> dict[str, Any] | None:
    """The settings in a file, if it is RL Zoo's. The user is told what was not carried over."""
    if path.suffix.lower() not in (".yml", ".yaml"):
        return None
    table = read_table(path)
    entries = _entries(table)
    if not entries and not table.keys() & _TELLTALES:
        return None

    name = _entry_for(env, entries, path) if entries else None
    entry = entries[name] if name else table
    where = f"the entry {printable(name)} of {path}" if name else str(path)
    known = declared(settings)
    translation = _Translation(entry, known, _algorithm(known, path, entry))
    translation.run(where)
    try:
        translated = settings.read(_without_extras(settings, translation.algorithm) | translation.settings)
    except UsageError as error:
        raise UsageError(f"In {where}: {error}") from None
    lost = f"Not carried over: {'; '.join(translation.lost)}." if translation.lost else "All of it was carried over."
    defaults = f"Stable-Baselines3's {translation.algorithm.upper()} defaults"
    tell(f"Read {where} as RL Zoo's, with {defaults} for what it leaves out. {printable(lost)}")
    return translated
