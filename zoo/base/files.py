"""Atomic writes, which survive a kill, and reads that check what they are given."""

import hashlib
import itertools
import json
import os
import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from zoo.base.text import size_in_bytes
from zoo.base.untrusted import as_damage, read_file, refuse_lfs_pointer
from zoo.errors import UsageError, ZooError, quoted

MAX_JSON_BYTES = 4 << 20
MAX_JSON_DEPTH = 64
CHECKSUM = "weights_sha256"
READER_SECONDS = 5.0
_HELD_OPEN = (5, 32)
"""Windows' codes for a denied access and a sharing violation."""
Writer = Callable[[Path], object]
"""Writes a file at the path that it is given."""


def slug(text: str) -> str:
    """Text as a folder or repository name that every system and the Hub accept."""
    return re.sub(r"[^A-Za-z0-9_]+", "-", text).strip("-")[:80] or "env"


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn a failure to write into a one-line error."""
    try:
        yield
    except OSError as error:
        raise ZooError(f"Cannot write {path}: {error.strerror or error}.") from error


def _replace(source: Path, target: Path) -> None:
    """Windows refuses for as long as a reader or a virus scanner has either file open, so that is waited out."""
    deadline = time.monotonic() + READER_SECONDS
    while True:
        try:
            return os.replace(source, target)
        except PermissionError as error:
            if getattr(error, "winerror", None) not in _HELD_OPEN or time.monotonic() > deadline:
                raise
        time.sleep(0.02)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a scratch path to write; it takes the place of `path` only if the block succeeds."""
    scratch = path.with_name(f".{path.stem}.{os.getpid()}.part{path.suffix}")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield scratch
            _replace(scratch, path)
        finally:
            scratch.unlink(missing_ok=True)


def remove_scratch(folder: Path) -> None:
    """Delete what `replacing` left behind when it was killed."""
    for path in folder.glob(".*.part.*"):
        if not re.fullmatch(r"\..+\.\d+\.part\.(jsonl?|incoming)", path.name):
            continue
        if path.suffix == ".incoming":  # safetensors made a scratch file of its own in the same write.
            for leftover in folder.glob(".tmp??????"):
                leftover.unlink(missing_ok=True)
        path.unlink(missing_ok=True)


def write_with(path: Path, write: Writer) -> None:
    with replacing(path) as scratch:
        write(scratch)
        with open(scratch, "r+b") as file:
            os.fsync(file.fileno())


def write_bytes(path: Path, data: bytes) -> None:
    write_with(path, lambda scratch: scratch.write_bytes(data))


def json_bytes(path: Path, value: Mapping[str, Any], spare: int = 0) -> bytes:
    """What `write_json` writes. It refuses what `read_json` would, or what leaves less than `spare` bytes to grow."""
    if _depth(dict(value)) > MAX_JSON_DEPTH:
        raise UsageError(f"{path} would be nested more than {MAX_JSON_DEPTH} deep, which is the limit.")
    lines = {key: f"  {json.dumps(key)}: {json.dumps(item, allow_nan=False)}" for key, item in value.items()}
    data = ("{\n" + ",\n".join(lines.values()) + "\n}\n").encode()
    if len(data) + spare > MAX_JSON_BYTES:
        largest = max(lines, key=lambda key: len(lines[key]))
        raise UsageError(
            f"{path} would take {size_in_bytes(len(data))}, and the limit is {size_in_bytes(MAX_JSON_BYTES - spare)}. "
            f"Its largest entry is {quoted(largest)}."
        )
    return data


def write_json(path: Path, value: Mapping[str, Any]) -> None:
    """One top-level key to a line: readable, and short even with long lists."""
    write_bytes(path, json_bytes(path, value))


def _depth(value: Any) -> int:
    """How deeply lists and dicts are nested. It goes level by level, so no input can exhaust the stack."""
    depth = 0
    level = [value]
    while containers := [item for item in level if isinstance(item, dict | list)]:
        level = []
        for container in containers:
            level += container.values() if isinstance(container, dict) else container
        depth += 1
    return depth


def read_json(path: Path) -> dict[str, Any]:
    """A JSON object of bounded size and depth."""
    with as_damage(path, "JSON"):
        value = json.loads(read_file(path, MAX_JSON_BYTES))
    if not isinstance(value, dict) or _depth(value) > MAX_JSON_DEPTH:
        raise UsageError(f"{path} must be a JSON object nested at most {MAX_JSON_DEPTH} deep.")
    return value


def checksum(path: Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _incoming(tensors_path: Path) -> Path:
    return tensors_path.with_name(f".{tensors_path.name}.incoming")


def write_pair(json_path: Path, document: dict[str, Any], tensors_path: Path, write_tensors: Writer) -> str:
    """Atomically replace a JSON file and the tensors whose checksum it holds, and return that checksum.

    The new tensors are first written under a temporary name. Replacing the JSON commits the change. If a kill comes
    before the tensors are renamed, `paired_tensors` finds them under the temporary name.
    """
    incoming = _incoming(tensors_path)
    with writing(tensors_path):
        # Finish an earlier write that was killed after its commit, before its tensors are overwritten.
        if incoming.is_file() and json_path.exists() and checksum(incoming) == read_json(json_path).get(CHECKSUM):
            _replace(incoming, tensors_path)
        write_with(incoming, write_tensors)
        digest = checksum(incoming)
        write_json(json_path, {**document, CHECKSUM: digest})
        _replace(incoming, tensors_path)
    return digest


def paired_tensors(document: dict[str, Any], tensors_path: Path) -> Path:
    """The file whose checksum `document` holds."""
    of_other_ranks = tensors_path.parent.glob(f"*{tensors_path.stem}.rank-*")
    for path in itertools.chain([tensors_path, _incoming(tensors_path)], of_other_ranks):
        if path.is_file() and checksum(path) == document.get(CHECKSUM):
            return path
    if tensors_path.is_file():
        refuse_lfs_pointer(tensors_path)
    problem = "fails its checksum: it is corrupt or incomplete" if tensors_path.exists() else "is missing"
    raise UsageError(f"{tensors_path} {problem}. Fetch or save it again.")
