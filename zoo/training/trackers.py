"""Training callbacks that report elsewhere: TensorBoard or Weights & Biases, and videos of the policy as it learns."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from zoo.base.files import slug
from zoo.base.machine import is_leading_process
from zoo.base.seeding import SELECTION_SEED
from zoo.errors import UsageError, import_extra, quoted
from zoo.evaluation.video import record, require_drawable
from zoo.evaluation.video_files import shrunk_gif
from zoo.training.callbacks import Callback, Cycle
from zoo.training.trainable import Trainable

TRACKERS = ("tensorboard", "wandb")


def _scalars(metrics: dict[str, Any]) -> dict[str, float]:
    """The numbers among the metrics. A list's items become `name/0`, `name/1` and so on."""
    flat: dict[str, Any] = {}
    for name, value in metrics.items():
        if isinstance(value, list):
            flat |= {f"{name}/{index}": item for index, item in enumerate(value)}
        else:
            flat[name] = value
    return {name: value for name, value in flat.items() if isinstance(value, int | float) and name != "step"}


class Tracker:
    """Sends each cycle's metrics to one of accelerate's trackers, which keeps its files in the run's folder."""

    def __init__(self, kind: str, agent: Trainable[Any, Any]) -> None:
        if kind not in TRACKERS:
            raise UsageError(f"The tracker must be {' or '.join(TRACKERS)}, not {quoted(kind)}.")
        import_extra(kind, kind, f"Tracking with {kind}")
        self.kind = kind
        self.agent = agent

    def __enter__(self) -> Self:
        from accelerate import PartialState

        agent = self.agent
        folder = agent.run_state.folder
        if folder is None:
            raise UsageError("A tracker keeps its files in the run's folder, so pass `out` to train.")
        if not PartialState._shared_state:  # Trackers ask it which process leads.
            PartialState(cpu=agent.team.device.type == "cpu")
        settings = {"agent": agent.name, "env": agent.task.name, "seed": agent.seed, **agent.settings.to_json()}
        if self.kind == "tensorboard":
            self._open_tensorboard(folder, settings)
        else:
            self._open_wandb(folder, settings)
        return self

    def _open_tensorboard(self, folder: Path, settings: dict[str, Any]) -> None:
        from accelerate.tracking import TensorBoardTracker

        # purge_step hides what an interrupted run logged after its last checkpoint.
        self._start(TensorBoardTracker("tensorboard", folder, purge_step=self.agent.run_state.history.steps + 1))
        self.tracker.writer.add_text("settings", "\n".join(f"    {key} = {value}" for key, value in settings.items()))

    def _open_wandb(self, folder: Path, settings: dict[str, Any]) -> None:
        from accelerate.tracking import WandBTracker

        resuming = {}
        if earlier_runs := sorted(folder.glob("wandb/*run-*")):
            run_id = earlier_runs[-1].name.rpartition("-")[2]
            resuming = {"id": run_id, "resume": "allow"}
        name = slug("-".join(folder.resolve().parts[-2:]))
        self._start(WandBTracker("policy-zoo", dir=folder, name=name, config=settings, **resuming))

    def _start(self, tracker: Any) -> None:
        self.tracker = tracker
        if hasattr(tracker, "start"):  # In older versions of accelerate, making a tracker starts it.
            tracker.start()

    def __exit__(self, *exception: object) -> None:
        self.tracker.finish()

    def __call__(self, cycle: Cycle) -> None:
        self.tracker.log(_scalars(cycle.metrics), step=cycle.metrics["step"])

    def show(self, video: Path, step: int) -> None:
        """Send a video to the tracker."""
        if self.kind == "wandb":
            import wandb

            self.tracker.log({"video": wandb.Video(str(video), format="mp4")}, step=step)
            return
        from tensorboard.compat.proto.summary_pb2 import Summary

        with tempfile.TemporaryDirectory() as scratch:  # TensorBoard plays only GIFs.
            data = shrunk_gif(video, Path(scratch) / "video.gif").read_bytes()
        value = Summary.Value(tag="video", image=Summary.Image(encoded_image_string=data))
        self.tracker.writer.file_writer.add_summary(Summary(value=[value]), step)


class Videos:
    """Records one episode every so many steps, under videos/ in the run's folder."""

    def __init__(self, every: int, agent: Trainable[Any, Any], trackers: Sequence[Tracker] = ()) -> None:
        if every < 1:
            raise UsageError("Videos must be at least one step apart.")
        require_drawable(agent)
        self.every = every
        self.trackers = trackers
        self.recorded = agent.run_state.history.steps // every

    def __call__(self, cycle: Cycle) -> None:
        step = cycle.metrics["step"]
        if step // self.every > self.recorded:
            self.recorded = step // self.every
            path = (cycle.agent.run_state.folder or Path()) / "videos" / f"step-{step}.mp4"
            record(cycle.agent, path, seed=SELECTION_SEED)
            for tracker in self.trackers:
                tracker.show(path, step)


def reporters(agent: Trainable[Any, Any], track: str | Sequence[str] | None, video_every: int | None) -> list[Callback]:
    """The callbacks for these trackers and videos. Only the leading process has any."""
    kinds: Any = track if isinstance(track, list | tuple) else [track] if track else []
    trackers = [Tracker(kind, agent) for kind in dict.fromkeys(kinds)]
    videos = [] if video_every is None else [Videos(video_every, agent, trackers)]
    return [*trackers, *videos] if is_leading_process() else []
