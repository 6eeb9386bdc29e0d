"""What `make` and `load` hand to a new model."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from zoo.base.seeding import SCORE_SEED
from zoo.envs.spec import EnvironmentSpec
from zoo.envs.task import Task
from zoo.models.variant import Variant
from zoo.spaces.spaces import Spaces


class Validation(NamedTuple):
    """The task on which a run chooses its best weights, if that is not the one that it trains on."""

    description: dict[str, Any]
    task: Callable[[], Task]


@dataclass
class Setup:
    """What a model is made from."""

    name: str
    settings: Any
    spaces: Spaces
    environment: dict[str, Any]
    """The environment as config.json describes it."""
    task: Callable[[], Task]
    """Called only when an environment is needed: a loaded model can act without one."""
    seed: int = 0
    device: str = "auto"
    backend: str = "auto"
    parts: Mapping[str, Any] = field(default_factory=dict)
    """The user's own code, such as an encoder."""
    env_spec: EnvironmentSpec | None = None
    reward_unit: float | None = None
    source: Mapping[str, Any] = field(default_factory=dict)
    """Whose weights it has or began from, if they were imported."""
    wrapper_classes: tuple[str, ...] = ()
    """The wrappers that changed its observations or actions in training, so that their absence is noticed."""
    samples: bool = False
    score_seed: int = SCORE_SEED
    variant: Variant | None = None
    """None for an installed agent."""
    validation: Validation | None = None
