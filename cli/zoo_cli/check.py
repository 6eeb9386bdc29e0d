"""`zoo check`."""

import dataclasses
from typing import Annotated

from typer import Exit, Option

from zoo.base.text import number
from zoo_cli import options as o
from zoo_cli.output import Report


def check(
    env: o.EnvId,
    seconds: Annotated[float, Option(min=0, max=3600, help="How long to play at random.")] = 3.0,
    one_copy: Annotated[bool, Option("--one-copy", help="Never open a second copy of the environment.")] = False,
    env_args: o.EnvArgs = None,
    wrappers: o.Wrappers = None,
    imports: o.Imports = None,
    as_json: o.Json = False,
) -> None:
    """Play an environment briefly, and report its faults, its speed and the agents that fit. A fault exits 1."""
    report = Report(as_json)
    from zoo.envs.task import Task
    from zoo.study.check import check as examine

    found = examine(Task.of(env, o.env_arguments(env_args), wrappers or (), imports or ()), seconds, one_copy)
    report.json(dataclasses.asdict(found))
    for fault in found.faults:
        report.line(f"Fault: {fault}", "red")
    for note in found.notes:
        report.line(f"Note: {note}", "yellow")
    speed = found.steps_per_second and f"{found.steps_per_second:,.0f} steps/s, for one copy on one core"
    played = found.episodes and f"{found.episodes:,} episodes, with a mean return of {number(found.mean_return)}"
    report.facts({**found.spaces, "speed": speed, "random play": played, **found.choices})
    if found.agents:
        report.line("")
        report.table(("agent", "fits"), [(name, f"no: {why}" if why else "yes") for name, why in found.agents.items()])
    if found.faults:
        raise Exit(1)
    report.line("No faults were found.", "bold")
