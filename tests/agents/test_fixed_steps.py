"""A gradient step and acting take the same operations whatever the data, so they can be recorded and replayed."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import zoo
from support import AGENTS, small
from zoo.testing.policy_contract import ROWS, sample_inputs

READS_DATA = {"_local_scalar_dense", "nonzero", "masked_select", "is_nonzero", "equal"}
CONTINUOUS = {"env_args": {"continuous": True}}
VARIANTS = [
    *((name, {}) for name in AGENTS),
    ("ppo", {"env": "Masked", "core": "gru", "core_size": 4, "critic": "hl_gauss", "value_clip": "improved"}),
    ("ppo", CONTINUOUS | {"head": "beta"}),
    ("epo", {"learn_genes": True, "repulsion": 1, "spr": 1}),
    ("sac", {"crossq": True}),
    ("xqc", CONTINUOUS | {"core": "gru", "core_size": 4}),
    ("dpi", CONTINUOUS | {"pixels": True, "pixel_size": 12, "action_repeat": 1, "saliency": True, "shift": 1}),
]


class NoReading(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        name = function.overloadpacket.__name__
        is_masking = (
            name.startswith("index")
            and isinstance(args[1], list)
            and any(index is not None and index.dtype == torch.bool for index in args[1])
        )
        assert name not in READS_DATA and not is_masking, function
        return function(*args, **kwargs or {})


@pytest.mark.parametrize(("name", "changes"), VARIANTS, ids=str)
def test_no_branch_or_shape_depends_on_the_data(name, changes):
    agent = small(name, steps=256, optimiser="adam", evaluations=0, score_episodes=0, **changes)
    if name in ("sac", "dqn", "xqc", "dpi"):  # Their loss then has a term for cloning.
        agent.imitate(zoo.rollouts(agent, 2), epochs=1)
    step, steps = agent.gradient_step, []

    def watched(batch, rates):
        with NoReading():
            steps.append(step(batch, rates))
        return steps[-1]

    agent.gradient_step = watched
    agent.train()
    assert steps
    inputs = sample_inputs(agent)
    with NoReading():
        for deterministic in (True, False):
            agent.policy(inputs, agent.policy.initial_memory(ROWS), deterministic)
