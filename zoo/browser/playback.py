"""What a tab's worker does: it opens a model, and gives the frames of an episode."""

import json
from collections.abc import Callable, Mapping
from typing import Any

import torch

from zoo.api.opponents import against, as_opponent
from zoo.api.playing import in_task
from zoo.browser.catalogue import Entry
from zoo.browser.controls import action_controls, arguments_of, changed_arguments, checked_action
from zoo.browser.stage import Stage, as_address
from zoo.errors import UsageError
from zoo.evaluation.camera import outcome
from zoo.evaluation.scores import opponent_name, seed_range, seed_torch
from zoo.models.model import Model

SHOWN_MEMBERS = 4
WATCH, GENES, VERSUS = "watch", "genes", "versus"


def _as_json(value: Any) -> str:
    return json.dumps(value, default=lambda number: number.item())


class Playback:
    """To go back, it plays the episode again from its seed, with the actions that the visitor chose."""

    def __init__(self) -> None:
        self.stages: list[Stage] = []
        self.closers = [self._close]

    def _close(self) -> None:
        while self.stages:
            self.stages.pop().close()

    def open(
        self, load: Callable[[], Model[Any, Any]], how: Mapping[str, Any], view: str, seed: int | None, given: Any
    ) -> str:
        """`how` holds what the command was started with: the `opponent`, the `gene`, and `deterministic`."""
        self._close()
        model = load()
        usual = arguments_of(model.task)
        model = in_task(model, env_args=changed_arguments(given, usual))
        policy = model.policy
        policy.select(policy.member if how.get("gene") is None else how["gene"])
        has_genes = policy.members > 1 and not model.task.one_copy
        views = [WATCH, *[GENES] * has_genes, *[VERSUS] * model.env_spec.has_opponent]
        self.view = view if view in views else WATCH
        if self.view == VERSUS:
            model = model.facing(as_opponent(model, model, model.is_greedy(how.get("deterministic"))))
        else:
            opponent = how.get("opponent")
            model = against(model, opponent.load() if isinstance(opponent, Entry) else opponent)

        others = [member for member in range(policy.members) if member != policy.member]
        members = [None, *others][: SHOWN_MEMBERS if self.view == GENES else 1]
        for member in members:
            self.stages.append(Stage(model, member, how.get("deterministic")))
        self.model = model
        self.controls = action_controls(model.env_spec.spaces)
        self.seed = seed_range(1, model.score_seed if seed is None else seed)[0]
        self._replay([])
        labels = [f"{policy.member_noun} {stage.policy.member}" for stage in self.stages]
        facts = {"view": self.view, "views": views, "seed": self.seed, "arguments": usual | given, "labels": labels}
        facts |= {"controls": self.controls, "fps": self.stages[0].camera.fps / model.settings.action_repeat}
        facts |= {"is_game": model.env_spec.has_opponent, "has_columns": model.spaces.board_moves == "columns"}
        return _as_json(facts | {"frame": self._frame()})

    def _replay(self, actions: list[list[float] | None]) -> None:
        seed_torch(self.seed, torch.device("cpu"))
        for stage in self.stages:
            stage.camera.follow_moves(not actions)
            stage.restart(self.seed)
        for action in actions:
            for stage in self.stages:
                stage.step(action)
        for stage in self.stages:
            stage.camera.follow_moves()
        self.actions = actions

    def frames(self, start: int, count: int, action: Any) -> str:
        """Those after step `start`. With an action, there is one."""
        if not self.stages or start > len(self.actions):
            raise UsageError("That episode is no longer open. Start it again.")
        if start < len(self.actions):
            self._replay(self.actions[:start])
        first = self.stages[0]
        for stage in self.stages:
            stage.camera.take()
        if action is not None:
            action, count = checked_action(action, self.controls, first.legal), 1
        frames: list[dict[str, Any]] = []
        while len(frames) < count and not self._is_over:
            for stage in self.stages:
                stage.step(action)
            self.actions.append(action)
            frames.append(self._frame())
        if first.policy.can_dream:
            for frame, dream in zip(frames, first.dreams(range(start, start + len(frames))), strict=True):
                frame["dream"] = dream
        return _as_json({"frames": frames})

    @property
    def _is_over(self) -> bool:
        return all(stage.is_over for stage in self.stages)

    def _frame(self) -> dict[str, Any]:
        first = self.stages[0]
        shots = [[shot for shot, _ in stage.camera.take()] or [stage.camera.picture()] for stage in self.stages]
        return {
            "step": len(self.actions),
            "pictures": [as_address(own[-1]) for own in shots],
            "earlier": list(map(as_address, shots[0][:-1])),
            "returns": [stage.total for stage in self.stages],
            "is_over": self._is_over,
            "status": self._status(),
            "legal": first.legal,
            **({} if first.is_over else first.thoughts()),
        }

    def _status(self) -> str:
        first = self.stages[0]
        if not (game := first.camera.game):
            return "the episode is over" if self._is_over else ""
        own, other = ("you", "the model") if self.view == VERSUS else ("the model", str(opponent_name(self.model)))
        if first.is_over:
            return outcome(first.total, own, other)
        return f"{own} against {other}, playing {'second' if game.seat else 'first'}"
