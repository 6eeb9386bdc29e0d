"""A run's folder: naming it, keeping other writers out, and its metrics."""

import itertools
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from zoo.base.files import CHECKSUM, read_json, remove_scratch, slug, write_bytes, writing
from zoo.base.machine import process_rank
from zoo.errors import UsageError
from zoo.models.folder import RUN_STATE, current_config, is_number

RUNS = Path("runs")
MODEL = "model"
METRICS = "metrics.jsonl"
CHECKPOINTS = "checkpoints"
STATE = RUN_STATE
STATE_TENSORS = "state/state.safetensors"
_LOCK = ".lock"


def run_prefix(agent: str, env: str | None) -> str:
    return f"{slug(agent)}-{slug(env or 'custom')}"


def run_folders() -> list[Path]:
    """Those under runs/, with the one that was saved last first."""
    states = [*RUNS.glob(f"*/{STATE}"), *RUNS.glob(f"*/seed-*/{STATE}")]
    return [state.parents[1] for state in sorted(states, key=lambda path: path.stat().st_mtime_ns, reverse=True)]


def claim_new(agent: str, env: str | None) -> Path:
    """Create runs/<agent>-<env>-<n>. Only one `mkdir` can succeed, so runs started together get different folders."""
    prefix = run_prefix(agent, env)
    suffixes = [path.name.removeprefix(f"{prefix}-") for path in RUNS.glob(f"{prefix}-*")]
    taken = [int(suffix) for suffix in suffixes if suffix.isdecimal()]
    for number in itertools.count(max(taken, default=0) + 1):
        folder = RUNS / f"{prefix}-{number}"
        with suppress(FileExistsError), _writing_in(RUNS):
            folder.mkdir(parents=True)
            break
    return folder


@contextmanager
def new_run_folder(agent: str, env: str | None) -> Iterator[Path]:
    folder = claim_new(agent, env)
    try:
        yield folder
    finally:
        with suppress(OSError):  # Succeeds only if the run failed before it wrote anything.
            folder.rmdir()


@contextmanager
def _writing_in(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if isinstance(error, FileExistsError) and folder.is_dir():
            raise  # The folder is writable, and only that name is taken.
        raise UsageError(f"Cannot write in {folder}: {error.strerror}. Make it writable, or use another.") from error


def require_unused(folder: Path) -> None:
    if (folder / STATE).exists():
        raise UsageError(f"{folder} already holds a run. Continue it with `zoo resume`, or choose another folder.")
    if folder.is_file() or any((folder / name).exists() for name in (MODEL, METRICS)):
        raise UsageError(f"{folder} is in use, and a run would overwrite what is there. Choose another folder.")


def require_own(folder: Path, checksum: str | None) -> None:
    """Refuse to write over anything but the state with that checksum."""
    if not (folder / STATE).exists():
        require_unused(folder)
    elif read_state(folder).get(CHECKSUM) != checksum:
        raise UsageError(
            f"{folder} no longer holds this agent's run as it left it: the run has gone further, or another has taken "
            "its place. Resume it again, or give `out` a new folder."
        )


def require_outside_runs(folder: Path | str, own_run: Path | None) -> None:
    """Refuse to save a model as a run's folder, or over the model of any run but the agent's own."""
    path = Path(folder).expanduser().resolve()
    is_a_runs_model = path.name == MODEL and (path.parent / STATE).exists()
    if (path / STATE).exists() or (is_a_runs_model and path.parent != (own_run and own_run.resolve())):
        raise UsageError(f"{folder} belongs to a run, whose own model would be lost or hidden. Choose another folder.")


def as_shown(folder: Path) -> Path:
    """An absolute path as a user would type it here."""
    return folder.relative_to(Path.cwd()) if folder.is_relative_to(Path.cwd()) else folder


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other writers out. The system releases the lock if the process dies, so a killed run can resume."""
    from filelock import FileLock, Timeout

    lock = FileLock(folder / _LOCK)
    with _writing_in(folder):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(timeout=0)
        except Timeout:
            raise UsageError(f"Another process is training in {folder}, or pushing it. Wait, or stop it.") from None
    try:
        if (folder / STATE).exists():
            for inside in (folder, folder / MODEL, (folder / STATE).parent):
                remove_scratch(inside)
        yield
    finally:
        lock.release()


def state_files(folder: Path, rank: int = 0) -> tuple[Path, Path]:
    """The JSON and the tensors in which one of a run's processes saves its state."""
    document, tensors = folder / STATE, folder / STATE_TENSORS
    if not rank:
        return document, tensors
    return document.with_suffix(f".rank-{rank}.json"), tensors.with_suffix(f".rank-{rank}.safetensors")


def read_state(folder: Path) -> dict[str, Any]:
    """Rank 0's state or, on a machine that cannot see it, this process's own."""
    path = next((path for path in (folder / STATE, state_files(folder, process_rank())[0]) if path.exists()), None)
    if path is None:
        hint = "To train a model further, use `zoo train --from`." if folder.is_dir() else "Check the path."
        raise UsageError(f"{folder} is not a run: it has no {STATE}. {hint}")
    return current_config(read_json(path), path)


def metric_lines(folder: Path) -> Iterator[bytes]:
    if (folder / METRICS).is_file():
        with open(folder / METRICS, "rb") as file:
            yield from file


def metric_row(line: bytes) -> dict[str, Any]:
    """It is empty for a damaged line, such as a kill may leave."""
    try:
        row = json.loads(line)
    except (ValueError, RecursionError):
        return {}
    return row if isinstance(row, dict) and is_number(row.get("step")) else {}


def read_metrics(folder: Path) -> Iterator[dict[str, Any]]:
    """The whole rows of metrics.jsonl."""
    return filter(None, map(metric_row, metric_lines(folder)))


def _line(row: Mapping[str, Any]) -> bytes:
    return json.dumps(row, default=lambda array: array.tolist()).encode() + b"\n"


def rewind_metrics(folder: Path, step: int) -> None:
    """Drop what was logged after the checkpoint, so that a resumed run draws one curve."""
    write_bytes(folder / METRICS, b"".join(_line(row) for row in read_metrics(folder) if row["step"] <= step))


def append_metrics(folder: Path, row: Mapping[str, Any]) -> None:
    with writing(folder / METRICS), open(folder / METRICS, "ab") as file:
        file.write(_line(row))
