"""Watching a policy: in a window, or in a video file that keeps every frame."""

import copy
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from zoo.base.seeding import SCORE_SEED
from zoo.collect.collector import Collector
from zoo.collect.inspection import row_of
from zoo.envs.backends.choose import open_batch
from zoo.envs.rendering import CannotRender, follow_robot, picture_of
from zoo.envs.task import Task
from zoo.envs.wrappers.pixels import enlarged
from zoo.errors import UsageError, ZooError
from zoo.evaluation.episodes import task_as_played
from zoo.evaluation.scores import running, seed_range, seed_torch
from zoo.evaluation.video_files import side_by_side, write_video
from zoo.models.model import Model
from zoo.policy import Actor, Decision, Tensors
from zoo.spaces.actions import ActionDecoder

DEFAULT_FPS = 30
MAX_TILES = 16
SMALLEST_WATCHABLE = 32
"""A picture with no side this long has a pixel for each cell of a grid, and is enlarged."""


@dataclass
class Recording:
    """A video file. As a notebook cell's last line, it plays inline."""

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


class _Playback:
    """One member playing in one drawn environment."""

    def __init__(self, model: Model[Any, Any], task: Task, member: int | None, render_mode: str) -> None:
        self.policy = copy.deepcopy(model.policy)
        self.model = model
        self.name = model.task.name
        self.policy.select(self.policy.member if member is None else member)
        found = model.survey
        try:
            self.batch = open_batch(task, found, 1, "gymnasium", 1, render_mode)
        except ZooError as error:
            raise CannotRender(self.name, str(error)) from error
        self.env = self.batch.drawn_env()
        if not model.settings.pixels:  # Or the policy would be shown other pictures than it learned from.
            follow_robot(self.env)
        self.fps = float(getattr(self.env, "metadata", {}).get("render_fps") or DEFAULT_FPS)
        self.returns: list[float] = []

    def close(self) -> None:
        self.batch.close()

    def steps(self, seed: int, actor: Actor, before_step: Callable[[], None]) -> Iterator[None]:
        """Play one episode, yielding after each step."""
        collector = Collector(self.batch, self.policy, check=before_step)
        rewards = []
        for episodes in collector.play(actor, [seed]):
            rewards += [episode.reward for episode in episodes]
            yield
        self.returns.append(sum(rewards) / len(rewards))

    def _picture(self) -> np.ndarray:
        picture = picture_of(self.env, self.name)
        return enlarged(picture) if max(picture.shape[:2]) < SMALLEST_WATCHABLE else picture

    def frames(self, seed: int, deterministic: bool) -> Iterator[np.ndarray]:
        """The first state, and the state after every step."""
        return self._frames(seed, partial(self.policy, deterministic=deterministic))

    def _frames(self, seed: int, actor: Actor) -> Iterator[np.ndarray]:
        """Each but the last comes once the actor has answered it."""
        before: list[np.ndarray] = []
        for _ in self.steps(seed, actor, lambda: before.append(self._picture())):
            yield before.pop()
        yield self._picture()

    def overlaid_frames(self, seed: int, deterministic: bool) -> Iterator[np.ndarray]:
        """The frames, beside what the policy thought of each. Of several agents, the first is shown."""
        from zoo.evaluation.overlay import Overlay

        overlay = Overlay(self.policy.spaces)
        decoder = ActionDecoder(self.policy.spaces)
        inspected_memory: Tensors = {}

        def act_and_inspect(inputs: Tensors, memory: Tensors) -> Decision:
            decision = self.policy(inputs, memory, deterministic)
            sequences = {key: values[:, None] for key, values in inputs.items()}
            readout = self.policy.inspect(sequences, inspected_memory | memory, decision.actions[:, None])
            inspected_memory.update(readout.memory)
            overlay.see(self.model.described(row_of(readout, 0)), decoder.each(decision.actions.cpu().numpy())[0])
            return decision

        return map(overlay.beside, self._frames(seed, act_and_inspect))

    def own_frames(self, seed: int, deterministic: bool) -> Iterator[np.ndarray]:
        """The videos that the policy itself makes of an episode, side by side."""
        actor = partial(self.policy, deterministic=deterministic)
        rollout = Collector(self.batch, self.policy).collect_episodes(actor, [seed])
        self.returns.append(rollout.episodes[0].reward)
        panels = self.policy.dream(rollout)
        return side_by_side([map(enlarged, panel.cpu().numpy()) for panel in panels.values()], list(panels))


def require_drawable(model: Model[Any, Any]) -> None:
    playback = _Playback(model, model.task, None, "rgb_array")
    with closing(playback):
        next(playback.frames(SCORE_SEED, True))


def record(
    model: Model[Any, Any],
    out: Path | str,
    episodes: int = 1,
    *,
    seed: int = SCORE_SEED,
    deterministic: bool = True,
    member: int | None = None,
    population: bool = False,
    own_frames: bool = False,
    overlay: bool = False,
) -> Recording:
    """`population` shows up to 16 members side by side.

    `own_frames` shows the policy's pictures of an episode, and `overlay` what it thinks at each step.
    """
    path = Path(os.path.expanduser(out))
    seeds = seed_range(episodes, seed)
    policy = model.policy
    if path.suffix.lower() not in (".mp4", ".gif"):
        raise UsageError(f"The video's name must end in .mp4 or .gif, not {path.name}.")
    members: list[Any] = [member]
    if population:
        others = [other for other in range(policy.members) if other != policy.member]
        members = sorted([policy.member, *others][:MAX_TILES])
    if len(members) > 1 and model.task.one_copy:
        raise UsageError("Showing a population side by side needs several copies of the environment.")
    labels = [f"{policy.member_noun} {one}{' (best)' if one == policy.member else ''}" for one in members]

    with ExitStack() as stack:
        stack.enter_context(running(model))
        task = task_as_played(model, seed, deterministic)
        playbacks = [stack.enter_context(closing(_Playback(model, task, one, "rgb_array"))) for one in members]

        def frames() -> Iterator[np.ndarray]:
            play = _Playback.own_frames if own_frames else _Playback.overlaid_frames if overlay else _Playback.frames
            for episode_seed in seeds:
                streams = [play(playback, episode_seed, deterministic) for playback in playbacks]
                yield from side_by_side(streams, labels) if population else streams[0]

        seed_torch(seed, policy.device)
        count = write_video(frames(), path, playbacks[0].fps)
    return Recording(path, count, [value for playback in playbacks for value in playback.returns])


def _window_was_closed() -> bool:
    pygame = sys.modules.get("pygame")
    return bool(pygame and pygame.display.get_init() and pygame.event.peek(pygame.QUIT))


def watch(
    model: Model[Any, Any],
    episodes: int,
    *,
    seed: int = SCORE_SEED,
    deterministic: bool = True,
    member: int | None = None,
) -> Iterator[float]:
    """Play in a window until the episodes end or it is closed, yielding each return."""
    seeds = seed_range(episodes, seed)
    playback = _Playback(model, task_as_played(model, seed, deterministic), member, "human")
    actor = partial(playback.policy, deterministic=deterministic)
    with running(model), closing(playback):
        for episode_seed in seeds:
            if any(_window_was_closed() for _ in playback.steps(episode_seed, actor, lambda: None)):
                return
            yield playback.returns[-1]
