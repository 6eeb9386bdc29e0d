"""Running the package as it was at another commit."""

import compileall
import os
import subprocess
import tarfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
FIRST_RELEASE = "f018b90"


def full_name(commit: str) -> str:
    return subprocess.check_output(["git", "rev-parse", commit], cwd=ROOT, text=True).strip()


def compile_packages(tree: Path) -> None:
    """As pip does for every other library. Python may be set not to keep bytecode, and would compile at each start."""
    for folder in ("zoo", "agents", "cards", "cli"):
        compileall.compile_dir(tree / folder, quiet=1)


def variables_for(commit: str) -> dict[str, str]:
    """Environment variables under which Python imports that commit's packages."""
    tree = ROOT / "benchmarks" / "work" / "trees" / full_name(commit)
    if not tree.exists():
        tree.parent.mkdir(parents=True, exist_ok=True)
        packed = tree.with_suffix(".tar")
        subprocess.run(["git", "archive", commit, "--output", packed], cwd=ROOT, check=True)
        with tarfile.open(packed) as archive:
            archive.extractall(tree, filter="data")
        compile_packages(tree)
    return {**os.environ, "PYTHONPATH": os.pathsep.join(str(tree / part) for part in (".", "agents", "cards", "cli"))}
