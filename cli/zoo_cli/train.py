"""`zoo train` and `zoo resume`."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from zoo.base.machine import is_leading_process
from zoo.errors import Interrupted, UsageError, quoted
from zoo.models.commands import command, permissions
from zoo.models.folder import ModelFolder, variant
from zoo.training import run_folder
from zoo_cli import options as o
from zoo_cli.output import Report, say, score, stdout_to_stderr

STARTED = time.time()

Processes = Annotated[int | None, Option(min=1, max=256, metavar="N", help="Train in this many processes at once.")]
Track = Annotated[list[str] | None, Option(metavar="NAME", help="Also log to tensorboard or wandb.")]
VideoEvery = Annotated[str | None, Option(metavar="N", help="Record the policy every this many steps.")]
Minutes = Annotated[float | None, Option(metavar="N", help="Train for this long instead of a number of steps.")]
OwnEnv = Annotated[str | None, Option("--env", metavar="ENV", help="The run's environment, if it was made in Python.")]
StopAt = Annotated[float | None, Option(metavar="SCORE", help="End once an evaluation confirms this score.")]


def _would_spread(processes: int | None) -> bool:
    return (processes or 1) > 1 and "WORLD_SIZE" not in os.environ


def _spread_over(processes: int | None) -> None:
    """Hand the whole command to that many ranks, unless this process is one of them already."""
    from zoo_cli import children

    children.stop_with_parent()
    if processes and _would_spread(processes):
        raise Exit(children.run_ranks(processes))


@contextmanager
def _saying_how_to_resume(agent: Any) -> Iterator[None]:
    def hint() -> str:
        return f"Continue with: {command('resume', agent.run, *permissions(agent.setup.environment))}"

    try:
        yield
    except Interrupted as stop:
        if is_leading_process():
            say(f"Stopped and saved at step {agent.history.steps:,}. {hint()}", "yellow")
        raise Exit(128 + stop.signal_number) from None
    except Exception as error:
        if agent.run and is_leading_process() and not isinstance(error, UsageError):
            error.add_note(f"The last checkpoint is whole. {hint()}")
        raise


@contextmanager
def _folder_for(agent: Any, out: Path | None) -> Iterator[Path | None]:
    if out or not is_leading_process():
        yield out
        return
    folder = run_folder.claim_new(agent.name, agent.task.id)
    try:
        yield folder
    finally:
        with suppress(OSError):  # Succeeds only if the run failed before it wrote anything.
            folder.rmdir()


def _callbacks(agent: Any, track: list[str] | None, video_every: str | None) -> list[Any]:
    if not (track or video_every):
        return []
    from zoo.training.trackers import reporters

    return reporters(agent, track, o.count(video_every, "--video-every") if video_every else None)


def _imitate(agent: Any, demos: str) -> None:
    if is_leading_process():
        say(f"Cloning {demos}")
    cloned = agent.imitate(demos)
    if is_leading_process():
        say(f"Cloned {cloned.episodes:,} episodes of {cloned.steps:,} steps, to a loss of {cloned.loss:.3g}.")


def _run(
    agent: Any,
    out: Path | None,
    minutes: float | None,
    stop_at: float | None,
    callbacks: list[Any],
    report: Report,
) -> None:
    if is_leading_process():
        copies = ", one copy of it," if agent.settings.one_copy else ""
        say(f"Training {agent.name} on {agent.task.name}{copies} in {out}")
    with _saying_how_to_resume(agent):
        outcome = agent.train(
            minutes=minutes, out=out, stop_at=stop_at, callback=callbacks, progress=True, started=STARTED
        )
    if is_leading_process():
        _conclude(outcome._asdict(), agent.results, agent.setup.environment, report)


def _conclude(outcome: dict[str, Any], results: dict[str, Any], environment: dict[str, Any], report: Report) -> None:
    from zoo.base.text import duration
    from zoo_cards import write_card

    write_card(outcome["model"])
    report.json(outcome)
    if outcome["reached"] is not None:
        report.line(f"The target of {results['stop_at']:g} was {'' if outcome['reached'] else 'not '}confirmed.")
    episodes = f" over {results['episodes']} episodes" if "episodes" in results else ""
    result = score(outcome["mean_reward"], outcome["std_reward"])
    report.line(
        f"Score: {result}{episodes}, after {outcome['steps']:,} steps and {duration(outcome['seconds'])}.", "bold"
    )
    report.line(f"Next: {command('enjoy', outcome['run'], *permissions(environment))}")


def _steps_or_minutes(steps: str | None, minutes: float | None) -> None:
    if steps is not None and minutes is not None:
        raise UsageError("Give either --steps or --minutes, not both.")


def _starting_point(text: str, agent: str, env: str) -> Any:
    if text == "pretrained" and not Path(text).exists():
        return o.find([agent, env], pretrained=True)
    return o.find([text] if Path(text).exists() else text.split())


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
        str | None, Option(metavar="DATASET", help="First clone a Minari dataset, named by its id or folder.")
    ] = None,
    processes: Processes = None,
    seeds: Annotated[str | None, Option(metavar="1-5", help="Train one run for each of these seeds.")] = None,
    track: Track = None,
    video_every: VideoEvery = None,
    as_json: o.Json = False,
) -> None:
    """Train an agent, score it, and save it."""
    from zoo_cli.seeds import parse_seeds, train_seeds

    _steps_or_minutes(steps, minutes)
    settings, arguments = o.given_settings(agent, env, config, sets, steps, pixels), o.env_arguments(env_args)
    chosen_seeds = parse_seeds(seeds) if seeds else None
    if out and is_leading_process() and not seeds:
        run_folder.require_unused(out)

    def prepare() -> tuple[Any, list[Any]]:
        from zoo.envs.task import Task

        task = Task.of(env, arguments, wrappers or (), imports or ())
        name = f"{task.id}{variant({'settings': settings})}"
        origin = _starting_point(start_from, agent, name) if start_from else None
        from zoo.api import make

        made = make(agent, task, seed=seed, start_from=origin, device=device, backend=backend, **settings)
        return made, _callbacks(made, track, video_every)

    if chosen_seeds or _would_spread(processes):
        with stdout_to_stderr():  # Once here, so that a mistake is not reported by every seed or rank.
            checked = prepare()[0]
            if demos is not None:
                checked.read_demonstrations(demos)
        task = checked.task
        if task.one_copy and not task.source.is_vector:
            raise UsageError("--seeds and --processes run several copies at once, and this environment has only one.")
        env_id = task.id
    if chosen_seeds:
        try:
            train_seeds(chosen_seeds, out or run_folder.claim_new(agent, env_id), Report(as_json), STARTED)
        except Interrupted as stop:
            raise Exit(128 + stop.signal_number) from None
        return
    _spread_over(processes)
    report = Report(as_json)
    made, callbacks = prepare()
    if demos is not None:
        _imitate(made, demos)
    with _folder_for(made, out) as folder:
        _run(made, folder, minutes, stop_at, callbacks, report)


def resume(
    run: Annotated[Path, Argument(metavar="RUN", help="A folder that `zoo train` made.")],
    steps: Annotated[str | None, Option(metavar="N", help="A new total.")] = None,
    minutes: Minutes = None,
    stop_at: StopAt = None,
    device: Annotated[str | None, Option(help="By default, as before.")] = None,
    imports: o.Imports = None,
    env: OwnEnv = None,
    env_args: o.EnvArgs = None,
    wrappers: o.Wrappers = None,
    processes: Processes = None,
    track: Track = None,
    video_every: VideoEvery = None,
    as_json: o.Json = False,
) -> None:
    """Continue a run from its last checkpoint."""
    _steps_or_minutes(steps, minutes)
    state = run_folder.read_state(run)
    if env and state["env"] not in (None, env):
        raise UsageError(f"A run keeps its environment, {quoted(state['env'])}. To change it, use `zoo train --from`.")
    before = state.get("processes")
    _spread_over(processes or (min(before, os.cpu_count() or 1) if isinstance(before, int) else None))
    report = Report(as_json)
    from zoo.api import resume as reopen

    total = None if steps is None else o.count(steps, "--steps")
    own: dict[str, Any] = {
        "imports": imports or (),
        "env": env,
        "keep_wrappers": True,
        "env_args": o.env_arguments(env_args),
        "wrappers": wrappers or None,
    }
    agent = reopen(run, steps=total, device=device, **own)
    if minutes is not None or not agent.history.finished:
        _run(agent, run, minutes, stop_at, _callbacks(agent, track, video_every), report)
    elif is_leading_process():
        say("This run has finished. To go further, give a larger total with --steps.", "")
        results = ModelFolder(run / run_folder.MODEL).results
        outcome = {key: results.get(key) for key in ("steps", "seconds", "mean_reward", "std_reward")}
        outcome |= {"run": run, "model": run / run_folder.MODEL, "reached": None}
        _conclude(outcome, results, agent.setup.environment, report)
