"""Typed, range-checked settings, and those that every agent has."""

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

from zoo.base.parsing import as_bool, as_float, as_int, as_items, as_text, unique
from zoo.errors import UsageError, quoted, suggestion

MAX_ENVS = 65_536
MAX_LIST_ITEMS = 32
_READERS: dict[Any, Callable[[object], Any]] = {
    bool: as_bool,
    int: as_int,
    float: as_float,
    str: as_text,
    tuple[int, ...]: lambda value: tuple(as_int(item) for item in as_items(value)),
    tuple[str, ...]: lambda value: tuple(as_text(item) for item in as_items(value)),
}


def setting(default: Any, help: str, low: float = 0, high: float = 10**12, *, choices: tuple[str, ...] = ()) -> Any:
    """Declare a field of a Settings class. Numbers, alone or in a list, must lie in [low, high]."""
    return dataclasses.field(default=default, metadata={"help": help, "low": low, "high": high, "choices": choices})


def _checked(field: dataclasses.Field[Any], given: object) -> Any:
    low, high, choices = (field.metadata[key] for key in ("low", "high", "choices"))
    try:
        value = _READERS[field.type](given)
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


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What the core needs to know of any agent's run. Agents subclass it, as frozen keyword-only dataclasses."""

    steps: int = setting(500_000, "Environment steps to train for.", 1)
    num_envs: int = setting(32, "Environments stepped together, in each process.", 1, MAX_ENVS)
    workers: int = setting(0, "Processes or threads that step environments; 0 chooses. No effect on results.", 0, 256)
    threads: int = setting(0, "Torch threads; 0 takes one for small networks and every core for large ones.", 0, 256)
    evaluations: int = setting(
        8, "Evaluations spread over the run to choose the best policy; 0 keeps the last.", 0, 1e4
    )
    eval_episodes: int = setting(30, "Episodes in each of those evaluations.", 1, 10_000)
    score_episodes: int = setting(100, "Episodes in the final score; 0 skips it.", 0, 100_000)
    keep_every: int = setting(0, "Also keep a model under checkpoints/ every this many steps; 0 keeps none.")
    log_info: tuple[str, ...] = setting((), "Numbers in an episode's last `info` to log, such as is_success.")
    episode_limit: int = setting(10_000, "Time limit for an environment that has none of its own.", 1)
    frame_stack: int = setting(1, "Latest observations shown together.", 1, 64)
    action_repeat: int = setting(1, "Environment steps for each action; all of them count.", 1, 1000)
    pixels: bool = setting(False, "Observe pictures of the environment instead of its state.")
    pixel_size: int = setting(48, "The side of those pictures.", 8, 512)
    distractor: str = setting(
        "none", "What replaces their background.", choices=("none", "color", "noise", "images", "video")
    )
    masks: bool = setting(True, "Obey the environment's action masks, where it gives any.")
    self_play: bool = setting(False, "Train a two-player game against past selves; turn-based games always are.")
    promote_at: float = setting(0.3, "Self-play: mean result at which the weights become an opponent.", -1e9, 1e9)
    promote_games: int = setting(500, "Self-play: games over which that mean is taken.", 1, 1e6)
    opponents: int = setting(4, "Self-play: opponents in play at once; the first is always random.", 2, 64)

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            object.__setattr__(self, field.name, _checked(field, getattr(self, field.name)))
        if self.distractor != "none" and not self.pixels:
            raise UsageError("distractor replaces the background of pictures, so it needs --pixels.")
        self.check()

    def check(self) -> None:
        """Raise UsageError for values that are each in range but make no sense together."""

    @property
    def environments(self) -> int:
        """How many environments to step together."""
        return self.num_envs

    @property
    def cycle_steps(self) -> int:
        """Steps that a cycle holds in memory, as far as they can be known beforehand."""
        return self.environments * vars(self).get("horizon", 1)

    @property
    def needs_seeded_episodes(self) -> bool:
        """Whether training plays episodes on seeds of its choosing, which EnvPool cannot do."""
        return False

    @classmethod
    def read(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        """Some settings, each under its proper name, of its proper type and within its range."""
        fields = {field.name: field for field in dataclasses.fields(cls)}
        values = unique(given.items(), "the settings")
        for key in values:
            if key not in fields:
                hint = suggestion(key, fields)
                raise UsageError(f"There is no setting {quoted(key)}.{hint} `zoo settings AGENT` lists them.")
        return {key: _checked(fields[key], value) for key, value in values.items()}

    @classmethod
    def layered(cls, *layers: Mapping[str, Any]) -> Self:
        """The defaults, overridden by each layer in turn."""
        return cls(**{key: value for layer in layers for key, value in cls.read(layer).items()})

    def to_json(self) -> dict[str, Any]:
        return {key: list(value) if isinstance(value, tuple) else value for key, value in vars(self).items()}


def typed(value: Any) -> str:
    """A setting's value as one would type it after `--set KEY=`."""
    if isinstance(value, list | tuple):
        return ",".join(map(typed, value))
    return str(value).lower() if isinstance(value, bool) else str(value)
