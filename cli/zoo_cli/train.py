"""`zoo train` and `zoo resume`."""

import os
import tempfile
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from zoo.base.machine import is_rank_zero
from zoo.errors import UsageError, quoted
from zoo.locate import Located
from zoo.models.folder import variant
from zoo.registry import choosers
from zoo.settings import read_limits
from zoo.training import run_folder
from zoo.variants import find_agent
from zoo_cli import options as o
from zoo_cli.jobs import Job, Session
from zoo_cli.output import Report, stdout_to_stderr
from zoo_cli.runs import choose, continue_run, start_job, would_spread

STARTED = time.time()

Processes = Annotated[int | None, Option(min=1, max=256, metavar="N", help="Train in this many processes at once.")]
Track = Annotated[list[str] | None, Option(metavar="NAME", help="Also log to tensorboard or wandb.")]
VideoEvery = Annotated[str | None, Option(metavar="N", help="Record the policy every this many steps.")]
Minutes = Annotated[float | None, Option(metavar="N", help="Train for this long instead of a number of steps.")]
OwnEnv = Annotated[str | None, Option("--env", metavar="ENV", help="The run's environment, if it was made in Python.")]
StopAt = Annotated[float | None, Option(metavar="SCORE", help="End once an evaluation confirms this score.")]


def _steps_or_minutes(steps: str | None, minutes: float | None) -> None:
    if steps is not None and minutes is not None:
        raise UsageError("Give either --steps or --minutes, not both.")


def _starting_point(text: str, job: Job) -> Located:
    if Path(text).expanduser().exists():
        return o.find_saved([text])
    if text != "pretrained":
        return o.find_saved(text.split())
    with stdout_to_stderr():
        name = f"{job.task().id}{variant({'settings': job.settings})}"
    return o.find([find_agent(job.agent).family, name], pretrained=True)


def _checked(job: Job) -> tuple[Job, Any]:
    """For seeds and ranks. It finds mistakes once, and pins the task that all of them must then make."""
    from zoo.training.cloning import read_demonstrations

    with stdout_to_stderr():
        if job.agent in choosers():
            with closing(job.make_agent()) as guess:
                choose(guess, job.session.minutes)
            job = job.as_chosen(guess)
        job, agent = job.pinned()
        job.session.callbacks(agent)
        if job.demos is not None:
            read_demonstrations(agent, job.demos)
    if agent.task.one_copy and not agent.task.source.is_vector:
        raise UsageError("--seeds and --processes run several copies at once, and this environment has only one.")
    agent.task.source.close()
    return job, agent


def train(
    agent: o.AgentName,
    env: o.EnvId,
    steps: o.Steps = None,
    seed: Annotated[int, Option(help="On a CPU, the same seed gives the same weights.")] = 0,
    out: Annotated[Path | None, Option(metavar="DIR", help="The run's folder; by default a new one in runs/.")] = None,
    minutes: Minutes = None,
    stop_at: StopAt = None,
    device: o.Device = "auto",
    backend: o.Backend = "auto",
    sets: o.Sets = None,
    config: o.Config = None,
    env_args: o.EnvArgs = None,
    wrappers: o.Wrappers = None,
    imports: o.Imports = None,
    pixels: o.Pixels = False,
    start_from: Annotated[
        str | None, Option("--from", metavar="MODEL", help='Fine-tune a folder, a Hub id, "AGENT ENV" or `pretrained`.')
    ] = None,
    demos: Annotated[
        str | None, Option(metavar="DATASET", help="First clone a Minari dataset's id or folder, or a rule.")
    ] = None,
    limits: o.Limits = None,
    validate_on: o.ValidateOn = None,
    validate_args: o.ValidateArgs = None,
    processes: Processes = None,
    seeds: Annotated[str | None, Option(metavar="1-5", help="Train one run for each of these seeds.")] = None,
    track: Track = None,
    video_every: VideoEvery = None,
    as_json: o.Json = False,
) -> None:
    """Train an agent, score it, and save it."""
    from zoo_cli.seeds import parse_seeds, train_seeds

    _steps_or_minutes(steps, minutes)
    out = out and out.expanduser()
    if limits:
        sets = [*(sets or ()), "limits=" + ",".join(f"{key}={value}" for key, value in read_limits(limits).items())]
    job = Job(
        agent=agent,
        env=env,
        settings=o.given_settings(agent, env, config and config.expanduser(), sets, steps, pixels),
        env_args=o.env_arguments(env_args),
        wrappers=wrappers or (),
        imports=imports or (),
        seed=seed,
        device=device,
        backend=backend,
        demos=demos and os.path.expanduser(demos),
        validate_on=validate_on,
        validate_args=o.env_arguments(validate_args, "--validate-arg"),
        session=Session(minutes, stop_at, processes, track, video_every),
    )
    chosen_seeds = parse_seeds(seeds) if seeds else None
    if out and is_rank_zero():
        run_folder.require_unused(out)
    if start_from:
        job = replace(job, start_from=_starting_point(start_from, job))

    if chosen_seeds:
        job, made = _checked(job)
        folder = out or run_folder.claim_new(made.name, made.task.id)
        train_seeds(job, made, chosen_seeds, folder, Report(as_json), STARTED)
    elif would_spread(processes):
        job, _ = _checked(job)
        with tempfile.TemporaryDirectory(prefix="zoo-start-") as scratch:
            start_job(job.with_own_start(Path(scratch)), out, as_json, STARTED)
    else:
        start_job(job, out, as_json, STARTED)


def resume(
    run: Annotated[Path, Argument(metavar="RUN", help="A folder that `zoo train` made, for one seed or several.")],
    steps: Annotated[str | None, Option(metavar="N", help="A new total.")] = None,
    minutes: Minutes = None,
    stop_at: StopAt = None,
    device: Annotated[str | None, Option(help="By default, as before.")] = None,
    imports: o.Imports = None,
    env: OwnEnv = None,
    env_args: o.EnvArgs = None,
    wrappers: o.Wrappers = None,
    validate_on: o.ValidateOn = None,
    validate_args: o.ValidateArgs = None,
    processes: Processes = None,
    track: Track = None,
    video_every: VideoEvery = None,
    as_json: o.Json = False,
) -> None:
    """Continue a run from its last checkpoint."""
    from zoo_cli.seeds import PLAN, resume_seeds

    _steps_or_minutes(steps, minutes)
    run = run.expanduser()
    session = Session(minutes, stop_at, processes, track, video_every)
    own = o.supplied(imports, env_args, wrappers) | {"device": device}
    own |= {"validate_on": validate_on, "validate_args": o.env_arguments(validate_args, "--validate-arg")}
    if (run / PLAN).exists() and not (run / run_folder.STATE).exists():
        if any(change is not None for change in (steps, minutes, stop_at, env, processes)):
            raise UsageError("Seeds continue as they began. To change one, resume its own folder, such as seed-1.")
        resume_seeds(run, own | {"session": session}, Report(as_json), STARTED)
        return
    state = run_folder.read_state(run)
    if env and state["env"] not in (None, env):
        raise UsageError(f"A run keeps its environment, {quoted(state['env'])}. To change it, use `zoo train --from`.")
    total = None if steps is None else o.count(steps, "--steps")
    continue_run(run, own | {"env": env, "steps": total}, session, as_json, STARTED)
