"""Games of two: opponents, ratings and recordings."""

from pathlib import Path

import numpy as np
import pytest
from pettingzoo.classic import tictactoe_v3

import zoo
from support import cli, metrics_of, small
from zoo.base.elo import elo

TIC_TAC_TOE = "pettingzoo:pettingzoo.classic.tictactoe_v3"
CONNECT_FOUR = "pettingzoo:pettingzoo.classic.connect_four_v3"


def first_free(seen):
    return int(np.flatnonzero(seen["action_mask"])[0])


@pytest.fixture
def champion():
    return zoo.load("ppo", TIC_TAC_TOE, pretrained=True)


def test_a_rating_is_where_the_odds_are():
    """Three wins in four games are odds of three to one, which Elo's tables put at 191 points."""
    assert elo(3000, 1000, 4000) == pytest.approx(191, abs=1) == -elo(1000, 3000, 4000)
    assert elo(0, 0, 10) == 0 < elo(10, 0, 10) < 600


def test_promotions_do_not_raise_the_rating_of_a_policy_that_learns_nothing():
    settings = {"steps": 3000, "promote_games": 20, "structure": "none", "evaluations": 0, "score_episodes": 0}
    idle = metrics_of(small("ppo", TIC_TAC_TOE, learning_rate=0, **settings))[-1]
    learning = metrics_of(small("ppo", TIC_TAC_TOE, learning_rate=0.01, entropy=0.01, **settings | {"steps": 6000}))[-1]
    assert idle["promotions"] > 10 and abs(idle["rating"]) < 60 < learning["rating"]


def test_a_function_or_a_model_is_the_opponent(champion):
    both_alike = zoo.evaluate(first_free, 2, env=TIC_TAC_TOE, opponent=first_free)
    assert both_alike.returns == [1, -1]  # Whoever begins has a diagonal by the seventh move.
    novice = small("ppo", TIC_TAC_TOE)
    assert zoo.evaluate(novice, 40, opponent=champion).mean_reward < -0.5 < zoo.evaluate(novice, 40).mean_reward
    with pytest.raises(zoo.UsageError):
        zoo.evaluate(small("ppo", CONNECT_FOUR), 1, opponent=champion)
    with pytest.raises(zoo.UsageError, match="game"):
        zoo.evaluate(small("ppo"), 1, opponent=first_free)


def test_a_score_names_its_opponent():
    Path("bot.py").write_text("def eager(seen):\n    return int(seen['action_mask'].argmax())\n")
    assert "eager" in cli("eval", "ppo", TIC_TAC_TOE, "--episodes", 4, "--opponent", "bot.py:eager").out
    assert "random play" in cli("eval", "tictactoe", "--episodes", 4).out


def test_act_takes_pettingzoos_own_observation(champion):
    game = tictactoe_v3.env()
    game.reset(seed=0)
    for move in (0, 3, 1, 4):
        game.step(move)
    assert champion.act(game.last()[0]) == 2


def test_a_recording_shows_each_move():
    recording = zoo.record(first_free, "game.gif", env=TIC_TAC_TOE, opponent=first_free)
    assert recording.frames >= 8 and recording.returns == [1]


@pytest.mark.parametrize(("env", "moves"), [(TIC_TAC_TOE, "cells"), (CONNECT_FOUR, "columns")])
def test_the_moves_of_a_board_are_pointed_at_and_survive_saving(env, moves):
    agent = small("ppo", env, steps=200)
    agent.train()
    agent.save("model")
    assert zoo.load("model").spaces.board_moves == moves
    assert zoo.evaluate(zoo.load("model"), 6).returns == zoo.evaluate(agent, 6).returns
    assert not small("ppo", env, row_actions="none").spaces.board_moves
