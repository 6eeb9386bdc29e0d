"""Typed, range-checked settings, and those that every agent has."""

import dataclasses
import inspect
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, NamedTuple, Self, TypeVar, dataclass_transform, get_type_hints

from zoo.base.parsing import as_bool, as_float, as_int, as_items, as_text, unique
from zoo.base.sb3_names import advice
from zoo.base.seeding import MOST_SCORE_EPISODES
from zoo.errors import UsageError, quoted, suggestion

T = TypeVar("T")

OPTIMISER_NAMES = ("adam", "soap")
OPTIMISER_HELP = "A step of SOAP costs more than Adam's and may teach more. It suits two or three times the rate."
NUM_ENVS_HELP = "Environments stepped together, in each process. For your own environment, 1 means `one_copy`."
AUTO = "auto"
_TOPIC = "_settings_topic"
MAX_ENVS = 65_536
MAX_LIST_ITEMS = 32
_READERS: dict[Any, Callable[[object], Any]] = {
    bool: as_bool,
    int: as_int,
    float: as_float,
    float | Literal["auto"]: lambda value: AUTO if str(value).strip().lower() == AUTO else as_float(value),
    str: as_text,
    tuple[int, ...]: lambda value: tuple(as_int(item) for item in as_items(value)),
    tuple[str, ...]: lambda value: tuple(as_text(item) for item in as_items(value)),
}


def setting(
    default: Any,
    help: str,
    low: float = 0,
    high: float = 10**12,
    *,
    choices: tuple[str, ...] = (),
    for_imports: bool = False,
) -> Any:
    """Declare a field of a Settings class. Numbers, alone or in a list, must lie in [low, high].

    One that is `for_imports` is set by the imported model that training starts from, and is not listed.
    """
    metadata = {"help": help, "low": low, "high": high, "choices": choices, "for_imports": for_imports}
    return dataclasses.field(default=default, metadata=metadata)


@dataclass_transform(frozen_default=True, kw_only_default=True)
def topic(name: str) -> Callable[[type[T]], type[T]]:
    """Declare a group of settings. An agent's settings class inherits from each of its groups."""

    def declare(group: type[T]) -> type[T]:
        setattr(group, _TOPIC, name)
        return dataclass(frozen=True, kw_only=True)(group)

    return declare


class Declared(NamedTuple):
    """All that is known of one setting."""

    name: str
    topic: str
    read: Callable[[object], Any]
    default: Any
    help: str = ""
    low: float = -math.inf
    high: float = math.inf
    choices: tuple[str, ...] = ()
    for_imports: bool = False


def _topic_of(settings: type, name: str) -> str:
    """The group that first declared a setting. A subclass that changes its default does not move it."""
    owner = next(base for base in reversed(settings.__mro__) if name in inspect.get_annotations(base))
    return vars(owner).get(_TOPIC, "agent")


def declared(settings: type) -> dict[str, Declared]:
    """The settings of a class, by name."""
    return _declared(settings)


@cache
def _declared(settings: type) -> dict[str, Declared]:
    types = get_type_hints(settings)  # Under `from __future__ import annotations`, a field's own type is text.
    found = {}
    for field in dataclasses.fields(settings):
        if types[field.name] not in _READERS:
            raise UsageError(
                f"{settings.__name__}.{field.name} must be a bool, int, float, str, tuple[int, ...] or tuple[str, ...]."
            )
        limits = {key: value for key, value in field.metadata.items() if key in Declared._fields}
        read = _READERS[types[field.name]]
        found[field.name] = Declared(field.name, _topic_of(settings, field.name), read, field.default, **limits)
    return found


def plain_name(key: str) -> str:
    """Of a setting as a user wrote it, perhaps with its topic."""
    return key.rpartition(".")[2].replace("-", "_")


def _find(key: str, known: Mapping[str, Declared]) -> Declared:
    """A setting by its name, or by `topic.name`."""
    section, _, name = key.rpartition(".")
    if name not in known:
        theirs = advice(name, known)
        if name == "limits":
            raise UsageError("This agent cannot hold limits. Use ppo, epo or auto.")
        hint = f" That is Stable-Baselines3's name: {theirs}." if theirs else suggestion(name, known)
        raise UsageError(f"There is no setting {quoted(name)}.{hint} `zoo settings AGENT` lists them.")
    if section and section != known[name].topic:
        raise UsageError(f"{name} is nested under {quoted(section)}. Put it under {known[name].topic}, or on its own.")
    return known[name]


def _by_name(given: Mapping[str, Any], known: Mapping[str, Declared]) -> dict[str, Any]:
    values = unique(given.items(), "the settings")
    return unique(((_find(key, known).name, value) for key, value in values.items()), "the settings")


def _checked(field: Declared, given: object) -> Any:
    low, high, choices = field.low, field.high, field.choices
    try:
        value = field.read(given)
        items = value if isinstance(value, tuple) else (value,)
        if len(items) > MAX_LIST_ITEMS:
            raise ValueError(f"at most {MAX_LIST_ITEMS} items")
        if any(type(item) in (int, float) and not low <= item <= high for item in items):
            raise ValueError(f"between {low:g} and {high:g}")
        if choices:
            value = value.lower().replace("-", "_")
            if value not in choices:
                raise ValueError(f"one of {', '.join(choices)}")
    except ValueError as error:
        raise UsageError(f"The setting {field.name} must be {error}, not {quoted(given)}.") from None
    return value


@topic("run")
class RunSettings:
    """How long a run is, what it runs on, and what it keeps."""

    steps: int = setting(500_000, "Environment steps to train for.", 1)
    num_envs: int = setting(32, NUM_ENVS_HELP, 1, MAX_ENVS)
    workers: int = setting(0, "Processes or threads that step environments; 0 chooses. No effect on results.", 0, 256)
    threads: int = setting(0, "Torch threads; 0 takes from one to every core, by the size of the network.", 0, 256)
    accelerate: bool = setting(True, "Run gradient steps and acting in ONNX Runtime. Turn it off to debug them.")
    keep_every: int = setting(0, "Also keep a model under checkpoints/ every this many steps; 0 keeps none.")
    log_info: tuple[str, ...] = setting((), "Numbers in an episode's last `info` to log, such as is_success.")


@topic("evaluation")
class EvaluationSettings:
    """How the best weights are chosen and scored."""

    evaluations: int = setting(
        8, "Evaluations spread over the run to choose the best policy; 0 keeps the last.", 0, 1e4
    )
    eval_episodes: int = setting(30, "Episodes in each of those evaluations.", 1, 10_000)
    final_margin: float = setting(
        0.0, "Keep the final weights unless an earlier evaluation beat theirs by this many standard errors.", 0, 100
    )
    score_episodes: int = setting(100, "Episodes in the final score; 0 skips it.", 0, MOST_SCORE_EPISODES)


@topic("environment")
class EnvironmentSettings:
    """How the environment is wrapped."""

    episode_limit: int = setting(
        0, "Time limit for an environment that has none of its own; 0 cuts only one that proves endless."
    )
    training_limit: int = setting(0, "Cut training episodes off after this many steps; 0 never does.")
    frame_stack: int = setting(1, "Latest observations shown together.", 1, 64)
    action_repeat: int = setting(1, "Environment steps for each action; all of them count.", 1, 1000)
    one_copy: bool = setting(
        False, "The simulator exists only once. Its preset has a longer `horizon` and fewer evaluations."
    )
    max_rows: int = setting(0, "Rows that a Sequence or Graph has room for; 0 goes by random play.", 0, 4096)
    masks: bool = setting(True, "Obey the environment's action masks, where it gives any.")


@topic("pixels")
class PixelSettings:
    """Learning from pictures of the environment."""

    pixels: bool = setting(False, "Observe pictures instead of the state. That is another task, with its own preset.")
    pixel_size: int = setting(48, "The side of those pictures.", 8, 512)
    distractor: str = setting(
        "none", "What replaces their background.", choices=("none", "color", "noise", "images", "video", "saturated")
    )


@topic("self_play")
class SelfPlaySettings:
    """Two-player games."""

    self_play: bool = setting(
        False, "Train against past selves. Preset for zero-sum games; always so in turn-based ones."
    )
    promote_at: float = setting(0.3, "Self-play: mean result at which the weights become an opponent.", -1e9, 1e9)
    promote_games: int = setting(500, "Self-play: games over which that mean is taken.", 1, 1e6)
    opponents: int = setting(4, "Self-play: opponents in play at once; the first is always random.", 2, 64)


@topic("network")
class EncodingSettings:
    """How observations reach the networks, for agents that can also train an imported model further."""

    encoding: str = setting(
        "own", "Read observations our way, or with an imported model's fixed statistics.",
        choices=("own", "imported"), for_imports=True,
    )  # fmt: skip
    structure: str = setting(
        "auto", "Read tables as sets of rows, grids as boards, each as it seems to be, or neither.",
        choices=("auto", "rows", "board", "none"),
    )  # fmt: skip
    row_actions: str = setting(
        "auto", "Whether the actions that pick a row are the first ones, the last ones, or none; auto finds out.",
        choices=("auto", "first", "last", "none"),
    )  # fmt: skip
    shrink_pictures: bool = setting(False, "Average large pictures down to under 64 pixels, for a far smaller network.")
    centre_pictures: bool = setting(False, "Subtract the average picture, so that what moves stands out.")


@topic("network")
class PictureEncodingSettings(EncodingSettings):
    """For those of them that take pictures."""

    picture_features: int = setting(
        0, "With encoding=imported: features from each picture; 0 flattens it.", 0, 16_384, for_imports=True
    )


@dataclass(frozen=True, kw_only=True)
class Settings(SelfPlaySettings, PixelSettings, EnvironmentSettings, EvaluationSettings, RunSettings):
    """What the core needs to know of any agent's run. Agents subclass it, as frozen keyword-only dataclasses."""

    def __post_init__(self) -> None:
        for field in declared(type(self)).values():
            object.__setattr__(self, field.name, _checked(field, getattr(self, field.name)))
        if self.distractor != "none" and not self.pixels:
            raise UsageError("distractor replaces the background of pictures, so it needs --pixels.")
        self.cost_limits  # noqa: B018  Reading them refuses a malformed one.
        self.check()

    def check(self) -> None:
        """Raise UsageError for values that are each in range but make no sense together."""

    @property
    def environments(self) -> int:
        """How many environments to step together."""
        return 1 if self.one_copy else self.num_envs

    @property
    def jobs(self) -> int:
        """How many behaviours need episodes of their own. With fewer environments than that, they take turns."""
        return 1

    @property
    def cycle_steps(self) -> int:
        """Steps that a cycle holds in memory, as far as they can be known beforehand."""
        return self.environments * vars(self).get("horizon", 1)

    @property
    def gamma_range(self) -> tuple[float, float]:
        """The lowest and the highest discount."""
        gamma = vars(self).get("gamma", 1.0)
        return gamma, gamma

    @property
    def cost_limits(self) -> dict[str, float]:
        """For numbers in `info`, the most that an episode's sum of each may be on average."""
        return read_limits(vars(self).get("limits", ()))

    @property
    def has_outputs_for_rows(self) -> bool:
        """Whether the policy can give each row of a set its own part of a continuous action."""
        return False

    @property
    def needs_seeded_episodes(self) -> bool:
        """Whether training plays episodes on seeds of its choosing, which EnvPool cannot do."""
        return False

    @classmethod
    def read(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        """Some settings as a user wrote them, each now under its proper name and of its proper type."""
        known = declared(cls)
        return {name: _checked(known[name], value) for name, value in _by_name(given, known).items()}

    @classmethod
    def layered(cls, *layers: Mapping[str, Any]) -> Self:
        """The defaults, overridden by each layer in turn."""
        return cls(**{name: value for layer in layers for name, value in _by_name(layer, declared(cls)).items()})

    def to_json(self) -> dict[str, Any]:
        return {key: list(value) if isinstance(value, tuple) else value for key, value in vars(self).items()}


def read_limits(given: Mapping[str, float] | Iterable[str]) -> dict[str, float]:
    limits = {}
    for text in as_items(dict(given) if isinstance(given, Mapping) else given):
        name, _, value = str(text).rpartition("=")
        try:
            if not name.strip() or name.endswith(("<", ">")) or name.strip() in limits:
                raise ValueError("no new name")
            limits[name.strip()] = as_float(value)
        except ValueError:
            raise UsageError(
                f"A limit is KEY=NUMBER, as in overtime=20, and each key has one. This is {quoted(text)}."
            ) from None
    return limits


def differences(first: Settings, second: Settings) -> list[str]:
    return [name for name, value in vars(first).items() if value != getattr(second, name)]


def typed(value: Any) -> str:
    """A setting's value as one would type it after `--set KEY=`."""
    if isinstance(value, list | tuple):
        return ",".join(map(typed, value))
    return str(value).lower() if isinstance(value, bool) else str(value)
