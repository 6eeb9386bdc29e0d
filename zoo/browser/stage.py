"""One policy in one drawn environment, a step at a time."""

import base64
import copy
import io
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import torch
from PIL import Image

from zoo.browser.controls import legal_choices
from zoo.collect.collector import Collector
from zoo.collect.inspection import row_of
from zoo.collect.timesteps import Timestep, on_host, stacked_rollout
from zoo.envs.backends.batch import FRESH
from zoo.envs.wrappers.pixels import enlarged
from zoo.errors import UsageError
from zoo.evaluation.camera import Camera, open_drawn
from zoo.evaluation.overlay import bars_of
from zoo.models.model import Model
from zoo.policy import Tensors
from zoo.spaces.actions import ActionDecoder

WIDEST = 720
MOST_BARS = 24
DREAM_STEPS = 32
"""A world model is shown the steps since the last multiple of this, and imagines from those."""


def as_jpeg(picture: np.ndarray, widest: int = WIDEST) -> bytes:
    image = Image.fromarray(picture)
    image.thumbnail((widest, widest), Image.Resampling.BILINEAR)
    image.save(file := io.BytesIO(), "JPEG", quality=85)
    return file.getvalue()


def as_address(picture: np.ndarray) -> str:
    return f"data:image/jpeg;base64,{base64.b64encode(as_jpeg(picture)).decode()}"


class Stage:
    def __init__(self, model: Model[Any, Any], member: int | None = None, deterministic: bool | None = None) -> None:
        self.model = model
        self.spaces = model.env_spec.spaces
        self.policy = model.policy if member is None else copy.deepcopy(model.policy)
        self.policy.select(self.policy.member if member is None else member)
        self.batch = open_drawn(model, model.task, "rgb_array")
        self.camera = Camera(self.batch.first_env(), model.task.name)
        greedy = model.is_greedy(deterministic)
        self._actor = self.policy.actor_for(self.batch) or partial(self.policy, deterministic=greedy)
        self._decoder = ActionDecoder(self.policy.spaces)

    def restart(self, seed: int) -> None:
        self.collector = Collector(self.batch, self.policy)
        self.camera.take()
        self.collector.restart([0], seed)
        self.total = 0.0
        self.is_over = False
        self._critic_memory: Tensors = {}
        self._timesteps: list[Timestep] = []
        self._decide()

    @torch.inference_mode()
    def _decide(self) -> None:
        """Before the step, so that a visitor sees what the policy would do and can still do otherwise."""
        self._decision = self._actor(*self.collector.situation)

    def step(self, action: list[float] | None) -> None:
        """With a visitor's action in place of the policy's. Of several agents, the visitor has the first."""
        if self.is_over:
            return
        actions = self._decision.actions.clone()
        if action is not None:
            actions[0] = torch.tensor(action)
        decision = self._decision._replace(actions=actions)
        timestep = self.collector.step(lambda inputs, memory: decision, np.ones(1, bool))
        self.total += float(on_host(timestep.step.rewards)[:, 0].mean())
        self.is_over = bool(timestep.step.flags[FRESH, 0])
        if self.policy.can_dream:
            self._timesteps.append(timestep._replace(memory={}))
        if not self.is_over:
            self._decide()

    @property
    def legal(self) -> list[bool] | None:
        return legal_choices(self.collector.situation[0], self.spaces)

    @torch.inference_mode()
    def thoughts(self) -> dict[str, Any]:
        """Of the present state. A rule has none."""
        inputs, memory = self.collector.situation
        actions = self._decision.actions
        sequences = {key: values[:, None] for key, values in inputs.items()}
        with suppress(UsageError):
            readout = self.policy.inspect(sequences, self._critic_memory | memory, actions[:, None])
            self._critic_memory |= readout.memory
            seen = self.model.described(row_of(readout, 0))
            heading, bars = bars_of(seen, self._decoder.each(on_host(actions))[0], self.spaces)
            shown = sorted(sorted(range(len(bars)), key=lambda index: -bars[index].priority)[:MOST_BARS])
            value = None if seen.value is None else np.ravel(seen.value)[0]
            return {"value": value, "heading": heading, "bars": [bars[index]._asdict() for index in shown]}
        return {}

    def dreams(self, steps: range) -> list[dict[str, str]]:
        """For each of the steps, what a world model made of the state before it."""
        found: list[dict[str, str]] = []
        for start in range(steps.start - steps.start % DREAM_STEPS, steps.stop, DREAM_STEPS):
            videos = self.policy.dream(stacked_rollout(self._timesteps[start : start + DREAM_STEPS]))
            for step in range(max(start, steps.start), min(start + DREAM_STEPS, steps.stop)):
                found.append({name: as_address(enlarged(on_host(one[step - start]))) for name, one in videos.items()})
        return found

    def close(self) -> None:
        self.batch.close()
