"""Examining an environment before any time goes into training on it."""

import re
import time
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace

import torch
from gymnasium.spaces import Box
from gymnasium.utils.env_checker import check_env

from zoo.api.choosing import Situation, affordable_steps, plan_for
from zoo.base import phases
from zoo.collect.collector import Collector
from zoo.envs.backends.choose import open_batch
from zoo.envs.infer_spec import infer_spec
from zoo.envs.objects import is_pettingzoo, own_wrappers
from zoo.envs.randomness import seeded_globals
from zoo.envs.spec import EnvironmentSpec
from zoo.envs.task import Task
from zoo.envs.wrappers.copying import CopyEverything
from zoo.envs.wrappers.misleading import UNSAVED_STATISTICS
from zoo.errors import UsageError, ZooError, first_line
from zoo.nn.heads import ActionHead
from zoo.policy import JOB, Decision, Policy, Tensors
from zoo.registry import Chooser, agent_names, agent_spec, choosers
from zoo.settings import EncodingSettings, Settings
from zoo.spaces.leaves import Leaf, brief, choice_counts, image_layout
from zoo.spaces.masks import MASK, mask_of
from zoo.spaces.spaces import Spaces

STEPS_BETWEEN_CLOCK_READINGS = 8
USUAL_MINUTES = 2
_CHECKER_NOISE = ("infinity. This is probably", "symmetric and normalized", "different from the unwrapped")


@dataclass(frozen=True, kw_only=True)
class _CheckSettings(EncodingSettings, Settings):
    @property
    def has_outputs_for_rows(self) -> bool:
        return True


@dataclass
class Findings:
    env: str
    faults: list[str] = field(default_factory=list)
    """What should be mended."""
    notes: list[str] = field(default_factory=list)
    spaces: dict[str, str] = field(default_factory=dict)
    """Each part of an observation and of an action, and how it is read."""
    steps_per_second: float | None = None
    episodes: int = 0
    mean_return: float | None = None
    agents: dict[str, str | None] = field(default_factory=dict)
    """For each agent, why it does not fit, or None if it does."""
    choices: dict[str, str] = field(default_factory=dict)
    """What `auto` would choose."""


class _RandomPolicy(Policy):
    def __init__(self, spaces: Spaces) -> None:
        super().__init__(spaces)
        self.head = ActionHead(spaces)

    def forward(self, inputs: Tensors, memory: Tensors, deterministic: bool = False) -> Decision:
        outputs = torch.zeros(len(inputs[JOB]), self.head.size)
        return Decision(self.head.choose(self.head.restrict(outputs, inputs.get(MASK)), greedy=False), memory, {})


def _plain(message: object) -> str:
    """Gymnasium colours its messages, and some run over several lines."""
    return " ".join(re.sub(r"\x1b\[\d+m|WARN: ", "", str(message)).split())[:400]


@contextmanager
def _warnings_into(messages: list[str], prefix: str = "") -> Iterator[None]:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("ignore")
        warnings.simplefilter("always", UserWarning)
        try:
            yield
        finally:
            texts = dict.fromkeys(prefix + _plain(warning.message) for warning in caught)
            messages += [text for text in texts if text not in messages and not any(n in text for n in _CHECKER_NOISE)]


@phases.ENVIRONMENT
def _run_gymnasiums_checker(task: Task, findings: Findings) -> None:
    env = task.source.hold().env
    if task.source.is_vector or is_pettingzoo(env):
        return
    if task.source.is_old_style:
        findings.notes.append("It speaks Gym's old API, which is converted, so Gymnasium's checker was not run.")
        return
    prefix = "Gymnasium's checker: "
    has_masks = False
    try:
        with _warnings_into(findings.notes, prefix):
            observation, info = env.reset(seed=0)
            has_masks = mask_of(env, info, observation) is not None
            checked = CopyEverything(env if own_wrappers(env) else env.unwrapped)  # Reused arrays do no harm here.
            check_env(checked, skip_render_check=True, skip_close_check=True)
    except Exception as error:
        # The checker takes illegal actions, which an environment with masks may rightly refuse.
        is_excused = task.source.is_library or has_masks
        (findings.notes if is_excused else findings.faults).append(prefix + _plain(first_line(error)))


def _how_read(leaf: Leaf, spaces: Spaces) -> str:
    given = brief(leaf.list_space or leaf.space)
    for row_set in spaces.row_sets:
        if leaf.key in row_set.keys:
            first = row_set.first_action
            pointing = "" if first is None else f", with the first one's action at {first}"
            return f"{given}, read as a set of up to {leaf.shape[0]} rows{pointing}"
    if leaf.key in dict(spaces.boards):
        return f"{given}, read as a board"
    if leaf.is_sentence:
        return "text, read as hashed words"
    if counts := choice_counts(leaf.space):
        how = "one-hot codes of remainders" if max(counts) > leaf.largest_one_hot else "one-hot codes"
    elif layout := image_layout(leaf.space):
        channels, height, width, _ = layout
        scaling = "divided by 255" if leaf.is_brightness else "standardised"
        how = f"a picture of {height} by {width} with {channels} channels, {scaling}"
    else:
        how = "numbers, standardised" if isinstance(leaf.space, Box) else "bits"
    shift = "" if leaf.offset is None else ", after a large offset is subtracted"
    return f"{given}, read as {how}{shift}"


def _describe_spaces(spaces: Spaces) -> dict[str, str]:
    described = {leaf.name: _how_read(leaf, spaces) for leaf in spaces.observation_leaves + spaces.state_leaves}
    described |= {leaf.name: brief(leaf.space) for leaf in spaces.action_leaves}
    return described | {"masks": "yes" if spaces.masked else "no"}


def _play(task: Task, env_spec: EnvironmentSpec, seconds: float, findings: Findings) -> None:
    policy = _RandomPolicy(env_spec.spaces)
    rewards: set[float] = set()
    with closing(open_batch(task, env_spec, 1, "gymnasium", 1)) as batch:
        collector = Collector(batch, policy)
        deadline = time.perf_counter() + seconds
        while not collector.steps or time.perf_counter() < deadline:
            rollout = collector.collect(policy, STEPS_BETWEEN_CLOCK_READINGS)
            rewards.update(rollout.rewards[rollout.valid].flatten().tolist())
            if MASK in rollout.inputs and not rollout.observed()[MASK].any(-1).all():
                raise ZooError("An action mask allows no action at all, in a state where the episode goes on.")
    bare_speed = 1 / env_spec.step_seconds if env_spec.step_seconds else None
    findings.steps_per_second = bare_speed or collector.steps / collector.seconds["env"]
    findings.episodes = len(collector.finished)
    if collector.finished:
        findings.mean_return = sum(episode.reward for episode in collector.finished) / findings.episodes
    if not any(episode.length < task.episode_limit for episode in collector.finished):
        findings.notes.append(
            f"No episode ended by itself in {collector.steps:,} steps. "
            "If it never ends one, set episode_limit to the length that a score should cover."
        )
    if len(rewards) == 1:
        findings.notes.append(f"Every reward of random play was {rewards.pop():g}. Learning may have little to go on.")


def _check_seeding(task: Task, env_spec: EnvironmentSpec, findings: Findings) -> None:
    if env_spec.uses_global_random:
        findings.notes.append(
            "It draws from random or np.random. Those are seeded for it, but self.np_random is faster."
        )
    policy = _RandomPolicy(env_spec.spaces)

    def first_steps() -> Tensors:
        with closing(open_batch(task, env_spec, 1, "gymnasium", 1)) as batch:
            torch.manual_seed(0)
            return Collector(batch, policy).collect(policy, STEPS_BETWEEN_CLOCK_READINGS).inputs

    first = first_steps()
    second = first_steps()
    if not all(torch.equal(first[key], second[key]) for key in first):
        findings.notes.append("The same seed and actions gave other observations, so runs will not repeat exactly.")


def _why_unfit(agent: str, task: Task, spaces: Spaces) -> str | None:
    spec = agent_spec(agent)
    try:
        preset = spec.preset(task.preset_id, task.kinds(task.pixels))
        with torch.device("meta"):
            spec.agent_class().policy_class(replace(spaces, row_sets=()), spec.settings.layered(preset))
    except UsageError as error:
        return str(error)
    return None


def _would_choose(chooser: Chooser, env_spec: EnvironmentSpec, one_copy: bool) -> str:
    steps = affordable_steps(env_spec, USUAL_MINUTES, one_copy)
    plan = plan_for(chooser, Situation(env_spec, chooser.agents, steps))
    names = " and ".join(alternative.name for alternative in plan.alternatives)
    trials = f" It would also try {names}." if names else ""
    return f"with --minutes {USUAL_MINUTES} it would choose {plan.agent}: {'; '.join(plan.reasons)}.{trials}"


def check(task: Task, seconds: float = 3.0, one_copy: bool = False) -> Findings:
    findings = Findings(task.name)
    settings = _CheckSettings(one_copy=one_copy)
    try:
        with seeded_globals(0), torch.random.fork_rng(devices=[]):
            _run_gymnasiums_checker(task, findings)
            with _warnings_into(findings.notes):
                task = task.under(settings)
            env_spec = infer_spec(task, settings)
            for message in env_spec.warnings:
                (findings.faults if message == UNSAVED_STATISTICS else findings.notes).append(message)
            findings.spaces = _describe_spaces(env_spec.spaces)
            findings.agents = {name: _why_unfit(name, task, env_spec.spaces) for name in agent_names()}
            findings.choices = {name: _would_choose(one, env_spec, one_copy) for name, one in choosers().items()}
            with _warnings_into(findings.notes if task.source.is_library else findings.faults):
                _play(task, env_spec, seconds, findings)
                _check_seeding(task, env_spec, findings)
    except ZooError as error:
        findings.faults.append(str(error))
    return findings
