"""The page that `explain` writes. It is one file, and every name in it is text."""

import base64
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from html import escape
from pathlib import Path
from string import Template
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Discrete
from matplotlib.colors import ListedColormap
from matplotlib.patches import Patch

from zoo.base.charts import chart
from zoo.base.text import number
from zoo.envs.names import action_names, input_names
from zoo.evaluation.scores import Evaluation
from zoo.models.folder import log_note, score_notes
from zoo.spaces.actions import ActionDecoder
from zoo.spaces.spaces import Spaces
from zoo.study.plot import COLOURS
from zoo.study.tree import Branch, Leaf, Tree

TEMPLATE = Path(__file__).with_name("explanation.html")
SHOWN_INPUTS = 10
SHOWN_ELEMENTS = 4
GRID = 80
DOTS = 400
SOURCES = {
    "played": "situations that it met while playing",
    "logged": "situations from the log",
    "drawn": "made-up situations, with the means and spreads of its log's columns",
}


class Findings(NamedTuple):
    agent: Any
    spaces: Spaces
    source: str
    table: np.ndarray
    actions: np.ndarray
    importance: np.ndarray
    tree: Tree
    ask: Callable[[np.ndarray], np.ndarray]
    score: Evaluation | None
    tree_score: Evaluation | None


@contextmanager
def _picture(tags: list[str], description: str, panels: int, size: tuple[float, float]) -> Iterator[list[Any]]:
    with tempfile.TemporaryDirectory() as folder:
        with chart(path := Path(folder, "picture.png"), panels, size, 2, dpi=140) as axes:
            yield axes
        data = base64.b64encode(path.read_bytes()).decode()
    tags.append(f'<img alt="{escape(description)}" src="data:image/png;base64,{data}">')


def _in_own_units(spaces: Spaces, rows: np.ndarray) -> np.ndarray:
    parts = ActionDecoder(spaces).parts
    return np.concatenate(
        [rows[:, part.columns] * (1 if part.scale is None else part.scale) + part.offset for part in parts], 1
    )


def _is_whole(values: np.ndarray) -> bool:
    return bool((values == values.round()).all())


def _importance(found: Findings) -> str:
    names = input_names(found.spaces)
    columns = np.argsort(-found.importance, kind="stable")[:SHOWN_INPUTS]
    tags: list[str] = []
    with _picture(tags, "How much each input matters", 1, (7, 0.5 + 0.32 * len(columns))) as (axes,):
        bars = axes.barh(range(len(columns)), 100 * found.importance[columns], color=COLOURS[0])
        axes.bar_label(bars, fmt="%.0f%%", padding=4)
        axes.set_yticks(range(len(columns)), [names[column] for column in columns])
        axes.invert_yaxis()
        axes.margins(x=0.08)
        axes.xaxis.set_visible(False)
        axes.spines["bottom"].set_visible(False)
        axes.grid(False)
    return tags[0]


def _axis(values: np.ndarray) -> np.ndarray:
    low, high = np.quantile(values, [0.005, 0.995])
    low, high = (low, high) if low < high else (values.min(), values.max())
    points = np.linspace(low, high, GRID)
    return np.unique(points.round() if _is_whole(values) else points)


def _action_map(found: Findings) -> str:
    """Over the two inputs that matter most, with the others as in a typical situation."""
    spaces, table = found.spaces, found.table
    across, *others = np.argsort(-found.importance, kind="stable")[:2]
    up = others[0] if others else across
    xs, ys = _axis(table[:, across]), _axis(table[:, up]) if others else np.zeros(1)
    grid = np.tile(np.quantile(table, 0.5, axis=0, method="nearest"), (len(ys), len(xs), 1))
    grid[..., up] = ys[:, None]
    grid[..., across] = xs
    rows = found.ask(grid.reshape(-1, table.shape[1]))
    values = _in_own_units(spaces, rows).reshape(len(ys), len(xs), -1)

    inputs, actions = input_names(spaces), action_names(spaces)
    is_discrete = isinstance(spaces.action, Discrete)
    taken = np.unique(rows[:, 0].astype(int))
    has_legend = is_discrete and (len(actions) < len(COLOURS) or bool(spaces.action_names))
    panels = min(values.shape[-1], SHOWN_ELEMENTS)
    dots = table[:: 1 + len(table) // DOTS]
    tags: list[str] = []
    with _picture(
        tags, "The action over the two main inputs", panels, (7, 4.4) if panels == 1 else (4.6, 3.6)
    ) as every:
        for element, axes in enumerate(every):
            if has_legend:
                colours = [COLOURS[place] if len(taken) < len(COLOURS) else f"C{place}" for place in range(len(taken))]
                places = np.searchsorted(taken, rows[:, 0]).reshape(len(ys), len(xs))
                axes.pcolormesh(
                    xs, ys, places, cmap=ListedColormap(colours), vmin=-0.5, vmax=len(taken) - 0.5, shading="nearest"
                )
                legend = axes.legend(
                    [Patch(color=one) for one in colours], ["."] * len(taken), loc="upper left", bbox_to_anchor=(1, 1)
                )
                for text, index in zip(legend.get_texts(), taken, strict=True):
                    text.set_text(actions[index])
            else:
                mesh = axes.pcolormesh(xs, ys, values[..., element], shading="nearest")
                axes.figure.colorbar(mesh, label="action" if is_discrete else actions[element])
            axes.set(xlim=axes.get_xlim(), ylim=axes.get_ylim())  # Dots outside the grid must not widen it.
            axes.scatter(
                dots[:, across], dots[:, up] * bool(others), s=7, color="white", edgecolors="black", linewidths=0.3
            )
            axes.set(xlabel=inputs[across], ylabel=inputs[up])
            axes.yaxis.set_visible(bool(others))
            axes.grid(False)
    return tags[0]


def _action_text(spaces: Spaces, row: np.ndarray) -> str:
    names = action_names(spaces)
    if isinstance(spaces.action, Discrete):
        return names[int(row[0])] if spaces.action_names else f"action {names[int(row[0])]}"
    return ", ".join(
        f"{name} = {value:.3g}" for name, value in zip(names, _in_own_units(spaces, row[None])[0], strict=True)
    )


def _outline(found: Findings, node: Branch | Leaf) -> str:
    if isinstance(node, Leaf):
        return f'<b>{escape(_action_text(found.spaces, node.row))}</b> <span class="share">{node.share:.0%}</span>'
    values = found.table[:, node.column]
    decimals = 0 if _is_whole(values) else max(0, 2 - int(np.floor(np.log10(values.std() or 1))))
    threshold = f"{np.floor(node.threshold) if _is_whole(values) else node.threshold:z,.{decimals}f}"
    name = escape(input_names(found.spaces)[node.column])
    return (
        f"<ul><li>If <i>{name}</i> is at most {threshold}: {_outline(found, node.below)}</li>"
        f"<li>If <i>{name}</i> is over {threshold}: {_outline(found, node.above)}</li></ul>"
    )


def _scored(who: str, evaluation: Evaluation) -> str:
    notes = score_notes(evaluation.to_json(), sampled=False)
    return " ".join(
        [f"{who} scores {number(evaluation.mean_reward)} on average over {evaluation.episodes} episodes.", *notes]
    )


def _tree_verdict(found: Findings) -> str:
    rows = found.tree.rows(found.table)
    if isinstance(found.spaces.action, Discrete):
        agreement = f"It takes the policy's action in {(rows == found.actions).mean():.0%} of the situations."
    else:
        explained = 1 - ((rows - found.actions) ** 2).sum() / (
            ((found.actions - found.actions.mean(0)) ** 2).sum() or 1
        )
        agreement = f"It accounts for {max(0, explained):.0%} of the variation in the policy's actions."
    if not (found.score and found.tree_score):
        return f"{agreement} With no simulator, it has no score."
    own = _scored("Acting by itself, the tree", found.tree_score)
    return f"{agreement} {own} The policy scores {number(found.score.mean_reward)} on the same episodes."


def page(found: Findings) -> str:
    agent = found.agent
    summary = [_scored("The policy", found.score) + " A higher score is better."] if found.score else []
    summary += [log_note(agent.results["log"])] if "log" in agent.results else []
    if agent.policy.initial_memory(1):
        summary.append("It also remembers earlier steps, and this page shows only how it answers the present one.")
    is_named = found.score and agent.task.id
    texts = {
        "policy": f"the policy for {agent.task.name.rpartition(':')[2]}" if is_named else "the policy",
        "summary": " ".join(summary),
        "situations": f"{len(found.table):,} {SOURCES[found.source]}",
        "verdict": _tree_verdict(found),
    }
    return Template(TEMPLATE.read_text("utf-8")).substitute(
        {key: escape(text) for key, text in texts.items()},
        importance=_importance(found),
        action_map=_action_map(found),
        tree=_outline(found, found.tree.outline()),
    )
