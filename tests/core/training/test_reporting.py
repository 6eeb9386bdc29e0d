import io
import re
import time
import warnings
from pathlib import Path

import pytest
from rich.console import Console

import zoo
from support import small
from toy_envs import Wander
from zoo.training import progress
from zoo.training.sparklines import bar_rows, sparkline
from zoo_agents.epo.display import fitness_row


class Sluggish(Wander):
    pause = 0.0

    def step(self, action):
        time.sleep(self.pause)
        return super().step(action)


def test_a_slow_first_cycle_shows_its_steps_as_they_come(monkeypatch, capsys):
    monkeypatch.setattr(progress, "HEARTBEAT_SECONDS", 0.02)
    monkeypatch.setattr(progress, "PLAIN_LINE_SECONDS", (0.05, 0.05))
    agent = small("ppo", Sluggish, num_envs=4, steps=64, evaluations=1, eval_episodes=1, score_episodes=0)
    monkeypatch.setattr(Sluggish, "pause", 0.01)
    agent.train(progress=True)
    lines = capsys.readouterr().err.splitlines()
    steps = [int(re.match(r"step (\d+)/64", line)[1]) for line in lines]
    assert len({step for step in steps if 0 < step < 64}) > 1 and steps == sorted(steps) and " best " in lines[-1]


@pytest.mark.parametrize("budget", [{"steps": 512}, {"minutes": 0.01}], ids=["steps", "minutes"])
def test_a_terminal_shows_the_curve_the_speed_and_the_time_left(budget):
    console = Console(file=io.StringIO(), force_terminal=True, color_system=None, _environ={"TERM": "xterm"})
    agent = small("ppo", evaluations=0, score_episodes=0)
    agent.begin_learning()
    outcome = agent.train(**budget, callback=progress.Progress(agent, console))
    last = console.file.getvalue().rpartition("steps ")[2]
    assert f" {outcome.steps:,}/" in last and re.search(r"curve +[▁-█]+ ", last)
    assert re.search(r"elapsed, 0s left, [1-9][\d,]* steps/s", last)


def test_the_curve_and_the_population_are_pictures():
    assert sparkline([9, 0, 9, 3, 0, 7], 3) == "▁▄█" and sparkline([2, 2], 9, ascii_only=True) == "__"
    assert bar_rows([0, 15, 7], 2) == [" █ ", "▁██"]
    console = Console(file=io.StringIO())
    console.print(fitness_row([0, None, 15], 2))
    assert console.file.getvalue().splitlines() == ["      ██ ", "▁▁    ██  0 to 15.0; gene 2 acts"]


def test_tracking_from_python_makes_a_run_as_the_flag_does():
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    with pytest.raises(zoo.UsageError, match="tensorboard or wandb"):
        small("ppo").train(track="diary")
    with pytest.raises(zoo.UsageError, match="not both"):
        small("ppo").train(9, minutes=1, track="tensorboard")
    run = small("dqn", steps=128).train(track="tensorboard").run
    assert list(Path("runs").iterdir()) == [run]
    assert EventAccumulator(str(run / "tensorboard")).Reload().Scalars("episode_return")[-1].step == 128


def test_only_an_info_key_that_never_came_is_reported():
    with warnings.catch_warnings(record=True) as caught:
        small("ppo", "Match", steps=64, log_info=("is_success", "is_sucess")).train()
    (message,) = [str(warning.message) for warning in caught if "log_info" in str(warning.message)]
    assert "'is_sucess' never" in message and "is_success" not in message
