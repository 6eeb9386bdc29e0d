import numpy as np
import pytest

import zoo
from support import small
from zoo.envs.pick_and_place import GRASP_REACH, TIME_LIMIT, Arms, PickAndPlace

TASK = "zoo/PickAndPlace-v0"


def scripted(arms, grasps=True):
    """Steer the hand by the arm's Jacobian: to the block, and with the block to the goal."""
    wanted = np.where(arms.is_held, arms.goal, arms.block) - arms.hand
    velocity = 4 * wanted / np.maximum(1, 4 * np.linalg.norm(wanted, axis=0))
    x, y = arms.links()[:, ::-1].cumsum(1)[:, ::-1]
    speeds = np.linalg.pinv(np.stack([-y, x]).transpose(2, 0, 1), 0.05) @ velocity.T[..., None]
    closes = arms.is_held | (np.linalg.norm(wanted, axis=0) < GRASP_REACH / 2) | (not grasps)
    return np.column_stack([speeds[..., 0] / 2.5, np.where(closes, 1, -1)])


def play(act):
    arms, total = Arms(64), 0
    arms.reset(seed=0)
    for _ in range(TIME_LIMIT):
        _, rewards, _, truncated, info = arms.step(act(arms))
        total += rewards
    assert truncated.all()
    return total.mean(), info["successes"].mean()


def test_a_script_passes_the_stages_and_a_closed_hand_only_the_first():
    assert play(scripted)[1] > 1
    total, successes = play(lambda arms: scripted(arms, grasps=False))
    assert successes == 0 and 0.3 < total < 2


def test_one_arm_follows_the_rules_of_the_batch():
    one, arms = PickAndPlace(), Arms(1)
    assert (one.reset(seed=3)[0] == arms.reset(seed=3)[0][0]).all()
    before = one.render()
    for _ in range(100):
        action = scripted(arms)
        assert one.step(action[0])[1] == arms.step(action)[1][0]
    assert (one.render() != before).any()


@pytest.mark.parametrize(("backend", "used"), [("auto", "vector"), ("gymnasium", "gymnasium")])
def test_it_trains_in_its_vector_form_and_is_scored_one_by_one(backend, used):
    agent = small("epo", TASK, backend=backend, steps=2000, num_envs=8)
    agent.train()
    assert agent.results["backend"] == used
    assert zoo.evaluate(agent, 2).returns[1] == pytest.approx(zoo.evaluate(agent, 1, seed=1).returns[0], abs=1e-3)
