"""LunarLander-v3, side by side: us and the peers in turn, each as a whole process. Rewrites docs/speed.md's figures.

python benchmarks/speed.py [--peers PYTHON] [PART]...

Without --peers it installs them from PyPI under benchmarks/work/peers. Keep the machine quiet while it runs.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from statistics import median
from typing import Any

from harness import ROOT, WORK, ZOO, publish, steps_per_second, table, timed, train
from releases import compile_packages
from zoo.base.charts import chart, label
from zoo.base.machine import hardware
from zoo.registry import agent_spec
from zoo.training.run_folder import read_metrics

ENV, PAGE, HERE = "LunarLander-v3", "docs/speed.md", WORK / "speed"
SEEDS = range(1, 6)
PEERS = {  # By library, and whether it also gets the `training_limit` of `epo`'s preset.
    ("rl-zoo", False): "RL Zoo, its tuned PPO",
    ("sb3", False): "Stable-Baselines3, our settings",
    ("sbx", False): "SBX on EnvPool, our settings",
    ("rl-games", False): "rl-games on EnvPool, our settings",
    ("sb3", True): "Stable-Baselines3, with our limit too",
    ("rl-games", True): "rl-games on EnvPool, with our limit too",
}
PEER_SCRIPT = Path(__file__).with_name("peers.py")
UNSCORED = {"evaluations": 0, "score_episodes": 0}
RATE_STEPS = 65_536

ACT = """
import timeit, numpy, zoo
agent, seen = zoo.make("{}", "LunarLander-v3"), numpy.zeros(8, "float32")
print(min(timeit.repeat(lambda: agent.act(seen), number=200, repeat=20)) / 200 * 1e6)
"""
SAC = """
import timeit, torch, zoo
torch.set_num_threads({threads})
shape = dict(hidden=[{width}] * 2, actor_every={every}, minibatch=256, n_step=1)
agent = zoo.make("sac", "Pendulum-v1", evaluations=0, score_episodes=0, **shape)
agent.train(1200)
print(100 / min(timeit.repeat(lambda: agent.learn(100, 3e-4), number=1, repeat=4)))
"""
FLOOR = """
import gc, sys; gc.disable()
import numpy, torch, envpool
pool = envpool.make_gymnasium("LunarLander-v3", num_envs=64)
pool.reset()
for actions in numpy.random.randint(4, size=(int(sys.argv[1]) // 64, 64)): pool.step(actions)
"""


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
        script = [PEER_SCRIPT.with_name("peer_rl_games.py")] if name == "rl-games" else [PEER_SCRIPT, "train", name]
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


def rate(name: str, agent: str, settings: dict[str, Any], *flags: str) -> dict[str, Any]:
    run = train(HERE / name, agent, ENV, 1, UNSCORED | {"steps": RATE_STEPS} | settings, *flags)
    return run | {"rate": steps_per_second(run)}


def rates(python: Path) -> None:
    length = {"steps": 4 * RATE_STEPS}
    # Stable-Baselines3's critic has no settings of its own.
    same = length | {"critic_epochs": 0, "critic_minibatch": 0}
    found: dict[str, list[float]] = {}
    for turn in range(3):
        theirs = [python, PEER_SCRIPT, "rate", json.dumps(our_settings("ppo") | length)]
        for name, value in {
            "Stable-Baselines3": float(timed(theirs, HERE / f"rate-sb3-{turn}")["stdout"]),
            "`ppo` on Gymnasium": rate(f"rate-gym-{turn}", "ppo", same, "--backend", "gymnasium")["rate"],
            "`ppo` on EnvPool": rate(f"rate-ppo-{turn}", "ppo", same)["rate"],
        }.items():
            found.setdefault(name, []).append(value)
    base = median(found["Stable-Baselines3"])
    rows = [(name, f"{median(values):,.0f}", f"{median(values) / base:.1f}×") for name, values in found.items()]
    publish(PAGE, "rates", table(("At identical settings", "Steps/s", "Over Stable-Baselines3"), rows))


def bounds(_: Path) -> None:
    costs = json.loads(timed([sys.executable, Path(__file__).with_name("step_costs.py")], HERE / "costs")["stdout"])
    compiling = costs.pop("compiling")
    rows = [(name, f"{1e6 * seconds:.1f}") for name, seconds in costs.items()]
    note = f"`torch.compile` first spends {compiling:.0f} s compiling."
    publish(PAGE, "bounds", f"{table(('On one core', 'Microseconds a step'), rows)}\n\n{note}")


def scaling(_: Path) -> None:
    cases = {
        "As preset": {}, "Ten times the steps": {"steps": 10 * RATE_STEPS},
        "Ten times the environments": {"num_envs": 320},
        "The same, and ten times the genes": {"num_envs": 320, "population": 80},
    }  # fmt: skip
    runs = {name: rate(f"scale-{index}", "epo", settings) for index, (name, settings) in enumerate(cases.items())}
    rows = [(name, f"{1e6 / run['rate']:.0f}", f"{run['peak_mb']:.0f}") for name, run in runs.items()]
    publish(PAGE, "scaling", table((f"`epo`, {RATE_STEPS:,} steps", "Microseconds a step", "Peak MB"), rows))


def in_turn(commands: dict[str, list[Any]], folder: Path, turns: int, figure: str) -> dict[str, float]:
    """Each command's median `figure`, "seconds" or what it prints. They alternate, as the machine's speed drifts."""
    found: dict[str, list[float]] = {name: [] for name in commands}
    for turn in range(turns):
        for index, (name, words) in enumerate(commands.items()):
            found[name].append(float(timed(words, folder / f"{index}-{turn}")[figure]))
    return {name: median(values) for name, values in found.items()}


def latencies(python: Path) -> None:
    commands = {
        '`python -c "import typer, rich.console"`': [sys.executable, "-c", "import typer, rich.console"],
        "`zoo --help`": [*ZOO, "--help"],
        "`zoo list`": [*ZOO, "list"],
    }
    calls = {"Stable-Baselines3's `predict`": [python, PEER_SCRIPT, "predict"]}
    calls |= {f"`act` of `{agent}`": [sys.executable, "-c", ACT.format(agent)] for agent in ("ppo", "epo")}
    rows = [(name, f"{1000 * s:.0f} ms") for name, s in in_turn(commands, HERE / "start", 15, "seconds").items()]
    rows += [(name, f"{micros:.0f} µs") for name, micros in in_turn(calls, HERE / "call", 5, "stdout").items()]
    publish(PAGE, "latencies", table(("", "Time"), rows))


def sac(python: Path) -> None:
    ways = {"`sac`": (1, 1), "`sac`, `actor_every=2`": (2, 1), "`sac`, two threads": (1, 2)}
    rows = []
    for width in (64, 256):
        commands = {
            name: [sys.executable, "-c", SAC.format(width=width, every=every, threads=threads)]
            for name, (every, threads) in ways.items()
        }
        commands["sb3"] = [python, PEER_SCRIPT, "sac", width]
        *ours, threaded, theirs = in_turn(commands, HERE / f"sac-{width}", 3, "stdout").values()
        compared = [f"{rate:.0f} ({rate / theirs:.1f}×)" for rate in ours]
        rows.append((f"{width}, {width}", f"{theirs:.0f}", *compared, f"{threaded:.0f}"))
    header = ("`hidden`", "Stable-Baselines3", *ways)
    publish("agents/zoo_agents/sac/README.md", "sac", table(header, rows))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", type=Path, help="A Python that has the peers installed.")
    parts = {part.__name__: part for part in (race, rates, bounds, scaling, latencies, sac)}
    parser.add_argument("parts", nargs="*", help=f"Only some of: {', '.join(parts)}.")
    arguments = parser.parse_args()
    peers_python = (arguments.peers or install_peers()).absolute()
    compile_packages(ROOT)
    for name in arguments.parts or parts:
        parts[name](peers_python)
