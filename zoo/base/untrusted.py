"""Reading a stranger's files: limits on size, and one clear error for any damage."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from zoo.errors import UsageError, ZooError, first_line, printable

MAX_TEXT_BYTES = 1 << 20
_LFS_POINTER = b"version https://git-lfs"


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


def refuse_lfs_pointer(path: Path) -> None:
    """A clone made without Git LFS has a few lines of text in place of each large file."""
    with suppress(OSError), open(path, "rb") as file:
        if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
            raise UsageError(
                f"{path} is only a Git LFS pointer, not the file itself. Run `git lfs install` and `git lfs pull` in "
                "its repository, or give the model's Hub id."
            )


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


def read_text(path: Path) -> str:
    with as_damage(path, "text"):
        data = read_file(path, MAX_TEXT_BYTES)
        text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    return text.replace("\r\n", "\n").replace("\r", "\n")
