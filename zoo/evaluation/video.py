"""Watching a policy: in a window, or in a video file that keeps every frame."""

import copy
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch

from zoo.base.seeding import SCORE_SEED
from zoo.collect.inspection import row_of
from zoo.collect.timesteps import Timestep, on_host, stacked_rollout
from zoo.envs.task import Task
from zoo.envs.wrappers.pixels import enlarged
from zoo.errors import UsageError
from zoo.evaluation.camera import Camera, captioned, open_drawn, outcome
from zoo.evaluation.episodes import Observer, mean_return, play_episodes, task_as_played
from zoo.evaluation.scores import opponent_name, running, seed_range, seed_torch
from zoo.evaluation.video_files import side_by_side, write_video
from zoo.models.model import Model
from zoo.policy import Policy, Tensors
from zoo.spaces.actions import ActionDecoder

MAX_TILES = 16
RESULT_FRAMES = 3
"""For which the end of a game is shown."""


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


class _Inspector(Observer):
    """Keeps a panel of what the policy thinks. Of several agents, the first is shown."""

    def __init__(self, model: Model[Any, Any], policy: Policy) -> None:
        from zoo.evaluation.overlay import Overlay

        self.model = model
        self.policy = policy
        self.overlay = Overlay(model.env_spec.spaces)
        self._decoder = ActionDecoder(policy.spaces)
        self._critic_memory: Tensors = {}

    @torch.inference_mode()
    def after_step(self, timestep: Timestep) -> None:
        sequences = {key: values[:, None] for key, values in timestep.inputs.items()}
        readout = self.policy.inspect(sequences, self._critic_memory | timestep.memory, timestep.actions[:, None])
        self._critic_memory |= readout.memory
        self.overlay.see(self.model.described(row_of(readout, 0)), self._decoder.each(on_host(timestep.actions))[0])


class _Keeper(Observer):
    def __init__(self) -> None:
        self.timesteps: list[Timestep] = []

    def after_step(self, timestep: Timestep) -> None:
        self.timesteps.append(timestep._replace(memory={}))


class _Stage:
    """One member of a policy, and the drawn environment in which it plays."""

    def __init__(self, model: Model[Any, Any], task: Task, member: int | None, render_mode: str) -> None:
        self.model = model
        self.policy = copy.deepcopy(model.policy)
        self.policy.select(self.policy.member if member is None else member)
        self.batch = open_drawn(model, task, render_mode)
        self.camera = Camera(self.batch.first_env(), task.name)
        self.returns: list[float] = []

    def close(self) -> None:
        self.batch.close()

    def steps(self, seed: int, deterministic: bool, *observers: Observer) -> Iterator[None]:
        accelerate = self.model.settings.accelerate
        for ended in play_episodes(self.policy, accelerate, self.batch, [seed], deterministic, observers):
            self.returns += map(mean_return, ended.values())
            yield

    def frames(self, seed: int, deterministic: bool, *observers: Observer) -> Iterator[np.ndarray]:
        """The first state, and the state after every step. Each but the last comes once the policy has answered it."""
        self.camera.follow_moves()
        for _ in self.steps(seed, deterministic, self.camera, *observers):
            for picture, seat in self.camera.take():
                yield self._with_caption(picture, seat)
        last = self.camera.picture()
        yield from [self._with_caption(last, None, is_over=True)] * (RESULT_FRAMES if self.camera.game else 1)

    def _with_caption(self, picture: np.ndarray, seat: int | None, is_over: bool = False) -> np.ndarray:
        if not (game := self.camera.game):
            return picture
        own, other = f"the agent, {self.model.name}", str(opponent_name(self.model))
        players = f"{own} ({game.names[game.seat]}), against {other}"
        event = "" if seat is None else f"{'the agent' if seat == game.seat else other} moved"
        return captioned(picture, players, outcome(self.returns[-1], "the agent", other) if is_over else event)

    def overlaid_frames(self, seed: int, deterministic: bool) -> Iterator[np.ndarray]:
        inspector = _Inspector(self.model, self.policy)
        return map(inspector.overlay.beside, self.frames(seed, deterministic, inspector))

    def own_frames(self, seed: int, deterministic: bool) -> Iterator[np.ndarray]:
        """The videos that the policy itself makes of an episode, side by side."""
        keeper = _Keeper()
        list(self.steps(seed, deterministic, keeper))
        panels = self.policy.dream(stacked_rollout(keeper.timesteps))
        return side_by_side([map(enlarged, panel.cpu().numpy()) for panel in panels.values()], list(panels))


def require_drawable(model: Model[Any, Any]) -> None:
    with closing(_Stage(model, model.task, None, "rgb_array")) as stage:
        next(stage.frames(SCORE_SEED, True))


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
        stages = [stack.enter_context(closing(_Stage(model, task, one, "rgb_array"))) for one in members]

        def frames() -> Iterator[np.ndarray]:
            play = _Stage.own_frames if own_frames else _Stage.overlaid_frames if overlay else _Stage.frames
            for episode_seed in seeds:
                streams = [play(stage, episode_seed, deterministic) for stage in stages]
                yield from side_by_side(streams, labels) if population else streams[0]

        seed_torch(seed, policy.device)
        count = write_video(frames(), path, stages[0].camera.fps)
    return Recording(path, count, [value for stage in stages for value in stage.returns])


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
    stage = _Stage(model, task_as_played(model, seed, deterministic), member, "human")
    with running(model), closing(stage):
        for episode_seed in seeds:
            if any(_window_was_closed() for _ in stage.steps(episode_seed, deterministic)):
                return
            yield stage.returns[-1]
