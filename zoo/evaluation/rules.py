"""A function from an observation to an action, in the place of a model."""

import inspect
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn, Self

import numpy as np
import torch

from zoo.base.parsing import names_a_rule
from zoo.collect.demonstrations import action_rows
from zoo.envs import trust
from zoo.envs.backends.batch import EnvBatch
from zoo.envs.backends.local import LocalBatch
from zoo.envs.infer_spec import infer_spec_without_steps
from zoo.envs.sources.modules import import_named
from zoo.envs.spec import EnvironmentSpec
from zoo.envs.task import SHAPING_SETTINGS, Task
from zoo.envs.wrappers.multiagent import Mover, TwoPlayerGame
from zoo.errors import UsageError, ZooError, first_line, quoted, suggestion
from zoo.models.model import Model, Setup
from zoo.policy import FIRST, Actor, Decision, Policy, Tensors
from zoo.settings import Settings
from zoo.spaces.actions import ActionDecoder
from zoo.spaces.arrays import copied
from zoo.spaces.spaces import Spaces


def is_rule(given: Any) -> bool:
    """A function, or an object or a class whose instances can be called. An agent's class is none."""
    if isinstance(given, type):
        return "__call__" in dir(given) and not issubclass(given, Model)
    return callable(given) and not isinstance(given, Model)


def _found(text: str) -> Callable[..., Any]:
    source, _, name = text.rpartition(":")
    members = vars(pkgutil.resolve_name(import_named(source)))
    if not callable(members.get(name)):
        hint = suggestion(name, [key for key, member in members.items() if callable(member)])
        raise UsageError(f"{source} has no function {quoted(name)}.{hint}")
    return members[name]


def _parameters(function: Any) -> Mapping[str, inspect.Parameter] | None:
    try:
        return inspect.signature(function).parameters
    except (TypeError, ValueError):  # It is written in C.
        return None


class Controller:
    """One episode's use of a rule. A class, or a function that needs no argument, makes a new rule for each."""

    def __init__(self, rule: Callable[..., Any], name: str) -> None:
        self.name = name
        parameters = _parameters(rule)
        needs_nothing = parameters is not None and all(
            one.default is not one.empty and key not in ("observation", "obs") for key, one in parameters.items()
        )
        self.function = self._blamed(rule) if isinstance(rule, type) or needs_nothing else rule
        if not callable(self.function):
            raise UsageError(f"The rule {name} must take an observation, or else make a function that does.")
        if hasattr(self.function, "reset"):
            self._blamed(self.function.reset)
        self.reads_info = "info" in (_parameters(self.function) or ())

    def _blamed(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            raise ZooError(f"The rule {self.name} failed ({first_line(error)}).") from error

    def __call__(self, observation: Any, info: Mapping[str, Any]) -> Any:
        return self._blamed(self.function, observation, **({"info": info} if self.reads_info else {}))


class RulePolicy(Policy):
    """It reads observations as the environment gave them, and one episode at a time, since a rule may remember."""

    is_exportable = False
    plays_side_by_side = False

    def __init__(self, spaces: Spaces, settings: Settings, rule: Callable[..., Any], name: str) -> None:
        super().__init__(spaces)
        self.start = lambda: Controller(rule, name)
        self.name = name

    def initial_memory(self, rows: int) -> Tensors:
        """Only so that it is told where episodes start."""
        return {"nothing": torch.zeros(rows, 0)}

    def forward(self, inputs: Tensors, memory: Tensors, deterministic: bool = True) -> Decision:
        raise UsageError("A rule reads raw observations, so it cannot act on a batch of tensors.")

    def actor_for(self, batch: EnvBatch) -> Actor:
        if not isinstance(batch, LocalBatch):
            raise UsageError("A rule needs a single environment, not a vector of them.")
        raw = batch.buffers.raw = {} if batch.buffers.raw is None else batch.buffers.raw
        controllers: dict[int, Controller] = {}
        decoder = ActionDecoder(self.spaces)
        game = getattr(batch.first_env(), "unwrapped", None)

        def act(inputs: Tensors, memory: Tensors) -> Decision:
            if inputs[FIRST].any():
                controllers.update({row: self.start() for row in range(len(inputs[FIRST]))})
            rows = np.zeros((len(inputs[FIRST]), decoder.width), np.float32)
            with torch.inference_mode(False):
                for row, (observation, info) in raw.items():
                    seen = game.seen if isinstance(game, TwoPlayerGame) else observation
                    rows[row] = self._row(controllers[row](copied(seen), info), decoder)
            return Decision(torch.from_numpy(rows), memory, {})

        return act

    def mover(self) -> Mover:
        """The rule as the opponent in one game."""
        controller, decoder = self.start(), ActionDecoder(self.spaces)

        def move(observation: Any, info: Mapping[str, Any]) -> Any:
            row = self._row(action := controller(copied(observation), info), decoder)
            if self.spaces.masked and row.size == 1 and not info["action_mask"][int(row[0])]:
                raise UsageError(f"The rule {self.name} gave {quoted(action)}, which is not a legal move.")
            return decoder.each(row[None])[0]

        return move

    def _row(self, action: Any, decoder: ActionDecoder) -> np.ndarray:
        try:
            return action_rows([action], self.spaces, decoder)[0][0]
        except (ZooError, LookupError, TypeError, ValueError) as error:
            raise UsageError(f"The rule {self.name} gave {quoted(action)}. {first_line(error)}") from None


class Rule(Model[Settings, RulePolicy]):
    """It plays and is scored like a model, but has nothing to save."""

    policy_class = RulePolicy
    policy_parts = ("rule", "name")

    @classmethod
    def on(cls, rule: Callable[..., Any] | str | Path, task: Task, settings: Settings | None = None) -> Self:
        function = _found(str(rule)) if names_a_rule(rule) else rule
        name = getattr(function, "__name__", type(function).__name__)
        settings = replace(settings or Settings(), workers=1, accelerate=False)
        env_spec = infer_spec_without_steps(task.under(settings), settings)
        parts = {"rule": function, "name": name}
        return cls(
            Setup(name, settings, env_spec.spaces, trust.describe(task), lambda: task, device="cpu", parts=parts)
        )

    @classmethod
    def beside(cls, rule: Callable[..., Any] | str | Path, model: Model[Any, Any], **changes: Any) -> Self:
        """In a model's task, seeing what the model does and with its limits."""
        shaping = {name: getattr(model.settings, name) for name in (*SHAPING_SETTINGS, "episode_limit")}
        return cls.on(rule, replace(model.setup.task(), limits=model.task.limits), Settings(**shaping | changes))

    def _first_look(self) -> EnvironmentSpec:
        return infer_spec_without_steps(self.task, self.settings)

    @cached_property
    def _controller(self) -> Controller:
        return self.policy.start()

    def reset(self, rows: Any = None) -> None:
        vars(self).pop("_controller", None)

    def act(self, observation: Any, reward: Any = None, mask: Any = None, *, deterministic: bool | None = None) -> Any:
        return self._controller(observation, {} if mask is None else {"action_mask": mask})

    def describe(self) -> NoReturn:
        raise UsageError("A rule is code, and a model holds none. To get a model of it, clone it with --demos.")
