"""Learning from a log alone. The actor keeps to the actions that the log supports, as in BCQ (arXiv 1812.02900)."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from zoo.logs.steps import Steps
from zoo.offpolicy.transitions import Transitions
from zoo.policy import Tensors
from zoo.returns import discounted_sums, n_step
from zoo_agents.xqc.agent import SUPPORT, XQC

UPDATES_RANGE = (1500, 20_000)
EPOCHS = 20
"""With Box actions or two choices. More choices take more, since each has a value of its own to learn."""
INITIAL_TEMPERATURE = 3e-4
"""There is nothing to explore, and too few updates for it to fall from the usual one."""


def learn_offline(agent: XQC, steps: Steps, support: Callable[[Tensors], Tensor], n_steps: int) -> None:
    """`support` gives, for prepared observations, what `XQC.loss` reads under that name.

    A target sums `n_steps` logged rewards.
    """
    settings, encoder = agent.settings, agent.policy.encoder
    agent.policy.log_temperature.data.fill_(math.log(INITIAL_TEMPERATURE))
    agent.prepare_updates()
    agent.tally.longest_episode = int(steps.times.max()) + 1
    unit = agent.reward_unit or 1
    rewards = (steps.rewards - steps.neutral_reward) / unit

    agent.policy.expect_returns(discounted_sums(rewards, steps.ended, agent.gamma))

    def seen(rows: Tensor) -> Tensors:
        raw = {key: values[rows] for key, values in steps.inputs.items()}
        return raw | encoder.prepare(raw)

    fewest, most = UPDATES_RANGE
    epochs = EPOCHS * math.sqrt(max(1, agent.policy.choices / 2))
    updates = min(max(int(epochs * steps.count / settings.minibatch), fewest), most)
    for update in range(updates):
        rows = steps.usable[torch.randint(len(steps.usable), (settings.minibatch,))]
        now = seen(rows)
        window = (rows[:, None] + torch.arange(n_steps)).clamp(max=steps.count - 1)
        is_real = steps.episodes[window] == steps.episodes[rows, None]
        is_real &= window == rows[:, None] + torch.arange(n_steps)
        sums = n_step(rewards[window], steps.ended[window], is_real, agent.gamma)
        following = seen(steps.following(rows + is_real.sum(1) - 1))
        batch = Transitions(now | {SUPPORT: support(now)}, steps.actions[rows], *sums, following, None)
        agent.update(batch, settings.learning_rate * (1 - update / updates))
