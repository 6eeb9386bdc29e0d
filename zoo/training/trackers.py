"""Training callbacks that report elsewhere: TensorBoard or Weights & Biases, and videos of the policy as it learns."""

import tempfile
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from zoo.base.machine import is_rank_zero
from zoo.base.seeding import SELECTION_SEED
from zoo.errors import UsageError, import_extra, quoted
from zoo.evaluation.video import record, require_drawable
from zoo.evaluation.video_files import shrunk_gif
from zoo.training.callbacks import Callback, Cycle

if TYPE_CHECKING:
    from zoo.agent import AnyAgent

# Left alone, wandb records the command line, the console, paths, the host, the code and its repository.
_WANDB_PRIVACY: dict[str, Any] = {
    "console": "off", "disable_code": True, "disable_git": True, "host": "policy-zoo", "program": "policy-zoo",
    "save_code": False, "x_disable_machine_info": True, "x_disable_meta": True, "x_save_requirements": False,
}  # fmt: skip


def _scalars(metrics: dict[str, Any]) -> dict[str, float]:
    """The numbers among the metrics. A list's items become `name/0`, `name/1` and so on."""
    flat: dict[str, Any] = {}
    for name, value in metrics.items():
        if isinstance(value, list):
            flat |= {f"{name}/{index}": item for index, item in enumerate(value)}
        else:
            flat[name] = value
    return {name: value for name, value in flat.items() if isinstance(value, int | float) and name != "step"}


class Tracker(ABC):
    """A callback that sends each cycle's metrics elsewhere, and keeps its files in the run's folder."""

    def __init__(self, agent: "AnyAgent") -> None:
        self.agent = agent

    def __enter__(self) -> Self:
        agent = self.agent
        if agent.run_state.folder is None:
            raise UsageError("A tracker keeps its files in the run's folder, so pass `out` to train.")
        config = agent.describe()  # A tracker is told no more than a model folder holds.
        facts = {key: config[key] for key in ("agent", "env", "seed")}
        self.open(agent.run_state.folder, facts | config["settings"])
        return self

    @abstractmethod
    def open(self, folder: Path, settings: dict[str, Any]) -> None: ...

    @abstractmethod
    def __exit__(self, *exception: object) -> None: ...

    @abstractmethod
    def __call__(self, cycle: Cycle) -> None: ...

    @abstractmethod
    def show(self, video: Path, step: int) -> None: ...


class TensorBoard(Tracker):
    def open(self, folder: Path, settings: dict[str, Any]) -> None:
        from torch.utils.tensorboard import SummaryWriter

        # purge_step hides what an interrupted run logged after its last checkpoint.
        self.writer: Any = SummaryWriter(folder / "tensorboard", purge_step=self.agent.run_state.history.steps + 1)
        self.writer.add_text("settings", "\n".join(f"    {key} = {value}" for key, value in settings.items()))

    def __exit__(self, *exception: object) -> None:
        self.writer.close()

    def __call__(self, cycle: Cycle) -> None:
        for name, value in _scalars(cycle.metrics).items():
            self.writer.add_scalar(name, value, cycle.metrics["step"])
        self.writer.flush()

    def show(self, video: Path, step: int) -> None:
        from tensorboard.compat.proto.summary_pb2 import Summary

        with tempfile.TemporaryDirectory() as scratch:  # TensorBoard plays only GIFs.
            data = shrunk_gif(video, Path(scratch) / "video.gif").read_bytes()
        value = Summary.Value(tag="video", image=Summary.Image(encoded_image_string=data))
        self.writer.file_writer.add_summary(Summary(value=[value]), step)


class WeightsAndBiases(Tracker):
    """A run that the user has opened is only logged into: its name, config, step and end are theirs."""

    def open(self, folder: Path, settings: dict[str, Any]) -> None:
        import wandb

        self.is_ours = wandb.run is None
        self.run: Any = wandb.run or self._start(folder, settings)

    def _start(self, folder: Path, settings: dict[str, Any]) -> Any:
        import wandb

        resuming: dict[str, Any] = {}
        if earlier_runs := sorted(folder.glob("wandb/*run-*")):
            resuming = {"id": earlier_runs[-1].name.rpartition("-")[2], "resume": "allow"}
        name = f"{settings['agent']}-{settings['env'] or 'custom'}-seed-{settings['seed']}"
        privacy = wandb.Settings(**_WANDB_PRIVACY)
        return wandb.init(
            project="policy-zoo", dir=str(folder), name=name, config=settings, settings=privacy, **resuming
        )

    def __exit__(self, *exception: object) -> None:
        if self.is_ours:
            self.run.finish()

    def _log(self, row: dict[str, Any], step: int) -> None:
        # wandb drops a row whose step is below the last, so setting the step of the user's run would lose rows.
        self.run.log(row | {"env_step": step}, step=step if self.is_ours else None)

    def __call__(self, cycle: Cycle) -> None:
        self._log(_scalars(cycle.metrics), cycle.metrics["step"])

    def show(self, video: Path, step: int) -> None:
        import wandb

        self._log({"video": wandb.Video(str(video), format="mp4")}, step)


TRACKERS = {"tensorboard": TensorBoard, "wandb": WeightsAndBiases}


def _tracker(kind: str, agent: "AnyAgent") -> Tracker:
    if kind not in TRACKERS:
        raise UsageError(f"The tracker must be {' or '.join(TRACKERS)}, not {quoted(kind)}.")
    import_extra(kind, kind, f"Tracking with {kind}")
    return TRACKERS[kind](agent)


class Videos:
    """Records one episode every so many steps, under videos/ in the run's folder."""

    def __init__(self, every: int, agent: "AnyAgent", trackers: Sequence[Tracker] = ()) -> None:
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


def reporters(agent: "AnyAgent", track: str | Sequence[str] | None, video_every: int | None) -> list[Callback]:
    """The callbacks for these trackers and videos. Only rank 0 has any."""
    kinds: Any = track if isinstance(track, list | tuple) else [track] if track else []
    trackers = [_tracker(kind, agent) for kind in dict.fromkeys(kinds)]
    videos = [] if video_every is None else [Videos(video_every, agent, trackers)]
    return [*trackers, *videos] if is_rank_zero() else []
