"""What a new agent takes over from the model that it starts from."""

from collections.abc import Mapping
from typing import Any

from zoo.envs import trust
from zoo.envs.task import Task
from zoo.models.migrations import fallbacks, saved_settings
from zoo.models.variant import is_variant
from zoo.registry import AgentSpec
from zoo.settings import EvaluationSettings, RunSettings, declared

OF_THE_RUN = {*declared(RunSettings), *declared(EvaluationSettings)} - {"num_envs"}
"""How long, and how, somebody else's run happened to go."""
OF_ONE_COPY = {"one_copy", "num_envs", "horizon"}
OF_THE_TASK = {"reward_scale", "reward_shift", "reward_clip", "training_limit", "episode_limit", "promote_at"}
"""They are in the units of its rewards or episodes."""


def inherited_settings(config: Mapping[str, Any], task: Task, spec: AgentSpec) -> dict[str, Any]:
    """The settings that say what the model is and how it learns, as far as the agent of `spec` has them."""
    saved = fallbacks(spec) | config["settings"] if is_variant(config["agent"]) else vars(saved_settings(config))
    kept = declared(spec.settings).keys() - OF_THE_RUN - (OF_ONE_COPY if saved["one_copy"] else set())
    if not trust.is_same_task(config, trust.describe(task)):
        kept -= OF_THE_TASK
    return spec.settings.read({name: value for name, value in saved.items() if name in kept})
