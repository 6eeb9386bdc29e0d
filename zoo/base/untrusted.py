"""Reading a stranger's files: limits on size, and one clear error for any damage."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from zoo.base.files import refuse_lfs_pointer
from zoo.errors import UsageError, ZooError, first_line, printable

MAX_TEXT_BYTES = 1 << 20


@contextmanager
def as_damage(name: object, kind: str) -> Iterator[None]:
    """Whatever goes wrong while a file is interpreted is the file's fault."""
    try:
        yield
    except ZooError:
        raise
    except Exception as error:
        cause = printable(first_line(error)[:200])
        raise UsageError(f"{printable(name)} is damaged, or is not {kind} ({cause}).") from error


def require_size(name: object, size: int, limit: int) -> None:
    if size > limit:
        raise UsageError(f"{printable(name)} holds {size >> 20:,} MiB or more, and the limit is {limit >> 20:,} MiB.")


def require_file(path: Path, limit: int) -> None:
    if not path.is_file():
        raise UsageError(f"{path} is missing, or is not an ordinary file.")
    require_size(path, path.stat().st_size, limit)
    refuse_lfs_pointer(path)


def read_file(path: Path, limit: int) -> bytes:
    try:
        require_file(path, limit)
        return path.read_bytes()
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error


def decode_text(data: bytes) -> str:
    text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: Path) -> str:
    with as_damage(path, "text"):
        return decode_text(read_file(path, MAX_TEXT_BYTES))
