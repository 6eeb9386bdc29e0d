"""What `Agent.train` arranges before the loop begins."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from zoo.base.machine import in_notebook, is_rank_zero
from zoo.envs.spec import spaces_to_learn
from zoo.evaluation.scores import running
from zoo.training.advice import InfoWatch
from zoo.training.callbacks import Callback
from zoo.training.loop import Training
from zoo.training.run_folder import new_run_folder

if TYPE_CHECKING:
    from zoo.agent import AnyAgent


@contextmanager
def training(
    agent: "AnyAgent",
    out: Path | str | None,
    callback: Callback | Sequence[Callback],
    track: str | Sequence[str] | None,
    video_every: int | None,
    progress: bool | None,
    started: float | None,
) -> Iterator[Training]:
    """The loop, with the callbacks and the folder that these arguments of `train` ask for."""
    callbacks = [callback] if callable(callback) else list(callback)
    has_reporters = bool(track) or video_every is not None
    if has_reporters:
        from zoo.training.trackers import reporters

        callbacks += reporters(agent, track, video_every)
    if agent.settings.log_info and is_rank_zero():
        callbacks.append(InfoWatch(agent.settings.log_info))
    if (in_notebook() if progress is None else progress) and is_rank_zero():
        from zoo.training.progress import Progress

        callbacks.append(Progress(agent, under_way=lambda: loop.collector.steps - loop.collector.counted))
    needs_folder = has_reporters and out is None and agent.run is None and is_rank_zero()
    with new_run_folder(agent.name, agent.task.id) if needs_folder else nullcontext(out) as folder:
        loop: Training = Training(agent, folder, callbacks, started)
        yield loop


def probe_lone_environment(agent: "AnyAgent") -> None:
    """`make` took no step in an environment that exists once. A new policy is about to explore it, and so may.

    The policy is made again if those steps show what a reset could not, such as a vector of rewards.
    """
    task = agent.task
    if not task.one_copy or task.source.is_vector or agent.origin or agent.has_begun_learning:
        return
    with running(agent):
        found = agent.env_spec_in_play(deterministic=False)
    spaces = spaces_to_learn(found, "encoder" in agent.parts, already_told=agent.env_spec.warnings)
    found = found._replace(spaces=spaces, identity=agent.env_spec.identity)  # A resumed run will take no such steps.
    agent.setup = replace(agent.setup, spaces=spaces, env_spec=found)
    del agent.env_spec
    if spaces.to_json() != agent.spaces.to_json():
        agent.spaces = spaces
        agent.renew_policy()
