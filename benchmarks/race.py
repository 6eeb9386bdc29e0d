"""The race to a score of 200 on LunarLander-v3: us and the peers in turn, each as a whole process.

python benchmarks/race.py [--peers PYTHON]

It takes an hour, and rewrites its table and plot in docs/speed.md.
Without --peers it installs them under benchmarks/work/peers.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from statistics import median
from typing import Any

from harness import WORK, publish, table, timed, train
from processes import ROOT, SIDES, ZOO, compile_packages
from zoo.base.charts import chart, label
from zoo.base.machine import hardware
from zoo.registry import agent_spec
from zoo.training.run_folder import read_metrics

ENV, PAGE, HERE = "LunarLander-v3", "docs/speed.md", WORK / "race"
SEEDS = range(1, 6)
PEERS = {  # By library, and whether it also gets the `training_limit` of `epo`'s preset.
    ("rl-zoo", False): "RL Zoo, its tuned PPO",
    ("sb3", False): "Stable-Baselines3, our settings",
    ("sbx", False): "SBX on EnvPool, our settings",
    ("rl-games", False): "rl-games on EnvPool, our settings",
    ("sb3", True): "Stable-Baselines3, with our limit too",
    ("rl-games", True): "rl-games on EnvPool, with our limit too",
}
PEER_SCRIPT = SIDES / "race_sb3.py"


def install_peers() -> Path:
    python = WORK / "peers/bin/python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", WORK / "peers"], check=True)
    wanted = ["torch==2.13.0", "rl_zoo3", "sbx-rl", "rl-games", "gymnasium[box2d]", "envpool"]
    subprocess.run([python, "-m", "pip", "install", "--quiet", *wanted], check=True)
    return python


def our_settings(agent: str) -> dict[str, Any]:
    spec = agent_spec(agent)
    return spec.settings.layered(spec.preset(ENV)).to_json()


def run_peer(python: Path, name: str, is_limited: bool, seed: int) -> dict[str, Any]:
    folder = HERE / f"{name}{'-limited' if is_limited else ''}-{seed}"
    if name == "rl-zoo":
        command = [python, "-m", "rl_zoo3.train", "--algo", "ppo", "--env", ENV, "--seed", seed, "--log-folder", "."]
        run = timed([*command, "--save-freq", 16_384], folder)
    else:
        script = [SIDES / "race_rl_games.py"] if name == "rl-games" else [PEER_SCRIPT, "train", name]
        limit = {"training_limit": our_settings("epo")["training_limit"]} if is_limited else {}
        run = timed([python, *script, seed, json.dumps(our_settings("ppo") | limit)], folder)
    scores = json.loads(timed([python, PEER_SCRIPT, "score", name, folder], HERE / f"{folder.name}-scores")["stdout"])
    curve = [(moment - run["started"], value) for moment, value in scores["points"]]
    # A peer that never gets there is charged only its whole run.
    reached = scores["reached"] - run["started"] if scores["reached"] else run["seconds"]
    return run | {"mean_reward": scores["score"], "reached": reached, "curve": curve}


def run_ours(seed: int) -> dict[str, Any]:
    early = train(HERE / f"stop-{seed}", "epo", ENV, seed, None, "--stop-at", 200)
    check = timed([*ZOO, "eval", early["run"], "--json"], HERE / f"stop-{seed}-score")
    whole = train(HERE / f"epo-{seed}", "epo", ENV, seed)
    rows = list(read_metrics(whole["run"]))
    curve = [(row["seconds"], row["episode_return"]) for row in rows if row["episode_return"] is not None]
    stopped = {
        "reached": early["seconds"],
        "checked": json.loads(check["stdout"])["mean_reward"],
    }
    return whole | stopped | {"curve": curve}


def middle(runs: list[dict[str, Any]], key: str) -> float:
    return median(run[key] for run in runs)


def spread(runs: list[dict[str, Any]], key: str, digits: int = 0) -> str:
    values = sorted(run[key] for run in runs)
    return f"{median(values):.{digits}f} ({values[0]:.{digits}f} to {values[-1]:.{digits}f})"


def race(python: Path) -> None:
    ours, peers = [], {peer: [] for peer in PEERS}
    for seed in SEEDS:  # In turn, so that a machine that drifts in speed treats everyone alike.
        ours.append(run_ours(seed))
        for peer, runs in peers.items():
            runs.append(run_peer(python, *peer, seed))

    def whole(runs: list[dict[str, Any]]) -> list[str]:
        ratio = middle(runs, "seconds") / middle(ours, "seconds")
        return [spread(runs, "seconds"), f"{ratio:.1f}×", spread(runs, "mean_reward")]

    everyone = {"`zoo train epo`": ours} | {PEERS[peer]: runs for peer, runs in peers.items()}
    rows = [
        (
            name, spread(runs, "reached", 1), f"{middle(runs, 'reached') / middle(ours, 'reached'):.1f}×",
            *(whole(runs) if runs in (ours, peers["rl-zoo", False]) else ["", "", ""]),
            f"{middle(runs, 'peak_mb'):.0f}",
        )
        for name, runs in everyone.items()
    ]  # fmt: skip
    header = ("", "Seconds to 200", "Over ours", "Seconds in all", "Over ours", "Final score", "Peak MB")
    checked = f"On fresh seeds, the models that `--stop-at 200` left scored {spread(ours, 'checked')}."
    publish(PAGE, "race", f"{table(header, rows)}\n\n{checked} Hardware: {hardware()}.")

    with chart(ROOT / "docs/speed.png", size=(8, 4.6)) as (axes,):
        for index, (name, runs) in enumerate(everyone.items()):
            for run in runs:
                title = name.strip("`") if run is runs[0] else None
                axes.plot(*zip(*run["curve"], strict=True), color=f"C{index}", linewidth=1, alpha=0.8, label=title)
        axes.set(xscale="log", ylim=(-300, 320))
        label(axes, ENV, "seconds from the start of the process", "return")
        axes.set_xticks(ticks := [3, 10, 30, 100, 300], map(str, ticks))
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.16), ncols=2)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", type=Path, help="A Python that has the peers installed.")
    peers_python = (parser.parse_args().peers or install_peers()).absolute()
    compile_packages(ROOT)
    race(peers_python)
