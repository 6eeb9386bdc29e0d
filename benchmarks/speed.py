"""Times every agent and every tool, and prints the tables of docs/speed.md. Keep the machine quiet while it runs.

python benchmarks/speed.py [SECTION]... [--peers PYTHON] [--only TEXT] [--scale 0.1]

Stable-Baselines3, SBX (`sbx-rl`) and RLtools (`rltools[mkl]`) are timed if this Python or one in --peers has them.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

from bench import Bench
from speed_agents import agents
from speed_tools import tools
from zoo.base.machine import hardware

SECTIONS = {"agents": agents, "tools": tools}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sections", nargs="*", help=f"only some of: {', '.join(SECTIONS)}")
    parser.add_argument("--peers", type=Path, action="append", default=[], help="another Python that has peers")
    parser.add_argument("--only", default="", help="measure the rows whose names hold this text")
    parser.add_argument("--scale", type=float, default=1, help="multiply the work, to try the script or to steady it")
    arguments = parser.parse_args()
    for name in set(arguments.sections) - SECTIONS.keys():
        parser.error(f"there is no section {name}")
    with tempfile.TemporaryDirectory() as scratch:
        pythons = [python.absolute() for python in arguments.peers]
        bench = Bench(Path(scratch), arguments.scale, arguments.only, pythons)
        for name in arguments.sections or SECTIONS:
            started = time.monotonic()
            for paragraph in SECTIONS[name](bench):
                print(paragraph, end="\n\n", flush=True)
            print(f"{name} took {time.monotonic() - started:.0f} s.", file=sys.stderr)
    print(f"Hardware: {hardware()}.")


if __name__ == "__main__":
    main()
