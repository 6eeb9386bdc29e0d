import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from pettingzoo import ParallelEnv

import zoo
from support import cli, flags, metrics_of, same_weights, small, trained
from zoo.training.advice import advice_on

SPREAD, TIC_TAC_TOE = "pettingzoo:mpe2.simple_spread_v4", "pettingzoo:pettingzoo.classic.tictactoe_v3"


class Relay(ParallelEnv):
    """Each agent earns 1 a step for matching its own cue. `early` leaves after one step, and `late` after three."""

    metadata = {"name": "relay"}  # noqa: RUF012
    possible_agents = ("early", "late")
    render_mode = None

    def observation_space(self, agent):
        return Box(0, 1, (1,))

    def action_space(self, agent):
        return Discrete(2)

    def _deal(self):
        self.cues = {agent: self.rng.integers(2, size=1).astype(np.float32) for agent in self.agents}
        return self.cues

    def reset(self, seed=None, options=None):
        self.rng = self.rng if seed is None else np.random.default_rng(seed)
        self.agents, self.t = list(self.possible_agents), 0
        return self._deal(), {agent: {} for agent in self.agents}

    def step(self, actions):
        assert list(actions) == self.agents
        self.t += 1
        rewards = {agent: float(action == self.cues[agent][0]) for agent, action in actions.items()}
        done = {agent: agent == "early" or self.t == 3 for agent in actions}
        seen, self.agents = self._deal(), [agent for agent in actions if not done[agent]]
        return seen, rewards, done, dict.fromkeys(done, False), {agent: {} for agent in done}


@pytest.mark.parametrize("name", ["ppo", "epo"])
def test_agents_share_a_policy_and_may_leave_at_different_times(name):
    agent = trained(name, Relay, steps=3000, learning_rate=0.01)
    assert zoo.evaluate(agent, 10).returns == [2] * 10
    env = agent.make_env()
    seen, _ = env.reset(seed=0)
    assert env.step(agent.act_batch(seen))[1] == {"early": 1, "late": 1}


def test_a_game_may_use_up_the_moves_that_it_is_given():
    class Popping(Relay):
        def step(self, actions):
            return super().step({agent: actions.pop(agent) for agent in self.agents})

    agent = small("ppo", Popping)
    assert sorted(map(len, zoo.rollouts(agent, 1))) == [1, 3]
    assert zoo.evaluate(agent, 4).returns == zoo.evaluate(agent, 4, env=Relay).returns


def test_only_the_critic_reads_the_state():
    central, local = (small("ppo", SPREAD, critic_state=flag).policy for flag in (True, False))
    assert (central.actor.encoder.size, central.critic.encoder.size, local.critic.encoder.size) == (18, 72, 18)


def test_opponents_are_promoted_in_turn_and_saved():
    settings = {"steps": 1000, "promote_at": -1, "promote_games": 50, "opponents": 3}
    agent = small("ppo", TIC_TAC_TOE, **settings)
    assert metrics_of(agent, out="run")[-1]["promotions"] > 2
    first, second = zoo.resume("run").opponents["weights"].values()
    assert not same_weights(first, second)
    for change in ({"promote_at": 2}, {"promote_games": 5000}):
        assert metrics_of(small("ppo", TIC_TAC_TOE, **settings | change))[-1]["promotions"] == 0
    assert zoo.evaluate(agent, 10).info["seat"] == 0.5


def test_self_play_turns_a_two_player_table_into_a_duel():
    rps = "pettingzoo:pettingzoo.classic.rps_v2"
    with pytest.warns(UserWarning, match="self_play is on"):  # The mean of its players' returns is always 0.
        assert trained("ppo", rps).spaces.seats == 1
    assert "self_play=true" in advice_on(trained("ppo", rps, self_play=False))
    assert not small("ppo", SPREAD).settings.self_play


@pytest.mark.parametrize("env", [SPREAD, TIC_TAC_TOE])
def test_from_the_command_line(env):
    run = cli("train", "ppo", env, *flags("ppo"), "--json").json["run"]
    assert cli("eval", run, "--episodes", 2, "--json").json["episodes"] == 2
    assert cli("enjoy", run, "--episodes", 1, "--json").json["frames"] > 3


def test_training_limit_cuts_a_game_in_training_only():
    agent = small("ppo", SPREAD, training_limit=5)
    assert {row["episode_length"] for row in metrics_of(agent)} == {5}
    assert zoo.evaluate(agent, 1).lengths == [25]
