"""Large tensors that change a little at a time, saved in pages so that a checkpoint writes only what is new."""

import hashlib
import re
from pathlib import Path

import safetensors.torch
from torch import Tensor

from zoo.base.files import checksum, write_bytes, writing
from zoo.errors import UsageError, quoted

PAGES = "state/pages"
_NAME = re.compile(r"\d+-([0-9a-f]{64})\.safetensors")


class Page(dict[str, Tensor]):
    """Tensors that get a file of their own when they appear in a `state_dict`."""

    checksum: str | None = None
    """Of that file. Whoever changes the tensors must clear it."""


class PageWriter:
    """A file is named by its process and its checksum, so a new checkpoint never changes one that the last needs."""

    def __init__(self, run: Path, rank: int) -> None:
        self.folder = run / PAGES
        self.prefix = f"{rank}-"
        self.found = {path.name for path in self.folder.glob(f"*{self.prefix}*") if self._is_ours(path)}
        self.needed: set[str] = set()

    def _is_ours(self, path: Path) -> bool:
        """A write that was killed leaves the same name behind a dot."""
        return path.name.removeprefix(".").startswith(self.prefix)

    def _name(self, page: Page) -> str:
        return f"{self.prefix}{page.checksum}.safetensors"

    def write(self, page: Page) -> str:
        """Save a page unless its file is there already, and give the file's name."""
        if self._name(page) not in self.found:
            data = safetensors.torch.save(page)
            page.checksum = hashlib.sha256(data).hexdigest()
            write_bytes(self.folder / self._name(page), data)
        self.needed.add(self._name(page))
        return self._name(page)

    def remove_old(self) -> None:
        """Call it once the checkpoint that names the new pages is whole."""
        for name in self.found - self.needed:
            with writing(self.folder / name):
                (self.folder / name).unlink(missing_ok=True)


def read_page(run: Path, name: str) -> Page:
    """Its tensors are mapped from the file, so they take no memory of their own."""
    if not (parts := _NAME.fullmatch(name)):
        raise UsageError(f"The state in {run} is damaged: {quoted(name)} is not the name of a page.")
    path = run / PAGES / name
    if not path.is_file() or checksum(path) != parts[1]:
        raise UsageError(f"{path} is missing, corrupt or incomplete. Copy the whole run again.")
    page = Page(safetensors.torch.load_file(path))
    page.checksum = parts[1]
    return page
