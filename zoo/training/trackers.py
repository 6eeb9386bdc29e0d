"""Training callbacks that report elsewhere: TensorBoard or Weights & Biases, and videos of the policy as it learns."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from zoo.base.files import slug
from zoo.base.seeding import SELECTION_SEED
from zoo.errors import UsageError, import_extra, quoted
from zoo.evaluation.video import record, require_drawable
from zoo.evaluation.video_files import shrunk_gif
from zoo.training.callbacks import Cycle
from zoo.training.trainable import Trainable

TRACKERS = ("tensorboard", "wandb")


def _scalars(metrics: dict[str, Any]) -> dict[str, float]:
    flat: dict[str, Any] = {}
    for name, value in metrics.items():
        flat |= (
            {f"{name}/{index}": item for index, item in enumerate(value)} if isinstance(value, list) else {name: value}
        )
    return {name: value for name, value in flat.items() if isinstance(value, int | float) and name != "step"}


class Tracker:
    """Sends each cycle's metrics to one of accelerate's trackers, which keeps its files in the run's folder."""

    def __init__(self, kind: str, agent: Trainable[Any, Any]) -> None:
        if kind not in TRACKERS:
            raise UsageError(f"The tracker must be {' or '.join(TRACKERS)}, not {quoted(kind)}.")
        import_extra(kind, kind, f"Tracking with {kind}")
        self.kind, self.agent = kind, agent

    def __enter__(self) -> Self:
        from accelerate import PartialState, tracking

        agent = self.agent
        folder = agent.run_state.folder
        if folder is None:
            raise UsageError("A tracker keeps its files in the run's folder, so pass `out` to train.")
        if not PartialState._shared_state:  # Trackers ask it which process leads.
            PartialState(cpu=agent.team.device.type == "cpu")
        settings = {"agent": agent.name, "env": agent.task.name, "seed": agent.seed, **agent.settings.to_json()}
        if self.kind == "tensorboard":
            # purge_step hides what an interrupted run logged after its last checkpoint.
            self.tracker = tracking.TensorBoardTracker(
                "tensorboard", folder, purge_step=agent.run_state.history.steps + 1
            )
        else:
            earlier = sorted(folder.glob("wandb/*run-*"))
            same_run = {"id": earlier[-1].name.rpartition("-")[2], "resume": "allow"} if earlier else {}
            name = slug("-".join(folder.resolve().parts[-2:]))
            self.tracker = tracking.WandBTracker("policy-zoo", dir=folder, name=name, config=settings, **same_run)
        if hasattr(self.tracker, "start"):
            self.tracker.start()
        if self.kind == "tensorboard":
            self.tracker.writer.add_text(
                "settings", "\n".join(f"    {key} = {value}" for key, value in settings.items())
            )
        return self

    def __exit__(self, *exception: object) -> None:
        self.tracker.finish()

    def __call__(self, cycle: Cycle) -> None:
        self.tracker.log(_scalars(cycle.metrics), step=cycle.metrics["step"])

    def show(self, video: Path, step: int) -> None:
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
        self.every, self.trackers, self.recorded = every, trackers, agent.run_state.history.steps // every

    def __call__(self, cycle: Cycle) -> None:
        step = cycle.metrics["step"]
        if step // self.every > self.recorded:
            self.recorded = step // self.every
            path = (cycle.agent.run_state.folder or Path()) / "videos" / f"step-{step}.mp4"
            record(cycle.agent, path, seed=SELECTION_SEED)
            for tracker in self.trackers:
                tracker.show(path, step)
