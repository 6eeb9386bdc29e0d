"""What the sections of speed.py are given: the releases, the peers, the size of the work and a scratch folder."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from processes import LAST_RELEASE, ROOT, SIDES, export, measure, variables_for

FIND = "import importlib.util, sys; print(*filter(importlib.util.find_spec, sys.argv[1:]))"


class Peer(NamedTuple):
    name: str
    module: str
    script: str


RLTOOLS = Peer("RLtools", "rltools", "compiled.py")
SBX = Peer("SBX", "sbx", "baselines.py")
SB3 = Peer("Stable-Baselines3", "stable_baselines3", "baselines.py")
PEERS = (RLTOOLS, SBX, SB3)


class Bench:
    def __init__(self, scratch: Path, scale: float, only: str, pythons: Sequence[Path]) -> None:
        self.scratch = scratch
        self.scale = scale
        self.only = only
        self.today = variables_for(ROOT)
        self.pythons: dict[Peer, Path] = {}
        """The interpreter of each peer that is installed."""
        for python in (Path(sys.executable), *pythons):
            found = subprocess.check_output([python, "-c", FIND, *(peer.module for peer in PEERS)], text=True).split()
            self.pythons |= {peer: python for peer in PEERS if peer.module in found}

    @cached_property
    def releases(self) -> dict[str, dict[str, str]]:
        """The environment variables of the last release, and then today's."""
        return {LAST_RELEASE: variables_for(export(LAST_RELEASE, self.scratch / "release")), "Today": self.today}

    def wants(self, row: str) -> bool:
        """Whether `--only` lets this row be measured. It is then announced."""
        if is_wanted := self.only in row:
            print(row, file=sys.stderr)
        return is_wanted

    def scaled(self, amount: int) -> int:
        return max(1, round(amount * self.scale))

    def folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def run(self, command: Sequence[object], variables: Mapping[str, str] | None = None) -> dict[str, Any]:
        return measure(command, self.folder(), variables or self.today)

    def job(
        self, script: str, name: str, variables: Mapping[str, str] | None = None, /, **arguments: Any
    ) -> dict[str, Any]:
        """Run a function of a script in sides/, in a process of its own."""
        return self.run([sys.executable, SIDES / script, name, json.dumps(arguments, default=str)], variables)

    def peer_job(self, peer: Peer, name: str, /, **arguments: Any) -> dict[str, Any]:
        return self.run([self.pythons[peer], SIDES / peer.script, name, json.dumps(arguments, default=str)])
