"""Checks that short seeded runs end with the same weights as they do at another commit.

    python benchmarks/same_weights.py [COMMIT] [--only TEXT]

Run it after a change that should not alter what is learned. COMMIT is HEAD unless you name another.
"""

import argparse
import hashlib
import json
import subprocess
import sys

from releases import ROOT, full_name, variables_for

WORK = ROOT / "benchmarks" / "work" / "same-weights"

BRIEF = {"steps": 1500, "num_envs": 8, "workers": 1, "threads": 1, "evaluations": 0, "score_episodes": 0}
ON_POLICY = {"horizon": 32, "minibatch": 64, "epochs": 2}
EVOLVING = ON_POLICY | {"evolve_every": 1, "fitness_episodes": 1, "gate": "open"}
REPLAY = {"warmup": 200, "minibatch": 16, "updates_per_step": 0.03}
PIXELS = {"pixels": True, "pixel_size": 16, "steps": 500}
UNAIDED = {"entropy_schedule": "constant", "gamma": 0.99}
"""Switches off the help that a task without a preset gets and that would act in so short a run."""
RUNS = [
    ("ppo", "LunarLander-v3", {"steps": 9000, "num_envs": 32}),
    ("ppo", "CartPole-v1", ON_POLICY | {"core": "lstm", "schedule": "adaptive", "normalise_advantages": "moving"}),
    ("ppo", "CartPole-v1", ON_POLICY | {"collection": "episodes", "advantage": "episode_return", "critic": "none"}),
    ("ppo", "Pendulum-v1", ON_POLICY | {"activation": "elu", "value_clip": "classic", "stop_kl": 0.001}),
    ("ppo", "Pendulum-v1", ON_POLICY | {"head": "beta", "critic": "hl_gauss", "slow_critic": 0.9, "loss": "spo"}),
    ("ppo", "Taxi-v4", ON_POLICY | {"activation": "tanh", "precision": "bfloat16", "reward_clip": 5}),
    ("ppo", "CartPole-v1", ON_POLICY | PIXELS | UNAIDED | {"frame_stack": 2}),
    ("ppo", "pettingzoo:mpe2.simple_spread_v4", ON_POLICY | {"steps": 600}),
    ("ppo", "pettingzoo:pettingzoo.classic.tictactoe_v3", ON_POLICY | {"promote_games": 20, "promote_at": -1}),
    ("epo", "LunarLander-v3", {"steps": 9000, "num_envs": 32}),
    ("epo", "CartPole-v1", EVOLVING | {"gene_spread": 1, "follower_entropy": 2, "evaluations": 2, "eval_episodes": 3}),
    ("epo", "CartPole-v1", EVOLVING | {"collection": "episodes", "episodes": 2, "conditioning": "film"}),
    ("epo", "CartPole-v1", EVOLVING | {"core": "gru", "diversity": 0.1, "spr": 1, "shrink_every": 2}),
    ("epo", "Pendulum-v1", EVOLVING | {"learn_genes": True, "repulsion": 0.1, "spr": 1, "gene_spread": 1}),
    ("wm-ppo", "CartPole-v1", ON_POLICY),
    ("wm-ppo", "Taxi-v4", ON_POLICY | {"sequence_length": 8, "depth": 2, "averaging": 0.9, "copy_back_every": 2}),
    ("wm-ppo", "Pendulum-v1", ON_POLICY | {"optimiser": "adopt_atan2", "steps": 2000}),
    ("wm-ppo", "CartPole-v1", ON_POLICY | {"evolve_every": 1, "evolve_pairs": 2}),
    ("sac", "Pendulum-v1", REPLAY),
    ("dqn", "CartPole-v1", REPLAY),
    ("dqn", "Taxi-v4", REPLAY | {"frame_stack": 2}),
    ("dpi", "CartPole-v1", REPLAY),
    ("dpi", "Pendulum-v1", REPLAY | PIXELS | {"distractor": "video", "shift": 1}),
]


def digests(names: list[str]) -> dict[str, str]:
    """Train each run with whichever policy-zoo is first on the path, and give a checksum of its weights."""
    import zoo

    found = {}
    for name in names:
        agent_name, env, settings = json.loads(name)
        agent = zoo.make(agent_name, env, seed=1, **BRIEF | settings)
        agent.train()
        data = b"".join(key.encode() + tensor.numpy().tobytes() for key, tensor in sorted(agent.weights().items()))
        found[name] = hashlib.sha256(data).hexdigest()
    return found


def digests_at(commit: str, names: list[str]) -> dict[str, str]:
    record = WORK / f"{full_name(commit)}.json"
    known = json.loads(record.read_text()) if record.exists() else {}
    if missing := [name for name in names if name not in known]:
        command = [sys.executable, __file__, "--train", json.dumps(missing)]
        output = subprocess.check_output(command, env=variables_for(commit), text=True)
        known |= json.loads(output.splitlines()[-1])
        WORK.mkdir(parents=True, exist_ok=True)
        record.write_text(json.dumps(known))
    return known


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit", nargs="?", default="HEAD")
    parser.add_argument("--only", default="", help="Only the runs whose description holds this text.")
    parser.add_argument("--train", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.train:
        print(json.dumps(digests(json.loads(arguments.train))))
        return 0
    names = [name for name in map(json.dumps, RUNS) if arguments.only in name]
    before = digests_at(arguments.commit, names)
    after = digests(names)
    different = [name for name in names if before[name] != after[name]]
    for name in different:
        print("Differs:", name)
    print(f"{len(names) - len(different)} of {len(names)} runs give the same weights as {arguments.commit}.")
    return 1 if different else 0


if __name__ == "__main__":
    sys.exit(main())
