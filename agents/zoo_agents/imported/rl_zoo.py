"""What RL Zoo's files beside a model say: the environment, its wrappers, and whether it was normalised."""

import ast
import re
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from zoo.base.documents import Code, parse_table
from zoo.base.parsing import as_bool, as_float, as_int
from zoo.base.untrusted import as_damage, read_text
from zoo.errors import quoted
from zoo_agents.imported.sources import Files

MAX_EXPRESSION = 10_000
_OUR_WRAPPERS = {
    "TimeFeatureWrapper": ("TimeFeature", "max_steps", "test_mode"),
    "AtariWrapper": ("AtariScreen", "noop_max", "frame_skip", "screen_size", "terminal_on_life_loss"),
    "HistoryWrapper": ("History", "horizon"),
    "HistoryWrapperObsDict": ("History", "horizon"),
    "FrameSkip": ("SkipFrames", "skip"),
    "ActionSmoothingWrapper": ("SmoothActions", "smoothing_coef"),
    "ResizeObservation": ("Resize", "shape"),
    "YAMLCompatResizeObservation": ("Resize", "shape"),
    "GrayScaleObservation": ("Grey", "keep_dim"),
    "GrayscaleObservation": ("Grey", "keep_dim"),
    "FlattenObservation": ("Flatten",),
    "TimeLimit": ("LimitTime", "max_episode_steps"),
}
"""Ours, and the arguments that it takes."""
_ONLY_FOR_TRAINING = {
    "ActionNoiseWrapper", "DelayedRewardWrapper", "DoneOnSuccessWrapper", "TruncatedOnSuccessWrapper", "ClipRewardEnv",
    "Monitor", "VecMonitor", "VecCheckNan", "clip_reward", "action_repeat_probability",
}  # fmt: skip
_THEIR_PACKAGES = re.compile(r"(utils|rl_zoo3?|sb3_contrib|stable_baselines3|gym|gymnasium)\.[\w.]+")


class Wrapping(NamedTuple):
    """A wrapper of `zoo.envs.wrappers.sb3`."""

    name: str
    arguments: Mapping[str, Any] = {}

    def __str__(self) -> str:
        arguments = ", ".join(f"{key}={value!r}" for key, value in self.arguments.items())
        return f"zoo.envs.wrappers.sb3:{self.name}" + (f"({arguments})" if arguments else "")


class Recorded(NamedTuple):
    env: str | None
    env_args: dict[str, Any]
    wrappers: list[Wrapping]
    left_out: list[str]
    """Wrappers and arguments that only shaped training."""
    unknown: list[str]
    """Wrappers that we have no match for."""
    frame_stack: int
    normalised: bool | None
    """Of observations; None without a config.yml."""
    scaled_rewards: bool | None
    learning_rate: Any


def read_table(path: Path) -> dict[str, Any]:
    with as_damage(path, "YAML"):
        return parse_table(read_text(path))


def _value_of(node: ast.expr) -> Any:
    match node:
        case ast.Constant(value):
            return value
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as number)):
            return -number
        case ast.List(items) | ast.Tuple(items):
            return [_value_of(item) for item in items]
        case ast.Dict(keys, values) if all(isinstance(key, ast.Constant) for key in keys):
            return {str(_value_of(key)): _value_of(value) for key, value in zip(keys, values, strict=True) if key}
        case ast.Call(ast.Name("dict"), [], keywords) if all(keyword.arg for keyword in keywords):
            return {keyword.arg: _value_of(keyword.value) for keyword in keywords}
    return Code(ast.unparse(node))


def parse_expression(value: Any) -> Any:
    """Text such as `dict(net_arch=[64, 64], activation_fn=nn.ReLU)` as data. Any other value stays as it is."""
    if not isinstance(value, str):
        return value
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(value.strip(), mode="eval") if len(value) <= MAX_EXPRESSION else None
        return _value_of(tree.body) if tree else Code(value[:80])
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return Code(value)


def normalisation(value: Any) -> tuple[bool, bool]:
    """Whether RL Zoo's `normalize` covers observations, and rewards."""
    value = parse_expression(value)
    if isinstance(value, dict):
        return as_bool(value.get("norm_obs", True)), as_bool(value.get("norm_reward", True))
    is_on = value is not None and as_bool(value if isinstance(value, int) else str(value))
    return is_on, is_on


def without_schedule(value: Any) -> tuple[float, bool]:
    """The first value of `3e-4` or `lin_3e-4`, and whether it falls to 0."""
    falls = isinstance(value, str) and value.strip().startswith("lin_")
    return as_float(value.strip().removeprefix("lin_") if falls else value), falls


def _is_plain(value: Any) -> bool:
    items = value if isinstance(value, list) else [value]
    return all(isinstance(item, int | float) and abs(item) < 1e12 for item in items)


def _wrappers(listed: Any) -> tuple[list[Wrapping], list[str], list[str]]:
    wrappers, left_out, unknown = [], [], []
    for entry in listed if isinstance(listed, list) else [listed]:
        named: dict[str, Any] = entry if isinstance(entry, dict) else {entry: None}
        ((path, arguments),) = named.items()
        name = path.rpartition(".")[2] if _THEIR_PACKAGES.fullmatch(path) else None
        if name in _ONLY_FOR_TRAINING:
            left_out.append(name)
        elif name in _OUR_WRAPPERS:
            ours, *accepted = _OUR_WRAPPERS[name]
            kept = {key: value for key, value in (arguments or {}).items() if key not in _ONLY_FOR_TRAINING}
            if all(key in accepted and _is_plain(value) for key, value in kept.items()):
                wrappers.append(Wrapping(ours, kept))
            else:
                unknown.append(f"{path} with {quoted(kept)}")
        else:
            unknown.append(path)
    return wrappers, left_out, unknown


def read_recorded(folder: Path, files: Files) -> Recorded:
    arguments, config, env_args = (
        read_table(folder / name) if name else {}
        for name in (files.arguments, files.hyperparameters, files.env_arguments)
    )
    with as_damage(folder / (files.arguments or ""), "RL Zoo's arguments"):
        env = arguments.get("env")
        env_args = {**(arguments.get("env_kwargs") or {}), **env_args}
    with as_damage(folder / (files.hyperparameters or ""), "RL Zoo's hyperparameters"):
        env_args = {**(parse_expression(config.get("env_kwargs")) or {}), **env_args}
        env_args.pop("render_mode", None)
        wrappers, left_out, unknown = _wrappers(config.get("env_wrapper") or [])
        _, also_left_out, also_unknown = _wrappers(config.get("vec_env_wrapper") or [])
        # A config.yml of the user's own says nothing by leaving `normalize` out.
        is_rl_zoo = bool(config.keys() & {"normalize", "n_timesteps"})
        normalised, scaled_rewards = normalisation(config.get("normalize")) if is_rl_zoo else (None, None)
        return Recorded(
            env=env if isinstance(env, str) else None,
            env_args=env_args,
            wrappers=wrappers,
            left_out=left_out + also_left_out,
            unknown=unknown + also_unknown,
            frame_stack=as_int(config.get("frame_stack") or 1),
            normalised=normalised,
            scaled_rewards=scaled_rewards,
            learning_rate=config.get("learning_rate"),
        )
