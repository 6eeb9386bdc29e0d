"""What happens to a run whose environment or agent was edited after it was saved."""

import logging
from typing import TYPE_CHECKING

from zoo.envs.identity import Identity

if TYPE_CHECKING:
    from zoo.agent import AnyAgent


def follow_task(agent: "AnyAgent") -> None:
    """The task's code or data may have been edited since the run was saved."""
    history = agent.history
    identity = agent.env_spec.identity
    earlier = Identity(*history.task or identity)
    is_edited = identity.was_edited_since(earlier) and not agent.task.one_copy  # Its code's hash has its state in it.
    if is_edited or identity.files != earlier.files:
        agent.forget_rewards()
        agent.forget_experience()
        logging.getLogger("zoo").warning(
            "The environment has changed since this run was saved. Earlier scores and experience no longer count."
        )
    history.task = list(identity)


def follow_variant(agent: "AnyAgent") -> None:
    variant, versions = agent.setup.variant, agent.history.agent_code
    if variant and variant.digest and versions[-1:] != [variant.digest]:
        if versions:
            logging.getLogger("zoo").warning(
                "The agent's code has changed since this run was saved. The run now counts as a recipe of its own."
            )
        versions.append(variant.digest)
