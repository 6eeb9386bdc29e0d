"""The environment in which an imported model plays: today's id, with the wrappers that it was trained under."""

import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any, NamedTuple

from gymnasium.spaces import Box, MultiBinary, Space

from zoo.envs import trust
from zoo.envs.objects import is_made
from zoo.envs.privacy import AnyWords
from zoo.envs.task import Task
from zoo.envs.wrappers.named import Wrapper
from zoo.errors import UsageError, ZooError, printable, quoted, tell
from zoo.spaces.leaves import brief
from zoo.spaces.spaces import UNRECORDED_WIDEST_RANGE, WIDEST_RANGE, Spaces
from zoo_agents.imported import env_ids, fitting
from zoo_agents.imported.original import Original
from zoo_agents.imported.rl_zoo import Recorded, Wrapping
from zoo_agents.imported.statistics import Statistics

MOST_INFERRED_WRAPPERS = 2


class Request(NamedTuple):
    """What the user says of the environment. It goes before anything that a file says."""

    env: Any = None
    env_args: Mapping[str, Any] = {}
    wrappers: Sequence[Wrapper] | None = None
    imports: Collection[str] = ()


class Plan(NamedTuple):
    env: Any
    args: Mapping[str, Any]
    """From the model's files, and so not trusted."""
    wrappers: list[Wrapper]
    notes: list[str]


class Fitted(NamedTuple):
    task: Callable[[], Task]
    description: dict[str, Any]
    spaces: Spaces


class Misfit(UsageError):
    """The environment could be made, and the model cannot play it."""


class Fitter:
    def __init__(self, original: Original, statistics: Statistics, recorded: Recorded, request: Request) -> None:
        self.original = original
        self.statistics = statistics
        self.recorded = recorded
        self.request = request
        self.stack = max(recorded.frame_stack, fitting.stack_in_statistics(original.observation, statistics))

    def _describe(self, plan: Plan) -> dict[str, Any]:
        args = {**plan.args, **self.request.env_args}
        inert = {key: value for key, value in args.items() if trust.may_be_saved(key, value, AnyWords())}
        return {
            "env": plan.env,
            "env_args": inert,
            "withheld_env_args": [key for key in args if key not in inert],
            "wrappers": trust.describe_wrappers(plan.wrappers),
            "is_standard": isinstance(plan.env, str) and not (args or plan.wrappers),
            "imports": list(self.request.imports),
        }

    def _task(self, plan: Plan) -> Task:
        request = self.request
        if request.env is None:
            return trust.saved_task(self._describe(plan), request.env_args, plan.wrappers, request.imports)
        inert = {key: value for key, value in plan.args.items() if trust.is_inert(key, value)}
        return Task.of(plan.env, {**inert, **request.env_args}, plan.wrappers, request.imports)

    def _wrappers(self, own: list[Wrapping]) -> list[Wrapper]:
        """The user's wrappers stand in for RL Zoo's `env_wrapper`. The frame stack goes around either."""
        if self.recorded.unknown and self.request.wrappers is None:
            raise Misfit(
                f"This model was trained under the wrapper {quoted(self.recorded.unknown[0])}, which is not one of "
                "RL Zoo's usual ones. If you trust it, give every wrapper yourself with --wrapper MODULE:NAME."
            )
        wrappers: list[Wrapper] = [*map(str, own)] if self.request.wrappers is None else [*self.request.wrappers]
        if self.stack > 1 and not any("StackFrames" in str(wrapper) for wrapper in wrappers):
            wrappers.append(str(fitting.stacking(self.stack, self.original.observation, self.statistics)))
        return wrappers

    def _atari_plan(self, name: str, game: env_ids.Atari, args: Mapping[str, Any]) -> Plan:
        args = {**game.args, **args}
        skip = args.pop("frameskip", game.game_skip)
        skip = skip if type(skip) is int else game.game_skip
        shape = self.original.observation.shape or ()
        own = list(self.recorded.wrappers)
        notes = [f"{name} is played as {game.id}."] if name != game.id else []
        if len(shape) == 1:  # The console's memory, which is never preprocessed.
            return Plan(game.id, {**args, "obs_type": "ram", "frameskip": skip}, self._wrappers(own), notes)
        if not own and len(shape) == 3 and shape[1] == shape[2]:
            own = [Wrapping("AtariScreen", {"screen_size": shape[1]})]
            note = f"No file names its wrappers, so it gets AtariWrapper's, with {4 * skip} frames to a step."
            notes.append(note if skip == 1 else f"{note} If it was trained on a NoFrameskip-v4 id, give that as --env.")
        if own and own[0].name == "AtariScreen":
            own[0] = Wrapping("AtariScreen", {**own[0].arguments, "game_skip": skip})
        else:
            own.insert(0, Wrapping("RawAtari", {"skip": skip}))
        return Plan(game.id, args, self._wrappers(own), notes)

    def _plans_for_id(self, name: str) -> list[Plan]:
        recorded = self.recorded
        trained_on = recorded.env or name
        is_same_family = env_ids.stem_and_version(trained_on)[0] == env_ids.stem_and_version(name)[0]
        has_atari_wrapper = any(wrapper.name == "AtariScreen" for wrapper in recorded.wrappers)
        if game := env_ids.as_atari(name, has_atari_wrapper):
            # The game may be another, but frames must be skipped as they were in training.
            before = env_ids.as_atari(trained_on, has_atari_wrapper)
            return [self._atari_plan(name, before._replace(id=game.id) if before else game, recorded.env_args)]

        plans = []
        for env_id in env_ids.candidates(name):
            args = dict(recorded.env_args) if is_same_family else {}
            own = list(recorded.wrappers)
            notes = []
            if not env_id.endswith(name):
                notes.append(f"{name} is retired, so the model plays {env_id}. Its score may differ there.")
            size = self.original.observation.low.size if isinstance(self.original.observation, Box) else 0
            if kept := env_ids.numbers_before_contacts(trained_on, env_id, size // self.stack):
                own.insert(0, Wrapping("ZeroContactForces", {"kept": kept}))
                if env_id == "Ant-v5":  # The only one that charges for them.
                    args.setdefault("contact_cost_weight", 0.0)
                notes.append("Its contact forces are shown as zeros and cost nothing, as they did under mujoco-py.")
            plans.append(Plan(env_id, args, self._wrappers(own), notes))
        return plans

    def _plans(self) -> list[Plan]:
        env = self.recorded.env if self.request.env is None else self.request.env
        if isinstance(env, str):
            return self._plans_for_id(env.strip())
        if env is None:
            return [Plan(None, {}, self._wrappers(self.recorded.wrappers), [])]
        # What the user has made in Python may be wrapped already.
        as_given = Plan(env, {}, list(self.request.wrappers or ()), [])
        if self.recorded.unknown or self.request.wrappers is not None:
            return [as_given]
        wrapped = Plan(env, {}, self._wrappers(self.recorded.wrappers), [])
        return [as_given, wrapped] if is_made(env) else [wrapped, as_given]

    def _spaces(self, observation: Space[Any], action: Space[Any]) -> Spaces:
        is_masked = self.original.settings.get("masks", False)
        masks_bits = is_masked and isinstance(action, MultiBinary)
        # A network that gives actions in the environment's units would lose their precision in a wide range.
        widest_range = WIDEST_RANGE if self.original.acts_in_bounds else UNRECORDED_WIDEST_RANGE
        return Spaces(observation, action, masked=is_masked, masks_bits=masks_bits, widest_range=widest_range)

    def _try(self, plan: Plan, may_infer: bool) -> tuple[Plan, Task, Spaces]:
        saved = self.original
        for _ in range(1 + (MOST_INFERRED_WRAPPERS if may_infer else 0)):
            task = self._task(plan)
            # Gymnasium advises against every version but the newest.
            with warnings.catch_warnings(action="ignore"), closing(replace(task, one_copy=True).make()) as env:
                observation, action = env.observation_space, env.action_space
            if fitting.observations_fit(saved.observation, observation) and fitting.actions_fit(saved.action, action):
                return plan, task, self._spaces(observation, action)
            if not (wrapper := fitting.missing_wrapper(saved.observation, observation, self.statistics)):
                break
            note = f"Its observations show that it was trained under the wrapper {wrapper.name}, so that is applied."
            plan = plan._replace(wrappers=[*plan.wrappers, str(wrapper)], notes=[*plan.notes, note])
        raise Misfit(
            f"The model does not fit {task.name}: it maps {brief(saved.observation)} to {brief(saved.action)}, and the "
            f"environment has {brief(observation)} and {brief(action)}. Check --env, --env-arg and --wrapper."
        )

    def _unseen(self, plan: Plan) -> Fitted:
        """A model can act and be exported without its environment."""
        spaces = self._spaces(fitting.with_channels_last(self.original.observation), self.original.action)
        return Fitted(lambda: self._task(plan), self._describe(plan), spaces)

    def fit(self) -> Fitted:
        plans = self._plans()
        if plans[0].env is None:
            return self._unseen(plans[0])
        errors: list[ZooError] = []
        for plan in plans:
            try:
                plan, task, spaces = self._try(plan, may_infer=isinstance(plan.env, str) or plan is plans[-1])
            except ZooError as error:
                errors.append(error)
                continue
            _tell_all(plan.notes)
            return Fitted(lambda: task, trust.describe(task), spaces)  # noqa: B023
        misfits = [error for error in errors if isinstance(error, Misfit)]
        if misfits or self.request.env is not None:
            raise (misfits or errors)[0]
        _tell_all([*plans[0].notes, f"The model was not checked against its environment. {errors[0]}"])
        return self._unseen(plans[0])


def _tell_all(notes: list[str]) -> None:
    for note in notes:
        tell(printable(note))
