"""The section `agents` of speed.py: every agent beside the last release, and beside a peer or its simulator."""

import json
from collections.abc import Iterator, Mapping, Sequence
from statistics import geometric_mean, median
from typing import Any, NamedTuple

from bench import RLTOOLS, SB3, SBX, Bench, Peer
from harness import set_flags, table
from processes import LAST_RELEASE, ZOO, answer

SECONDS = 3.0
"""For how long each rate is timed."""
LANDER, PENDULUM = "LunarLander-v3", "Pendulum-v1"
LANDER_STEPS, RLTOOLS_STEPS, PENDULUM_STEPS = 1_250_000, 10_000, 20_000
CHANGED_MEANING = {"accelerate", "episode_limit", "gamma_limit", "gamma_start"}
"""Settings that the last release reads in another way, or lacks. None of them changes the work of a row."""
AS_RLTOOLS = {
    "num_envs": 1,
    "hidden": [64, 64],
    "minibatch": 100,
    "warmup": 100,
    "updates_per_step": 1.0,
    "n_step": 1,
    "gamma": 0.99,
    "target_decay": 0.995,
    "learning_rate": 1e-3,
    "schedule": "constant",
    "initial_temperature": 0.5,
    "normalise_observations": False,
}
WIDE = AS_RLTOOLS | {"hidden": [256, 256], "minibatch": 256, "warmup": 256, "crossq": False, "actor_every": 1}
GREEDY = {"exploration": 0.0001}
"""As for most of a run. A peer skips its network while it acts at random."""
ONE_UPDATE = {"critic_epochs": 0, "critic_minibatch": 0}
"""The peers' critics have no settings of their own."""


class Work(NamedTuple):
    name: str
    agent: str
    env: str
    settings: Mapping[str, Any] = {}
    """On top of the preset."""
    peers: tuple[Peer, ...] = ()
    is_small: bool = False
    """Whether it counts towards the geometric mean of the small tasks, which has one row for each agent."""


WORKS = (
    Work("`sac` at RLtools' settings, Pendulum", "sac", PENDULUM, AS_RLTOOLS, (RLTOOLS, SBX, SB3)),
    Work("`sac` at width 64, Pendulum", "sac", PENDULUM, {}, (SBX, SB3), is_small=True),
    Work("`sac` at width 256, HalfCheetah", "sac", "HalfCheetah-v5", WIDE, (RLTOOLS, SBX, SB3)),
    Work("`dqn`, CartPole", "dqn", "CartPole-v1", GREEDY, (SBX, SB3), is_small=True),
    Work("`dqn`, lander", "dqn", LANDER, GREEDY, (SBX, SB3)),
    Work("`ppo` with a GRU, CartPole without velocities", "ppo", "zoo/CartPoleNoVelocity-v1", is_small=True),
    Work("`ppo`, lander", "ppo", LANDER, ONE_UPDATE, (SBX, SB3)),
    Work("`ppo`, Pong", "ppo", "ALE/Pong-v5"),
    Work("`epo`, CartPole", "epo", "CartPole-v1"),
    Work("`wm-ppo`, CartPole", "wm-ppo", "CartPole-v1", is_small=True),
    Work("`wm-ppo`, lander", "wm-ppo", LANDER),
    Work("`dpi` from state, Pendulum", "dpi", PENDULUM, is_small=True),
    Work("`dpi` from pixels, Pendulum", "dpi", PENDULUM, {"pixels": True}),
)


def rates(bench: Bench) -> Iterator[str]:
    rows, small_gains = [], []
    for work in WORKS:
        if not bench.wants(f"Steps a second of {work.name}"):
            continue
        task = {"agent": work.agent, "env": work.env, "seconds": SECONDS * bench.scale}
        today = answer(bench.job("ours.py", "rate", settings=work.settings, **task))
        equal = {name: value for name, value in today["settings"].items() if name not in CHANGED_MEANING}
        before = answer(bench.job("ours.py", "rate", bench.releases[LAST_RELEASE], settings=equal, **task))
        # Only the two that are likely to be fastest, which come first, to keep the command short.
        installed = [peer for peer in work.peers if peer in bench.pythons][:2]
        others = {
            peer.name: answer(bench.peer_job(peer, "rate", library=peer.module, settings=equal, **task))
            for peer in installed
        } or {"Its simulator alone": today["simulator_rate"]}
        fastest = max(others, key=others.__getitem__)
        gain = today["rate"] / before["rate"]
        if work.is_small:
            small_gains.append(gain)
        ours = (f"{before['rate']:,.0f}", f"{today['rate']:,.0f}", f"{gain:.2f}×")
        rows.append((work.name, *ours, fastest, f"{others[fastest]:,.0f}", f"{today['rate'] / others[fastest]:.2f}×"))
    if rows:
        header = (
            "Steps a second",
            LAST_RELEASE,
            "Today",
            "Gain",
            "Fastest peer or floor",
            "Its steps",
            "Ours over it",
        )
        yield table(header, rows)
    if len(small_gains) > 1:
        yield (
            "On the small tasks of `sac`, `dqn`, `ppo` with a GRU, `wm-ppo` and `dpi`, the gains have a geometric mean "
            f"of {geometric_mean(small_gains):.2f}×, and the least is {min(small_gains):.2f}×."
        )


def summary(name: str, side: str, runs: Sequence[Mapping[str, Any]]) -> tuple[str, ...]:
    def spread(key: str) -> str:
        values = sorted(run[key] for run in runs)
        return f"{median(values):.1f}" + (f" ({values[0]:.1f} to {values[-1]:.1f})" if len(values) > 1 else "")

    missed = sum(run.get("reached") is False for run in runs)
    seeds = f"{len(runs)}, and {missed} did not get there" if missed else str(len(runs))
    return name, side, seeds, spread("seconds"), spread("mean_reward"), f"{max(run['peak_mb'] for run in runs):.0f}"


def commands(bench: Bench, name: str, seeds: int, *words: object) -> Iterator[tuple[str, ...]]:
    """`zoo train` on both releases, which take turns."""
    if not bench.wants(name):
        return
    runs: dict[str, list[dict[str, Any]]] = {side: [] for side in bench.releases}
    for seed in range(1, bench.scaled(seeds) + 1):
        for side, variables in bench.releases.items():
            run = bench.run([*ZOO, "train", *words, "--seed", seed, "--device", "cpu", "--json"], variables)
            runs[side].append(json.loads(run["stdout"]) | run)
    for side, found in runs.items():
        yield summary(name, side, found)


def rltools_run(bench: Bench, name: str) -> Iterator[tuple[str, ...]]:
    if RLTOOLS in bench.pythons and bench.wants(name):
        # The first run may have to compile.
        _, *runs = (bench.peer_job(RLTOOLS, "train", env=PENDULUM, seed=seed) for seed in range(bench.scaled(2) + 1))
        trained = [run | answer(run) | {"seconds": answer(run)["finished"] - run["started"]} for run in runs]
        yield summary(name, "RLtools, without its score", trained)


def whole_runs(bench: Bench) -> Iterator[str]:
    def steps(default: int) -> tuple[object, ...]:
        return () if bench.scale == 1 else ("--steps", bench.scaled(default))

    as_rltools = "`sac`, 10,000 steps of Pendulum at RLtools' settings"
    flags = set_flags(AS_RLTOOLS | {"steps": bench.scaled(RLTOOLS_STEPS), "evaluations": 0})
    lander = ("epo", LANDER, *steps(LANDER_STEPS))
    pendulum = ("sac", PENDULUM, *steps(PENDULUM_STEPS))
    rows = [
        *commands(bench, "`epo`, the lander's default run", 1, *lander),
        *commands(bench, "`epo`, the lander to 200", 5, *lander, "--stop-at", 200),
        *commands(bench, "`sac`, Pendulum's preset to −150", 3, *pendulum, "--stop-at", -150),
        *commands(bench, as_rltools, 1, "sac", PENDULUM, *flags),
        *rltools_run(bench, as_rltools),
    ]
    if rows:
        yield table(("A whole process", "", "Seeds", "Seconds", "Score", "Peak MB"), rows)


def acting(bench: Bench) -> Iterator[str]:
    if not bench.wants("`act` on one observation"):
        return
    rows = []
    for agent in ("ppo", "epo"):
        for side, variables in bench.releases.items():
            rows.append((f"`{agent}`", side, answer(bench.job("ours.py", "act", variables, agent=agent, env=LANDER))))
    if SB3 in bench.pythons:
        rows.append(("PPO", SB3.name, answer(bench.peer_job(SB3, "act", library=SB3.module, agent="ppo", env=LANDER))))
    header = ("`act` on one observation of the lander", "", "Microseconds")
    yield table(header, [(agent, side, f"{micros:.0f}") for agent, side, micros in rows])


def agents(bench: Bench) -> Iterator[str]:
    yield from rates(bench)
    yield from whole_runs(bench)
    yield from acting(bench)
