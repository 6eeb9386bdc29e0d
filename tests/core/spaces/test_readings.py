"""Whatever an environment gives is read as it was meant, or the user is told."""

from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from gymnasium.wrappers import NormalizeObservation, NormalizeReward
from hypothesis import given, settings
from hypothesis import strategies as st

import zoo
from own_envs import Casual, Cue, learner, score, showing, through_the_whole_path
from support import AGENTS, cli, flags, same_weights, small
from zoo_cards import write_card

pytestmark = pytest.mark.filterwarnings("error::UserWarning:zoo.errors")


def board(env):
    cells = np.zeros((8, 8, 1), np.uint8)
    cells[3, 1 + 5 * env.bit] = 1
    return cells


@pytest.mark.parametrize("high", [1, 255])
def test_a_board_of_small_bytes_is_not_a_dark_picture(high):
    assert score(showing(Box(0, high, (8, 8, 1), np.uint8), board), learning_rate=0.003) == 4


@pytest.mark.parametrize(
    ("dtype", "offset", "step"), [(np.float64, 1.7e9, 1), (np.int64, 2**40, 1), (np.float64, 500, 1e-6)]
)
def test_large_numbers_keep_their_differences(dtype, offset, step):
    env = showing(Box(0, 2**41, (2,), dtype), lambda env: np.array([offset + step * env.bit, 3], dtype))
    through_the_whole_path(env, steps=2048)


def test_an_exported_graph_takes_large_numbers_raw():
    import onnxruntime

    agent = learner(showing(Box(0, 2e9, (1,), np.float64), lambda env: np.array([1.7e9 + env.bit])))
    agent.train()
    session = onnxruntime.InferenceSession(zoo.export(agent, "a.onnx").path)
    assert session.run(None, {"observation": 1.7e9 + np.array([[0.0], [1.0]])})[0].tolist() == [0, 1]


def test_a_huge_discrete_space_is_learned_through_a_small_code():
    # 251 apart, so one of the three remainders is the same for both.
    env = showing(Discrete(100_000, start=-5), lambda env: 70_000 + 251 * env.bit)
    through_the_whole_path(env)
    assert zoo.load("model", env=env).policy.actor.encoder.size < 1000


def test_a_discrete_start_survives_idle_environments():
    assert score(showing(Discrete(2, start=11), lambda env: 11 + env.bit), eval_episodes=20, score_episodes=3) == 4


@pytest.mark.parametrize(
    ("space", "show"),
    [
        (Box(0, 1, (1,)), lambda env: float(env.bit)),
        (Box(0, 1, (2,)), lambda env: [[env.bit, 0]]),
        (Box(0, 1, (2,)), lambda env: torch.tensor([env.bit, 0])),
        (Discrete(2), lambda env: np.array([float(env.bit)])),
        (Box(0, 255, (2,), np.uint8), lambda env: np.array([200.0 * env.bit, 0])),
    ],
    ids=["number", "extra axis", "tensor", "boxed float", "whole floats"],
)
def test_harmless_slips_are_accepted(space, show):
    assert score(showing(space, show)) == 4


def going_wrong(space, good, bad):
    """Long after the first look, and in one part of a Dict."""

    def show(env):
        env.calls = getattr(env, "calls", 0) + 1
        parts = {"arm": np.float32([0]), "goal": good if env.calls < 60 else bad}
        return {key: value for key, value in parts.items() if value is not ...}

    return showing(Dict(arm=Box(0, 1, (1,)), goal=space), show)


@pytest.mark.parametrize(
    ("space", "good", "bad", "words"),
    [
        (Box(0, 1, (3,)), np.zeros(3), 0.5, r"shape \(\), not \(3,\)"),
        (Box(0, 1, (2, 3)), np.zeros((2, 3)), np.zeros((3, 2)), r"shape \(3, 2\)"),
        (Box(0, 1, (1,)), [0], None, "None is not an array"),
        (Box(0, 1, (1,)), [0], ..., "is missing"),
        (Box(0, 1, (1,)), [0], [np.nan], "non-finite"),
        (Box(0, 255, (1,), np.uint8), [0], [0.4], r"uint8.*0\.4 is not a whole"),
        (Box(0, 255, (1,), np.uint8), [0], [300], "300 is not a whole number from 0 to 255"),
        (Discrete(3, start=1), 1, 0, r"Discrete\(3, start=1\): it is 0"),
        (Discrete(3), 1, 1.5, r"1\.5 is not a whole"),
        (MultiDiscrete([2, 5]), [0, 0], [2, 0], "it is 2 at index 0"),
        (MultiBinary(2), [0, 0], [0, 7], "it is 7 at index 1"),
    ],
    ids=range(11),
)
def test_a_value_that_breaks_its_space_is_named(space, good, bad, words):
    with pytest.raises(zoo.ZooError, match=words) as raised:
        score(going_wrong(space, good, bad))
    assert "observation['goal']" in str(raised.value)


def test_a_value_beyond_a_boxs_bounds_gets_one_warning():
    with pytest.warns(UserWarning, match=r"observation\['goal'\].*Box\(0.0, 1.0.*it is 7") as told:
        score(going_wrong(Box(0, 1, (1,)), [0], [7]), score_episodes=0)
    assert len(told) == 1


@pytest.mark.parametrize(("value", "wanted"), [(0.8, 204), (True, 255), (204.0, 204), (np.int64(204), 204)])
def test_frames_that_are_not_bytes(value, wanted):
    env = type("Bright", (Cue,), {"render": lambda self: np.full((32, 32, 3), value)})
    assert learner(env, pixels=True, pixel_size=8).make_env().reset(seed=0)[0].max() == wanted


def test_observation_statistics_that_would_be_lost_are_refused():
    for env in (NormalizeObservation(Cue()), lambda: NormalizeObservation(Cue())):
        with pytest.raises(zoo.UsageError, match="NormalizeObservation"):
            learner(env)


def test_normalised_rewards_stay_out_of_the_score():
    with pytest.warns(UserWarning, match="NormalizeReward"):
        assert score(NormalizeReward(Cue(prize=50))) == 200


def test_a_users_own_wrappers_that_keep_state_or_change_the_score_are_noticed():
    class Centred(gymnasium.ObservationWrapper):
        mean = 0.0

        def observation(self, observation):
            self.mean = 0.9 * self.mean + 0.1 * observation
            return np.abs(observation - self.mean)

    class Shaped(gymnasium.Wrapper):
        def step(self, action):
            observation, reward, *rest = self.env.step(action)
            return observation, reward + 0.1, *rest

    for wrapper, words in ((Centred, "Centred seems to keep state"), (Shaped, "Shaped changes the rewards")):
        with pytest.warns(UserWarning, match=words):
            learner(Cue, wrappers=[wrapper])
    learner(Cue, wrappers=["gymnasium.wrappers:FrameStackObservation(2)"])  # Its state ends with the episode.


def test_global_generators_follow_the_seed_whatever_the_workers_and_are_given_back():
    def trained(env, **changes):
        agent = learner(env, steps=300, **changes)
        agent.train()
        return agent

    np.random.seed(5)
    first = trained(Casual)
    assert np.random.random() == np.random.RandomState(5).random()
    assert same_weights(first, trained("own_envs:Casual", workers=2))
    assert not same_weights(first, trained(Casual, seed=1))
    assert zoo.evaluate(first, 9, deterministic=False) == zoo.evaluate(first, 9, deterministic=False)


def test_a_reset_that_forgets_its_seed_is_seeded_anyway():
    forgetful = type("Forgetful", (Cue,), {"reset": lambda self, seed=None, options=None: Cue.reset(self)})
    agent = learner(forgetful)
    assert zoo.evaluate(agent, 30).returns == zoo.evaluate(agent, 30).returns


def spaced(observation=None, action=None):
    spaces = {"observation_space": observation or Cue.observation_space, "action_space": action or Cue.action_space}
    return type(
        "Spaced", (Cue,), spaces | {"show": lambda self: self.observation_space.sample(), "pay": lambda *_: 0.0}
    )


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (spaced(action=Box(-10, 10, (1,))), spaced(action=Box(-1, 1, (1,)))),
        (spaced(action=Discrete(2)), spaced(action=Discrete(2, start=1))),
        (spaced(action=Box(0, 1, (2,))), spaced(action=MultiBinary(2))),
        (spaced(Box(0, 255, (8, 8, 1), np.uint8)), spaced(Box(0, 1, (8, 8, 1)))),
        (spaced(Discrete(3)), spaced(Discrete(3, start=1))),
    ],
    ids=["action bounds", "action start", "action kind", "bytes to floats", "observation start"],
)
def test_a_changed_environment_of_the_same_shapes_is_refused(before, after):
    folder = learner(before).save("model")
    for attempt in (lambda: zoo.evaluate(zoo.load(folder, env=after)), lambda: learner(after, start_from=folder)):
        with pytest.raises(zoo.UsageError, match=r"was .* in training, and is .* here"):
            attempt()


def test_other_bounds_on_an_observation_get_a_warning():
    with pytest.warns(UserWarning, match="may play .* badly"):
        zoo.evaluate(learner(Cue), 1, env=spaced(Box(0, 100, (2,))))


class OnlyWrongIsLegal(Cue):
    def action_masks(self):
        return [self.bit == 1, self.bit == 0]


def test_masks_that_are_new_are_obeyed_and_masks_that_are_missing_are_mentioned():
    unmasked, masked = learner(Cue), learner(OnlyWrongIsLegal)
    unmasked.train()
    assert zoo.evaluate(unmasked, 5, env=OnlyWrongIsLegal).mean_reward == 0
    with pytest.warns(UserWarning, match="gives none"):
        zoo.evaluate(masked, 1, env=Cue)
    observation, info = masked.make_env().reset(seed=0)
    assert masked.act(observation, mask=info["action_mask"]) != observation[0]
    with pytest.warns(UserWarning, match="Pass act a mask"):
        masked.act(observation)


@pytest.mark.parametrize(
    "mask",
    [np.int8([0, 2, 2]), np.array([False, True, True]), np.array([[1, 0], [1, 1], [1, 1]])],
    ids=["Gymnasium's", "may be set", "pairs"],
)
def test_masks_on_bits(mask):
    class Switches(Cue):
        action_space = MultiBinary(3)

        def action_masks(self):
            return mask

        def pay(self, action):
            assert not action[0]
            return float(action[1] == self.bit)

    assert score(Switches) == 4


def test_a_bit_can_be_forced_on_and_an_ambiguous_mask_is_refused():
    def with_mask(mask):
        space = Dict(press=MultiBinary(2), pick=Discrete(2))
        return type("Mixed", (Cue,), {"action_space": space, "action_masks": lambda self: mask, "pay": lambda *_: 0.0})

    mask = {"press": np.int8([1, 2]), "pick": np.int8([0, 1])}  # Not in the space's order, which is alphabetical.
    agent = learner(with_mask(mask))
    actions = [agent.act([0, 1], mask=mask, deterministic=False) for _ in range(40)]
    assert {(action["pick"], *action["press"]) for action in actions} == {(1, 1, 0), (1, 1, 1)}
    with pytest.raises(zoo.UsageError, match="ambiguous"):
        learner(with_mask(mask | {"press": np.int8([1, 0])}))


def test_mistakes_in_act_are_named():
    agent, env = learner(Cue), Cue()
    pair = env.reset()
    for call, words in [
        (lambda: agent.act(pair), "the pair that reset returns"),
        (lambda: agent.act(env.step(0)), "all that step returns"),
        (lambda: agent.act(np.zeros((5, 2))), "use act_batch"),
        (lambda: agent.act_batch(np.zeros(2)), "use act"),
        (lambda: agent.act_batch((np.zeros((5, 2)), {})), "the pair that reset returns"),
        (lambda: agent.act(pair[0], mask=[1, 0, 1]), "3 entries"),
        (lambda: agent.act(pair[0], np.ones(2)), "mask=..."),
        (lambda: learner(showing(Discrete(2), lambda env: env.bit)).act(2), "it is 2"),
    ]:
        with pytest.raises(zoo.UsageError, match=words):
            call()


@pytest.mark.parametrize("prize", [1e-6, 1e20])
@pytest.mark.parametrize("name", ["ppo", "epo", "wm-ppo", "dqn"])
def test_rewards_of_any_scale(name, prize):
    agent = learner(Cue, name, env_args={"prize": prize})
    assert agent.train().mean_reward == pytest.approx(4 * prize)
    assert zoo.load(agent.save("model")).reward_unit == pytest.approx(prize)


def test_a_tiny_score_is_printed_and_one_overwhelming_reward_is_named():
    ran = cli("train", "ppo", "own_envs:Cue", "--env-arg", "prize=1e-6", *flags("ppo", steps=1024, learning_rate=0.02))
    assert "Score: 4e-06" in ran.out and "4e-06 +/- 0" in next(Path("runs").rglob("README.md")).read_text()
    env = Cue()
    with pytest.warns(UserWarning, match=r"reward of size 1e\+20"):
        learner(env).train(callback=lambda cycle: setattr(env, "prize", -1e20))


def boxes(dtype, shape, low, width):
    if dtype is np.bool_:
        return Box(0, 1, shape, dtype)
    low = abs(low) if np.dtype(dtype).kind == "u" else low
    return Box(low, low + width, shape, dtype)


DTYPES = [np.float16, np.float32, np.float64, np.int8, np.uint8, np.int16, np.uint16, np.int32, np.int64, np.bool_]
SHAPES = st.sampled_from([(), (1,), (3,), (2, 2), (8, 9, 2)])
STARTS = st.integers(-20, 20)
LEAVES = st.one_of(
    st.builds(boxes, st.sampled_from(DTYPES), SHAPES, STARTS, st.integers(1, 100)),
    st.builds(lambda n, start: Discrete(n, start=start), st.sampled_from([1, 2, 5, 1500]), STARTS),
    st.builds(lambda n, start: MultiDiscrete([n, 3], start=[start, 0], dtype=np.int16), st.integers(1, 4), STARTS),
    st.builds(MultiBinary, st.sampled_from([1, 3, (2, 2)])),
)
SPACES = st.recursive(
    LEAVES,
    lambda inner: (
        st.lists(inner, min_size=1, max_size=2).map(Tuple)
        | st.dictionaries(st.sampled_from(["a", "b c", "é.1"]), inner, min_size=1, max_size=2).map(Dict)
    ),
    max_leaves=3,
)
ACTIONS = SPACES | st.sampled_from([Discrete(3, start=-1), Box(-2, 5, (2,))])  # So that dqn and sac take part.


def take_every_agent_through(observation, action, records):
    class Drawn(spaced(observation, action)):
        def pay(self, chosen):
            assert action.contains(chosen), chosen
            return 1.0

    for name in AGENTS:
        try:
            agent = small(name, Drawn, steps=80, num_envs=2, threads=1, evaluations=0, score_episodes=1)
        except zoo.UsageError as error:
            assert name not in ("ppo", "epo") and name in str(error)
            continue
        agent.train()
        loaded = zoo.load(agent.save(name), env=Drawn)
        seen = observation.sample()
        assert str(loaded.act(seen)) == str(agent.act(seen))
        assert zoo.evaluate(loaded, 1).returns == [4]
        assert write_card(name)
        if records:
            assert zoo.record(loaded, "video.mp4").frames == 5


@settings(max_examples=5)
@given(SPACES, ACTIONS)
def test_any_spaces(observation, action):
    take_every_agent_through(observation, action, records=False)


@pytest.mark.slow
@settings(max_examples=100)
@given(SPACES, ACTIONS)
def test_many_more_spaces_with_videos(observation, action):
    take_every_agent_through(observation, action, records=True)


def test_a_model_that_reads_rewards_says_so_when_given_none():
    agent = learner(Cue, "wm-ppo")
    agent.act([0, 1])  # An episode's first step has no reward.
    agent.act([0, 1], 1.0)
    with pytest.warns(UserWarning, match="reads the last reward"):
        agent.act([0, 1])


@pytest.mark.parametrize("form", ["observation", "plural", "additive", "property"])
def test_masks_in_other_places_and_forms(form):
    def legal(env):
        return np.array([env.bit == 1, env.bit == 0])

    members = {
        "observation": {
            "observation_space": Dict(action_mask=MultiBinary(2)),
            "show": lambda env: {"action_mask": legal(env)},
        },
        "plural": {
            "reset": lambda env, **how: (Cue.reset(env, **how)[0], {"action_masks": legal(env)}),
            "step": lambda env, action: (*Cue.step(env, action)[:4], {"action_masks": legal(env)}),
        },
        "additive": {"action_masks": lambda env: np.where(legal(env), 0, -np.inf)},
        "property": {"action_masks": property(legal)},
    }
    assert score(type("OnlyWrong", (Cue,), members[form])) == 0


def test_a_mask_that_first_appears_late_is_mentioned():
    class Late(Cue):
        steps = 0

        def step(self, action):
            self.steps += 1
            return *super().step(action)[:4], {"action_mask": [1, 0]} if self.steps > 40 else {}

    with pytest.warns(UserWarning, match="begun to give action masks"):
        score(Late)


def test_a_bonus_at_the_end_of_a_long_episode_is_noticed():
    class Bonus(gymnasium.Wrapper):
        def step(self, action):
            observation, reward, terminated, truncated, info = self.env.step(action)
            return observation, reward + 100 * truncated, terminated, truncated, info

    with pytest.warns(UserWarning, match="Bonus changes the rewards"):
        learner("MountainCar-v0", wrappers=[Bonus])


def test_equal_spaces_with_far_other_values_get_a_warning():
    bright, dim = (
        showing(Box(0, 255, (2,), np.uint8), lambda env, top=top: np.uint8([top * env.bit, 0])) for top in (255, 1)
    )
    with pytest.warns(UserWarning, match="far from those in training"):
        zoo.evaluate(learner(bright), 1, env=dim)


@pytest.mark.parametrize("frame_stack", [1, 2])
def test_unwritten_replay_slots_hold_values_of_the_space(frame_stack):
    agent = small("dpi", spaced(Discrete(3, start=11), Discrete(2)), steps=80, num_envs=2, frame_stack=frame_stack)
    agent.train()
    seen = agent.replay.observations(torch.arange(200))
    assert all(set(values.flatten().tolist()) == {11, 12, 13} for values in seen.values())


@pytest.mark.parametrize(("name", "memory"), [("ppo", {"core": "gru"}), ("epo", {"core": "gru"}), ("wm-ppo", {})])
def test_padded_sequences_show_a_users_encoder_only_values_of_the_space(name, memory):
    seen = set()

    class Watcher(torch.nn.Module):
        def __init__(self, space):
            super().__init__()

        def forward(self, observations):
            seen.update(observations.tolist())
            return observations[:, None].float()

    env = spaced(Discrete(3, start=11), Discrete(2))
    agent = small(name, env, encoder=Watcher, steps=80, horizon=7, sequence_length=4, **memory)
    seen.clear()  # It was called once to find its size.
    agent.train()
    assert seen == {11, 12, 13}
