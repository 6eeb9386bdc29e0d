"""Gymnasium and PettingZoo environments, stepped one after another."""

import random
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any

from zoo.base import phases
from zoo.base.seeding import derive
from zoo.envs.backends.batch import FRESH, PerCopy
from zoo.envs.backends.buffers import Infos, StepBuffers
from zoo.envs.backends.drivers import driver_for
from zoo.envs.objects import blaming_environment
from zoo.envs.randomness import seed_forgotten_generators, seed_globals, seeded_globals
from zoo.envs.task import Task
from zoo.errors import ZooError, first_line, tell
from zoo.spaces.actions import ActionDecoder
from zoo.spaces.spaces import Spaces


class Shard:
    """Some of a batch's environments, all in this process."""

    def __init__(
        self,
        task: Task,
        spaces: Spaces,
        buffers: StepBuffers,
        indices: range,
        uses_global_random: bool,
        render_mode: str | None = None,
    ) -> None:
        self.buffers = buffers
        self.seats = spaces.seats
        self.indices = indices
        self.rows = slice(indices.start * self.seats, indices.stop * self.seats)
        self.decoder = ActionDecoder(spaces)
        self.is_trusted = task.is_trusted
        # With a stream of seeds for each environment, neither the others nor the number of workers affects its draws.
        self.seed_streams = [random.Random(0) for _ in indices] if uses_global_random else []
        self.answer_all = task.opponent.answer_all if task.opponent and not self.seed_streams else None
        self.envs: list[Any] = []
        try:
            for index in indices:
                with blaming_environment(), nullcontext() if task.is_trusted else seeded_globals(index):
                    self.envs.append(task.make(render_mode))
        except BaseException as error:
            if self.envs and isinstance(error, ZooError):
                error.add_note(f"This was copy number {len(self.envs) + 1}. With num_envs=1, one copy does everything.")
            self.close()
            raise
        rows = range(self.rows.start, self.rows.stop, self.seats)
        self.drivers = [driver_for(env, task, spaces, buffers, row) for env, row in zip(self.envs, rows, strict=True)]

    def restart(self, seeds: Mapping[int, int]) -> None:
        with blaming_environment():
            for index, seed in seeds.items():
                if index in self.indices:
                    self._seeded_reset(index - self.indices.start, seed)

    def _seeded_reset(self, place: int, seed: int) -> None:
        if self.seed_streams:
            self.seed_streams[place].seed(derive(seed))
        if self.seed_streams or not self.is_trusted:
            seed_globals(seed)
            seed_forgotten_generators(self.envs[place], seed)
        self.drivers[place].reset(seed)

    def step(self, auto_reset: bool) -> Infos:
        buffers, seats = self.buffers, self.seats
        start, stop = self.indices.start, self.indices.stop
        actions = self.decoder.each(buffers.actions[self.rows])
        infos: Infos = {}
        with blaming_environment():
            places = buffers.active[start:stop].nonzero()[0].tolist()
            if self.answer_all:
                games = [(self.envs[place].unwrapped, actions[place]) for place in places]
                self.answer_all([game for game, action in games if game.begin_step(action)])
            for place in places:
                driver = self.drivers[place]
                if self.seed_streams:
                    seed_globals(self.seed_streams[place].getrandbits(32))
                if driver.step(actions[place * seats : (place + 1) * seats], infos):
                    buffers.flags[FRESH, (start + place) * seats : (start + place + 1) * seats] = True
                    if auto_reset:
                        driver.reset(None)
        return infos

    def call(self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        results = []
        with blaming_environment():
            for index, driver in zip(self.indices, self.drivers, strict=True):
                member = driver.attribute(name)
                own = [arg.values[index % len(arg.values)] if isinstance(arg, PerCopy) else arg for arg in args]
                results.append(member(*own, **kwargs) if callable(member) else member)
        return results

    def close(self) -> None:
        for env in self.envs:
            close_copy(env)


@phases.CLOSING
def close_copy(env: Any) -> None:
    """A failure here must neither leave the other copies open nor hide why the run ended."""
    try:
        env.close()
    except (Exception, SystemExit) as error:
        tell(f"The environment failed to close ({first_line(error)}).")
