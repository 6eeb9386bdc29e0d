import pytest
import torch

from support import same_weights, trained
from zoo.collect.tape import Tape
from zoo.onpolicy import agent
from zoo.policy import Decision

CONTINUOUS = {"env_args": {"continuous": True}}


@pytest.mark.parametrize(
    "changes",
    [
        {"env": "Everything", "gene_spread": 1},
        {"env": "Masked", "core": "lstm", "core_size": 4},
        {"env": "Spot", "conditioning": "film", "activation": "elu"},
        {"head": "beta", "temperature": 2, **CONTINUOUS},
        {"head": "state_gaussian", "core": "gru", "core_size": 4, **CONTINUOUS},
    ],
)
def test_a_tape_changes_nothing_that_is_learned(changes, monkeypatch):
    changes = changes | {"steps": 320, "evaluations": 0, "score_episodes": 0}
    taped = trained("epo", **changes)
    monkeypatch.setattr(agent, "Tape", lambda actor: actor)
    assert same_weights(taped, trained("epo", **changes))


@pytest.mark.parametrize(("looks_at_data", "runs"), [(False, 1), (True, 3)])
def test_python_runs_again_only_if_it_looked_at_the_data(looks_at_data, runs):
    calls = []

    def actor(inputs, memory):
        calls.append(1)
        low, high = inputs["x"].chunk(2)
        sign = -1 if looks_at_data and low < 0 else 1
        return Decision(torch.add(low, other=high) * sign, {}, {"both": torch.cat([high, low])})

    tape = Tape(actor)
    decisions = [tape({"x": torch.tensor(pair)}, {}) for pair in ([1, 2], [-3, 7], [5, 5])]
    assert [decision.actions.item() for decision in decisions] == [3, -4 if looks_at_data else 4, 10]
    assert decisions[1].notes["both"].tolist() == [7, -3] and len(calls) == runs
