"""Learning in a second process while the first collects or trains the actor."""

import psutil
import pytest
import torch

import zoo
from support import ON_POLICY, metrics_of, same_weights, small, wait_until
from zoo.base import machine, standby, team
from zoo.base.assistant import Assistant
from zoo.onpolicy import delegate
from zoo_cli import train

OVERLAPPED = {"overlap": True, "steps": 1200, "evaluations": 0, "score_episodes": 0, "env_args": {"continuous": True}}


@pytest.fixture
def adopted(monkeypatch):
    """Makes any run worth a second process. Gives a list of the results that came back from one."""
    monkeypatch.setattr(delegate, "WORTHWHILE_STEPS", 0)
    monkeypatch.setattr(team, "threads", lambda: 2)
    results, result = [], Assistant.result
    monkeypatch.setattr(Assistant, "result", lambda self: results.append(result(self)) or results[-1])
    return results


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("epo", {}),
        ("epo", {"overlap": False, "slow_critic": 0.9, "shrink_every": 2, "optimiser": "soap"}),
        ("ppo", {"overlap": False, "hidden": (256, 256), "minibatch": 128}),  # Wide enough for `quick_products`.
        pytest.param("ppo", {"core": "gru"}, marks=pytest.mark.slow),
        pytest.param("ppo", {"overlap": False, "core": "gru", "critic": "hl_gauss"}, marks=pytest.mark.slow),
    ],
)
def test_the_weights_are_the_same_wherever_the_updates_ran(name, changes, adopted, monkeypatch):
    def wait_for_it_and_later_kill_it(cycle):
        assistant = cycle.agent._delegate._assistant
        if assistant and len(adopted) == 5:
            assistant._process.kill()
        elif assistant:
            wait_until(lambda: assistant.is_ready)

    children = psutil.Process().children()
    spread = small(name, **OVERLAPPED | changes)
    spread.train(callback=wait_for_it_and_later_kill_it)
    assert len(adopted) == 5 < spread.history.cycles - 2 and psutil.Process().children() == children

    monkeypatch.setattr(team, "threads", lambda: 1)
    alone = small(name, **OVERLAPPED | changes)
    alone.train()
    assert len(adopted) == 5 and same_weights(spread, alone)


@pytest.mark.parametrize("name", ON_POLICY)
def test_the_policy_that_acts_is_one_update_old_and_the_ratio_is_taken_against_it(name, monkeypatch):
    agent = small(name, normalise_observations=False, learning_rate=0.05, **OVERLAPPED, **fixed_genes(name))
    agent.begin_learning()
    learner, starts, batches = agent.learner, [], []
    recentred = learner.recentred
    monkeypatch.setattr(learner, "recentred", lambda it: starts.append(agent.weights()) or noted(it, recentred(it)))

    def noted(before, after):
        batches.append((before, after))
        return after

    def log_probs(weights, batch):
        agent.policy.load_state_dict(weights)
        return learner.head.score(learner.predict(batch).outputs, batch.actions)[0].detach()

    assert all("kl" in row for row in metrics_of(agent))
    for update in range(2, len(batches) - 1):
        collected, centred = batches[update]
        acted, latest = (log_probs(starts[index], collected) for index in (update - 1, update))
        torch.testing.assert_close(collected.log_probs, acted)
        torch.testing.assert_close(centred.log_probs, latest)
        torch.testing.assert_close(centred.importance, (latest - acted).exp().clamp(max=5))
        assert not torch.allclose(acted, latest)


def fixed_genes(name):
    return {"evolve_every": 0, "master": False} if name == "epo" else {}


@pytest.mark.parametrize("is_global", [False, True])
def test_a_users_hook_sees_every_update(adopted, is_global):
    agent = small("ppo", **OVERLAPPED)
    register = torch.nn.modules.module.register_module_forward_hook if is_global else agent.policy.register_forward_hook
    with register(lambda *_: None):
        agent.train(callback=lambda cycle: adopted.append(cycle.agent._delegate._assistant))
    assert set(adopted) == {None}


@pytest.mark.parametrize(("changes", "is_taken"), [({}, True), ({"critic": "none"}, False)])
def test_a_process_that_stands_by_is_put_to_work_or_ended_as_training_begins(adopted, changes, is_taken):
    before, during = set(psutil.Process().children()), []
    agent = small("ppo", steps=200, evaluations=0, **changes)
    with standby.standing_by():
        early = set(psutil.Process().children()) - before
        agent.train(callback=lambda cycle: during.append(set(psutil.Process().children()) - before))
    assert len(early) == 1 and during[0] == (early if is_taken else set())
    assert set(psutil.Process().children()) == before


@pytest.mark.parametrize(
    ("agent", "env", "given", "cores", "processes"),
    [
        ("epo", "LunarLander-v3", {}, 2, 1),
        ("ppo", "mine:Env", {}, 2, 1),
        ("epo", "LunarLander-v3", {}, 1, 0),
        ("epo", "LunarLander-v3", {"steps": 5000}, 2, 0),
        ("ppo", "CartPole-v1", {}, 2, 0),
        ("dqn", "mine:Env", {}, 2, 0),
    ],
)
def test_the_command_starts_one_early_only_for_a_long_run_with_a_core_for_it(
    agent, env, given, cores, processes, monkeypatch
):
    monkeypatch.setattr(train, "threads", lambda: cores)
    before = len(psutil.Process().children())
    with train._early_assistant(agent, env, given):
        assert len(psutil.Process().children()) == before + processes
    assert len(psutil.Process().children()) == before


def test_a_resumed_run_goes_on_as_the_agent_in_memory_does():
    agent = small("ppo", **OVERLAPPED)
    agent.train(out="run")
    resumed = zoo.resume("run", steps=agent.history.steps + 400)
    resumed.run_state.folder = None
    resumed.train()
    agent.train(400)
    assert same_weights(agent, resumed)


@pytest.mark.parametrize(("variable", "expected"), [("1", 1), ("3,2", 3), ("64", 4), ("", 4), ("0", 4), ("many", 4)])
def test_omp_num_threads_limits_the_threads_of_a_large_network(variable, expected, monkeypatch):
    monkeypatch.setattr(machine, "cores", lambda: 4)
    monkeypatch.setenv("OMP_NUM_THREADS", variable)
    used = []
    agent = small("ppo", "Spot", threads=0, steps=8, evaluations=0, score_episodes=0)
    agent.train(callback=lambda cycle: used.append(torch.get_num_threads()))
    assert set(used) == {expected}


@pytest.mark.parametrize(
    ("width", "minibatch", "cores", "expected"), [(256, 256, 4, 2), (256, 256, 1, 1), (256, 32, 4, 1), (64, 256, 4, 1)]
)
def test_a_heavy_update_from_replay_gets_a_second_thread(width, minibatch, cores, expected, monkeypatch):
    monkeypatch.setattr(machine, "cores", lambda: cores)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    used = []
    agent = small("sac", hidden=[width] * 2, minibatch=minibatch, threads=0, steps=8, evaluations=0, score_episodes=0)
    agent.train(callback=lambda cycle: used.append(torch.get_num_threads()))
    assert set(used) == {expected}
