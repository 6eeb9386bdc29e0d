"""Watching a policy: in a window, or in a video file that keeps every frame."""

import copy
import itertools
import math
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from zoo.agent import Agent
from zoo.base.files import replacing
from zoo.base.seeding import SCORE_SEED
from zoo.collect.collector import Collector
from zoo.envs.backends.local import LocalBatch
from zoo.envs.rendering import CannotRender, picture_of
from zoo.envs.wrappers.pixels import enlarged
from zoo.errors import UsageError, ZooError
from zoo.evaluation.scores import running, seed_range, seed_torch

DEFAULT_FPS = 30
MAX_TILES = 16
TILED_WIDTH = 1600
# H.264 that browsers play needs even sides and 4:2:0 colour, and starts sooner with its index first.
_MP4_OPTIONS = ["-vf", "pad=ceil(iw/2)*2:ceil(ih/2)*2", "-pix_fmt", "yuv420p", "-movflags", "+faststart"]
_GIF_OPTIONS = ["-vf", "split[a][b];[a]palettegen[p];[b][p]paletteuse=dither=none", "-pix_fmt", "pal8"]


@dataclass
class Recording:
    path: Path
    frames: int
    returns: list[float] = field(default_factory=list)

    def __fspath__(self) -> str:
        return str(self.path)

    def _repr_html_(self) -> str:
        """Shows the video inline in a notebook."""
        import base64

        data = base64.b64encode(self.path.read_bytes()).decode()
        if self.path.suffix.lower() == ".gif":
            return f'<img src="data:image/gif;base64,{data}">'
        return f'<video controls autoplay loop muted src="data:video/mp4;base64,{data}"></video>'


class _Performance:
    """One gene playing in one drawn environment."""

    def __init__(self, agent: Agent[Any, Any], gene: int | None, render_mode: str) -> None:
        self.policy, self.name = copy.deepcopy(agent.policy), agent.task.name
        self.policy.select(self.policy.member if gene is None else gene)
        spaces = agent.survey.spaces
        try:
            self.batch = LocalBatch(agent.task, spaces, 1, render_mode)
        except ZooError as error:
            raise CannotRender(self.name, str(error)) from error
        self.env = self.batch.shard.envs[0]
        self.fps = float(self.env.metadata.get("render_fps") or DEFAULT_FPS)
        self.returns: list[float] = []

    def steps(self, seed: int, deterministic: bool, before_step: Callable[[], None]) -> Iterator[None]:
        """Play one episode, yielding after each step."""
        collector = Collector(self.batch, self.policy, check=before_step)
        rewards = []
        for episodes in collector.play(partial(self.policy, deterministic=deterministic), [seed]):
            rewards += [episode.reward for episode in episodes]
            yield
        self.returns.append(sum(rewards) / len(rewards))

    def frames(self, seed: int, deterministic: bool) -> Iterator[np.ndarray]:
        """The first state, and the state after every step."""
        before: list[np.ndarray] = []
        for _ in self.steps(seed, deterministic, lambda: before.append(picture_of(self.env, self.name))):
            yield before.pop()
        yield picture_of(self.env, self.name)

    def dream(self, seed: int, deterministic: bool) -> Iterator[np.ndarray]:
        actor = partial(self.policy, deterministic=deterministic)
        rollout = Collector(self.batch, self.policy).collect_episodes(actor, [seed])
        self.returns.append(rollout.episodes[0].reward)
        panels = self.policy.dream(rollout)
        return _side_by_side([map(enlarged, panel.cpu().numpy()) for panel in panels.values()], list(panels))


def require_drawable(agent: Agent[Any, Any]) -> None:
    performance = _Performance(agent, None, "rgb_array")
    with closing(performance.batch):
        next(performance.frames(SCORE_SEED, True))


def write_video(frames: Iterable[np.ndarray], path: Path, fps: float) -> int:
    """Stream frames to an .mp4 or .gif, and give their count. An old file is replaced only by a whole new one."""
    from moviepy.video.io.ffmpeg_writer import FFMPEG_VideoWriter

    frames, count = iter(frames), 0
    first = next(frames)
    codec, options = ("gif", _GIF_OPTIONS) if path.suffix.lower() == ".gif" else ("libx264", _MP4_OPTIONS)
    with replacing(path) as scratch:
        scratch.touch()
        size = first.shape[1::-1]
        with FFMPEG_VideoWriter(
            str(scratch.absolute()), size, fps, codec, preset="fast", ffmpeg_params=options
        ) as writer:
            process = writer.proc
            for frame in itertools.chain([first], frames):
                if frame.shape != first.shape:
                    raise ZooError(f"The frames change size, from {first.shape} to {frame.shape}.")
                writer.write_frame(frame)
                count += 1
        if process.returncode or not scratch.stat().st_size:
            raise ZooError(f"ffmpeg could not write {path}.")
    return count


def shrunk_gif(video: Path, out: Path) -> Path:
    """A light preview of a video."""
    from moviepy.config import FFMPEG_BINARY

    filters = f"fps=20,scale='min(320,iw)':-1:flags=lanczos,{_GIF_OPTIONS[1]}"
    with replacing(out) as scratch:
        command = [FFMPEG_BINARY, "-v", "error", "-y", "-i", video.absolute(), "-vf", filters, scratch.absolute()]
        if subprocess.run(command, stdin=subprocess.DEVNULL).returncode:
            raise ZooError(f"ffmpeg could not write {out}.")
    return out


def _side_by_side(streams: list[Iterator[np.ndarray]], labels: list[str]) -> Iterator[np.ndarray]:
    """A labelled grid. A stream that ends early holds its last frame."""
    from PIL import Image, ImageDraw

    columns = {3: 3, 8: 4}.get(len(streams)) or math.ceil(math.sqrt(len(streams)))
    sheet = None
    for frames in itertools.zip_longest(*streams):
        for place, frame in enumerate(frames):
            if frame is None:
                continue
            tile = Image.fromarray(frame)
            tile.thumbnail((TILED_WIDTH // columns, TILED_WIDTH // columns))
            draw = ImageDraw.Draw(tile)
            draw.text((8, 6), labels[place], "white", font_size=16, stroke_width=2, stroke_fill="black")
            draw.rectangle((0, 0, tile.width - 1, tile.height - 1), outline="grey")
            sheet = sheet or Image.new("RGB", (tile.width * columns, tile.height * math.ceil(len(streams) / columns)))
            sheet.paste(tile, (place % columns * tile.width, place // columns * tile.height))
        yield np.array(sheet)


def record(
    agent: Agent[Any, Any],
    out: Path | str,
    episodes: int = 1,
    *,
    seed: int = SCORE_SEED,
    deterministic: bool = True,
    gene: int | None = None,
    population: bool = False,
    dream: bool = False,
) -> Recording:
    """Record episodes to an .mp4 or .gif. `population` shows up to 16 genes side by side, on the same seeds; `dream`,
    the real frames beside what a world model makes of them.
    """
    path, seeds, policy = Path(out), seed_range(episodes, seed), agent.policy
    if path.suffix.lower() not in (".mp4", ".gif"):
        raise UsageError(f"The video's name must end in .mp4 or .gif, not {path.name}.")
    if dream and population:
        raise UsageError("Choose either --dream or --population.")
    if dream and not policy.can_dream:
        raise UsageError("Only a model that imagines pictures can dream, such as one of `zoo train dpi ENV --pixels`.")
    genes: list[Any] = [gene]
    if population:
        genes = sorted(
            [policy.member, *(other for other in range(policy.members) if other != policy.member)][:MAX_TILES]
        )
    cast = [_Performance(agent, one, "rgb_array") for one in genes]
    labels = [f"gene {one}{' (best)' * (one == policy.member)}" for one in genes]

    def frames() -> Iterator[np.ndarray]:
        for episode_seed in seeds:
            streams = [(one.dream if dream else one.frames)(episode_seed, deterministic) for one in cast]
            yield from _side_by_side(streams, labels) if population else streams[0]

    try:
        with running(agent):
            seed_torch(seed, policy.device)
            count = write_video(frames(), path, cast[0].fps)
    finally:
        for performance in cast:
            performance.batch.close()
    return Recording(path, count, [value for performance in cast for value in performance.returns])


def _window_was_closed() -> bool:
    pygame = sys.modules.get("pygame")
    return bool(pygame and pygame.display.get_init() and pygame.event.peek(pygame.QUIT))


def watch(
    agent: Agent[Any, Any],
    episodes: int,
    *,
    seed: int = SCORE_SEED,
    deterministic: bool = True,
    gene: int | None = None,
) -> Iterator[float]:
    """Play in a window until the episodes end or it is closed, yielding each return."""
    seeds, performance = seed_range(episodes, seed), _Performance(agent, gene, "human")
    with running(agent), closing(performance.batch):
        for episode_seed in seeds:
            if any(_window_was_closed() for _ in performance.steps(episode_seed, deterministic, lambda: None)):
                return
            yield performance.returns[-1]
