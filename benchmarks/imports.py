"""Scores a folder of RL Zoo models, and times importing one against loading it in Stable-Baselines3.

python benchmarks/imports.py MODELS [--episodes 100] [--import gymnasium_robotics] [--only scores|time]

MODELS holds a folder for each model, with its zip and RL Zoo's files.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import zoo

PROCESSES, CALLS = 5, 30


def score(folders: list[Path], episodes: int, imports: list[str]) -> None:
    print("| Model | Played on | Score | Standard error |\n|---|---|---|---|")
    for folder in folders:
        try:
            model = zoo.load(folder, imports=imports)
            result = zoo.evaluate(model, episodes)
        except zoo.ZooError as error:
            print(f"| {folder.name} | {error} | | |")
            continue
        spread = f"{result.mean_reward:,.1f} ± {result.std_reward:,.1f}"
        print(f"| {folder.name} | {model.task.id} | {spread} | {result.standard_error:,.1f} |", flush=True)


def compare(name: str, ours, theirs, repeats: int) -> None:
    """They take turns, so that both meet the same load on the machine."""
    seconds: dict[object, list[float]] = {ours: [], theirs: []}
    for _ in range(repeats):
        for run, times in seconds.items():
            started = time.perf_counter()
            run()
            times.append(time.perf_counter() - started)
    own, other = (statistics.median(times) for times in seconds.values())
    print(f"| {name} | {own:.3f} s | {other:.3f} s | {own / other:.2f} |", flush=True)


def time_import(folder: Path) -> None:
    """On a small model that today's Stable-Baselines3 has just saved, since it cannot load all the old ones."""
    from stable_baselines3 import PPO

    path = folder / "model.zip"
    PPO("MlpPolicy", "CartPole-v1").learn(2048).save(path)
    importing = ["-m", "zoo_cli", "import", path, "--env", "CartPole-v1", "--out", folder / "imported"]
    loading = ["-c", f"from stable_baselines3 import PPO; PPO.load({str(path)!r})"]

    def python(words: list[object]):
        return lambda: subprocess.run([sys.executable, *map(str, words)], check=True, capture_output=True)

    print("| | Ours | Stable-Baselines3 | Ratio |\n|---|---|---|---|")
    compare("`zoo import`, a whole process", python(importing), python(loading), PROCESSES)
    compare("`zoo.load`, a call", lambda: zoo.load(path, env="CartPole-v1"), lambda: PPO.load(path), CALLS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", type=Path)
    parser.add_argument("--episodes", type=int, default=100)
    parser.add_argument("--import", dest="imports", action="append", default=[])
    parser.add_argument("--only", choices=["scores", "time"])
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    if arguments.only != "time":
        folders = sorted(path for path in arguments.models.iterdir() if path.is_dir())
        score(folders, arguments.episodes, arguments.imports)
    if arguments.only != "scores":
        with tempfile.TemporaryDirectory() as scratch:
            time_import(Path(scratch))


if __name__ == "__main__":
    main()
