"""One environment and its rows of the step buffers: a single agent's, or those of a game with several."""

from collections.abc import Mapping, Sequence
from typing import Any

from zoo.envs.backends.batch import TERMINATED, TRUNCATED, VALID, Arrays
from zoo.envs.backends.buffers import Infos, StepBuffers, numbers_in
from zoo.envs.task import Task
from zoo.envs.wrappers.multiagent import ParallelGame
from zoo.errors import tell
from zoo.spaces.checks import read_reward
from zoo.spaces.masks import LATE_MASK, MASK, mask_in, mask_of, without_mask
from zoo.spaces.spaces import Spaces


class SingleDriver:
    def __init__(self, env: Any, task: Task, spaces: Spaces, buffers: StepBuffers, row: int) -> None:
        self.watches_for_masks = task.masks and not task.is_trusted
        self.env = env
        self.spaces = spaces
        self.buffers = buffers
        self.row = row

    def _write(self, arrays: Arrays, observation: Any, info: Mapping[str, Any]) -> None:
        for leaf in self.spaces.observation_leaves:
            arrays[leaf.key][self.row] = leaf.read(observation)
        mask = None
        if self.spaces.masked:
            mask = mask_of(self.env, info, observation)
            arrays[MASK][self.row] = self.spaces.read_mask(mask)
        elif self.watches_for_masks and mask_in(info) is not None:
            self.watches_for_masks = False
            tell(LATE_MASK)
        if self.buffers.raw is not None:
            self.buffers.keep_raw(self.row, observation, info or {}, mask)

    def reset(self, seed: int | None) -> None:
        observation, info = self.env.reset(seed=seed)
        self._write(self.buffers.inputs, observation, info)

    def step(self, actions: Sequence[Any], infos: Infos) -> bool:
        """Returns whether the episode is over."""
        buffers, row = self.buffers, self.row
        observation, reward, terminated, truncated, info = self.env.step(actions[0])
        buffers.rewards[row] = read_reward(reward, self.spaces.reward_size)
        buffers.flags[VALID, row] = True
        if not (terminated or truncated):
            self._write(buffers.inputs, observation, info)
            return False
        self._write(buffers.finals, observation, info)
        buffers.flags[TERMINATED if terminated else TRUNCATED, row] = True
        infos[row] = numbers_in(info)
        return True

    def attribute(self, name: str) -> Any:
        return self.env.get_wrapper_attr(name)


class GameDriver:
    """An agent that has left is not VALID until the last one leaves."""

    def __init__(self, env: ParallelGame, task: Task, spaces: Spaces, buffers: StepBuffers, row: int) -> None:
        self.game = env.env
        self.episode_limit = task.limited(task.episode_limit)
        self.spaces = spaces
        self.buffers = buffers
        self.rows = {name: row + seat for seat, name in enumerate(env.names)}
        self.length = 0

    def _write(self, observations: Mapping[Any, Any], infos: Mapping[Any, Any]) -> None:
        spaces, inputs = self.spaces, self.buffers.inputs
        state = self.game.state() if spaces.state is not None else None
        for name, given in observations.items():
            row = self.rows[name]
            observation, mask = without_mask(given, infos.get(name, {}))
            for leaf in spaces.observation_leaves:
                inputs[leaf.key][row] = leaf.read(observation)
            for leaf in spaces.state_leaves:
                inputs[leaf.key][row] = leaf.read(state)
            if spaces.masked:
                inputs[MASK][row] = spaces.read_mask(mask)
            if self.buffers.raw is not None:
                self.buffers.keep_raw(row, observation, {**infos.get(name, {}), "agent": name}, mask)

    def reset(self, seed: int | None) -> None:
        self.length = 0
        self._write(*self.game.reset(seed=seed))

    def step(self, actions: Sequence[Any], infos: Infos) -> bool:
        buffers = self.buffers
        moves = {name: action for name, action in zip(self.rows, actions, strict=True) if name in self.game.agents}
        observations, rewards, terminated, truncated, agent_infos = self.game.step(dict(moves))  # It may use them up.
        self.length += 1
        out_of_time = self.length >= self.episode_limit
        self._write(observations, agent_infos)
        for name in moves:
            row = self.rows[name]
            buffers.rewards[row] = read_reward(rewards[name], self.spaces.reward_size)
            buffers.flags[VALID, row] = True
            if buffers.raw is not None and name not in observations:
                buffers.keep_raw(row, buffers.raw[row][0], {**agent_infos.get(name, {}), "agent": name}, None)
            if terminated[name] or truncated[name] or out_of_time:
                buffers.flags[TERMINATED if terminated[name] else TRUNCATED, row] = True
                infos[row] = numbers_in(agent_infos.get(name, {}))
                for key, array in buffers.inputs.items():
                    buffers.finals[key][row] = array[row]
        return out_of_time or not self.game.agents

    def attribute(self, name: str) -> Any:
        return getattr(self.game.unwrapped, name)


def driver_for(env: Any, task: Task, spaces: Spaces, buffers: StepBuffers, row: int) -> SingleDriver | GameDriver:
    return (GameDriver if isinstance(env, ParallelGame) else SingleDriver)(env, task, spaces, buffers, row)
