"""From a log's columns to its episodes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from gymnasium.spaces import Box, Discrete

from zoo.collect.rollout import Rollout
from zoo.errors import UsageError, quoted, suggestion
from zoo.logs.table import as_numbers, has_decimal_commas, plain, read_table, refuse
from zoo.spaces.actions import ActionDecoder
from zoo.spaces.readings import with_readings
from zoo.spaces.spaces import Spaces, as_names

ENDINGS = ("terminated", "truncated", "done")
ORDERS = ("step", "timestep", "timestamp", "datetime", "date", "time", "t")
"""The first of these that the log has puts an episode's rows in order."""
MAY_BE_OBSERVED = ("time", "t")
MOST_CHOICES = 64
MOST_WORDS = 1024
Names = str | Sequence[str] | None


class Log(NamedTuple):
    spaces: Spaces
    steps: Rollout
    """One row that plays the episodes one after another."""
    roles: dict[str, list[str]]
    """The columns that were used for each purpose."""


def _listed(names: Names) -> list[str]:
    return [name.strip() for name in names.split(",")] if isinstance(names, str) else list(map(str, names or ()))


class _Columns:
    def __init__(self, table: pd.DataFrame) -> None:
        self.table = table
        self.by_plain_name = {plain(name): str(name) for name in table}
        self.decimal_commas = has_decimal_commas(table)
        self.roles: dict[str, list[str]] = {}

    def take(self, role: str, given: Names, usual: Sequence[str] = ()) -> list[str]:
        """The columns that the user has given for a role, or else those that have a usual name."""
        for name in _listed(given):
            if plain(name) not in self.by_plain_name:
                raise UsageError(
                    f"The log has no column {quoted(name)}.{suggestion(name, self.by_plain_name.values())}"
                )
        found = [
            self.by_plain_name[plain(name)] for name in _listed(given) or usual if plain(name) in self.by_plain_name
        ]
        self.roles[role] = found
        return found

    def require(self, role: str, given: Names, usual: Sequence[str]) -> list[str]:
        if not (found := self.take(role, given, usual)):
            shown = ", ".join(list(self.by_plain_name.values())[:20])
            raise UsageError(
                f"The log has no column called {role}. Name it with --{role}. Its columns are {shown[:400]}."
            )
        return found

    def numbers(self, name: str, advice: str = "") -> np.ndarray:
        column = self.table[name]
        values = as_numbers(column, self.decimal_commas)
        refuse(column, column.isna(), "Fill it, or leave out its episode.")
        refuse(column, ~(np.abs(values) < 1e38), f"That is no finite number.{advice}")
        return values


def _order(columns: _Columns, episodes: np.ndarray | None) -> np.ndarray | None:
    """For each row, a number by which to sort those of an episode."""
    for name in columns.take("order", None, ORDERS)[:1]:
        column = columns.table[name]
        is_time = pd.api.types.is_datetime64_any_dtype(column)
        values = np.full(len(column), np.nan) if is_time else as_numbers(column, columns.decimal_commas)
        if is_date := np.isnan(values).all():
            dates = pd.to_datetime(column, format="ISO8601", errors="coerce", utc=True)
            refuse(column, dates.isna(), "Write dates as 2024-01-31 or 2024-01-31 13:00, or add a column called step.")
            values = (dates - dates.min()).dt.total_seconds().to_numpy()
        else:
            values = columns.numbers(name)
        is_repeat = pd.DataFrame({"episode": 0 if episodes is None else episodes, "order": values}).duplicated()
        if plain(name) in MAY_BE_OBSERVED and not is_date:
            # A time of day would wrap round, so only a count of steps can be trusted to give the order.
            by_episode = pd.Series(values).groupby(np.zeros(len(values)) if episodes is None else episodes)
            is_count = (
                by_episode.max() - by_episode.min() + 1 == by_episode.size()
            ).all() and by_episode.min().nunique() == 1
            if is_repeat.any() or not is_count:
                break
        if episodes is not None:
            refuse(column, is_repeat, "An earlier row of the same episode has that too.")
        columns.roles["order"] = [name]
        return values
    columns.roles["order"] = []
    return None


def _sort(columns: _Columns, episode: Names) -> np.ndarray:
    """Put the table in order, and tell which rows end an episode."""
    table = columns.table
    endings = columns.take("ending", None, ENDINGS)
    names = columns.take("episode", episode, ["episode"])
    for name in names:
        refuse(table[name], table[name].isna(), "Every row needs its episode.")
    episodes = None
    if names:
        numbers = [as_numbers(table[name], decimal_commas=False) for name in names]
        keys = [
            table[name].astype(str).str.strip().to_numpy() if np.isnan(own).any() else own
            for name, own in zip(names, numbers, strict=True)
        ]
        episodes = table.groupby(keys, sort=True).ngroup().to_numpy()
    order = _order(columns, episodes)

    if episodes is None:
        has_ended: Any = np.any([columns.numbers(name) != 0 for name in endings], 0) if endings else None
        if has_ended is None and (order is None or not (has_ended := np.append(np.diff(order) <= 0, True))[:-1].any()):
            raise UsageError("The log has no column called episode. Name the one that tells them apart with --episode.")
        return np.append(has_ended[:-1], True)

    places = np.argsort(episodes, kind="stable") if order is None else np.lexsort((order, episodes))
    table = columns.table = table.iloc[places]
    is_last = np.append(np.diff(episodes[places]) != 0, True)
    if order is not None:
        gaps = np.diff(order[places], prepend=np.nan)
        is_within = ~np.roll(is_last, 1)
        if plain(columns.roles["order"][0]) in ("step", "timestep") and is_within.any():
            is_after_gap = is_within & (gaps > 1.5 * np.median(gaps[is_within]))
            refuse(table[columns.roles["order"][0]], is_after_gap, "The step before it is missing from its episode.")
    return is_last


def _without_last_observations(columns: _Columns, is_last: np.ndarray, outcomes: Sequence[str]) -> np.ndarray:
    """An episode may end with a row that has only its last observation."""
    is_dropped = is_last & columns.table[list(outcomes)].isna().all(axis=1).to_numpy()
    columns.table = columns.table[~is_dropped] if is_dropped.any() else columns.table
    if columns.table.empty:
        raise UsageError("No row of the log has an action and a reward.")
    return (is_last | np.roll(is_dropped, -1))[~is_dropped]


def _words(column: pd.Series, choices: Sequence[str]) -> tuple[Discrete, np.ndarray, list[str]]:
    """Letter case and spaces around a word make no difference."""
    refuse(column, column.isna(), "Fill it, or leave out its episode.")
    codes, spellings = pd.factorize(column.astype(str))
    names = list(choices) or sorted({plain(word): word.strip() for word in reversed(spellings)}.values(), key=plain)
    if len(names) > MOST_WORDS:
        raise UsageError(
            f"Column {quoted(column.name)} has {len(names):,} different words. Actions may have {MOST_WORDS:,}."
        )
    indices = pd.Index(map(plain, names)).get_indexer(list(map(plain, spellings)))[codes]
    refuse(column, indices < 0, "That is none of the choices.")
    return Discrete(len(names)), indices[:, None], names


def _actions(columns: _Columns, names: list[str], choices: Sequence[str]) -> tuple[Any, np.ndarray, list[str]]:
    """Their space, their values in it, and their names."""
    first = columns.table[names[0]]
    if len(names) == 1 and (choices or np.isnan(as_numbers(first, columns.decimal_commas)).mean() > 0.5):
        return _words(first, choices)
    values = np.stack([columns.numbers(name) for name in names], 1)
    low, high = values.min(0), values.max(0)
    is_whole = bool((values == values.round()).all())
    if is_whole and len(names) == 1 and high[0] - low[0] < MOST_CHOICES:
        return Discrete(int(high[0] - low[0]) + 1, start=int(low[0])), values, []
    dtype: Any = np.int64 if is_whole else np.float32
    return Box(low.astype(dtype), high.astype(dtype), dtype=dtype), values, names


def _as_rollout(
    spaces: Spaces, seen: np.ndarray, taken: np.ndarray, rewards: np.ndarray, is_last: np.ndarray, is_cut: np.ndarray
) -> Rollout:
    (leaf,), (part,) = spaces.observation_leaves, ActionDecoder(spaces).parts
    inputs = torch.from_numpy((seen if leaf.offset is None else seen - leaf.offset).astype(np.float32))
    actions = (
        taken - part.offset
        if part.scale is None
        else ((taken - part.offset) / np.where(part.scale, part.scale, 1)).clip(-1, 1)
    )
    ended = torch.from_numpy(is_last)[:, None]
    return Rollout(
        inputs={leaf.key: torch.cat([inputs, inputs[-1:]])[:, None]},
        finals={leaf.key: inputs[ended[:, 0]]},
        memory={},
        actions=torch.from_numpy(actions.astype(np.float32))[:, None],
        notes={},
        rewards=torch.from_numpy(rewards.astype(np.float32))[:, None, None],
        terminated=ended & ~torch.from_numpy(is_cut)[:, None],
        ended=ended,
        valid=torch.ones_like(ended),
        episodes=[],
        restarted=True,
    )


def read_columns(source: Any, names: Sequence[str]) -> np.ndarray:
    """The numbers in those columns, for every row."""
    columns = _Columns(read_table(source, list(map(plain, names))))
    return np.stack([columns.numbers(name) for name in columns.take("observation", names)], 1)


def read_log(source: Any, observation: Names, action: Names, reward: Names, episode: Names, choices: Names) -> Log:
    wanted = [*(_listed(action) or ["action"]), *(_listed(reward) or ["reward"]), *(_listed(episode) or ["episode"])]
    columns = _Columns(read_table(source, [plain(name) for name in wanted]))
    numbered = [name for name in columns.by_plain_name if name.rstrip("0123456789]").rstrip("_ [") == "action"]
    action_names = columns.require("action", action, ["action"] if "action" in numbered else numbered)
    reward_names = columns.require("reward", reward, ["reward"])
    is_last = _without_last_observations(columns, _sort(columns, episode), action_names + reward_names)

    is_cut = np.zeros_like(is_last)
    for name in columns.roles["ending"]:
        is_set = columns.numbers(name) != 0
        refuse(columns.table[name], is_set & ~is_last, "Yet its episode goes on. Are the rows in order?")
        is_cut |= is_set & (plain(name) == "truncated")
    used = {name for names in columns.roles.values() for name in names}
    names = columns.take("observation", observation, [name for name in columns.table if name not in used])
    if not names:
        raise UsageError("The log has no column left for the observation.")
    seen = np.stack(
        [columns.numbers(name, " Give numbers, or leave the column out of --observation.") for name in names], 1
    )
    space, taken, words = _actions(columns, action_names, _listed(choices))
    rewards = np.sum([columns.numbers(name) for name in reward_names], 0)

    spaces = Spaces(
        Box(-np.inf, np.inf, (len(names),), np.float64),
        space,
        observation_names=as_names(names),
        action_names=as_names(words),
        is_from_table=True,
    )
    spaces = with_readings(spaces, list(seen[:: 1 + len(seen) // 500]), trusts_space=False)
    return Log(spaces, _as_rollout(spaces, seen, taken, rewards, is_last, is_cut), columns.roles)
