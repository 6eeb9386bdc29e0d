"""Trains Connect Four by self-play for five minutes, and plays it against a bot that it has never met.

python benchmarks/games.py [AGENT ...]     by default `auto`; rewrites the table in docs/environments.md
"""

import sys
from typing import Any

import numpy as np

import zoo
from harness import WORK, publish, table, train
from suite.connect_four import bit, winning_columns

CONNECT_FOUR = "pettingzoo:pettingzoo.classic.connect_four_v3"
MINUTES = 5
GAMES = 500
SEED = 1


def win_or_block(seen: dict[str, Any]) -> int:
    """It wins if it can, blocks if it must, and otherwise plays at random."""
    board = seen["observation"][::-1]
    own, other = (sum(bit(*cell) for cell in np.argwhere(board[..., side]).tolist()) for side in (0, 1))
    heights = board.sum((0, 2)).tolist()
    urgent = winning_columns(own, heights) or winning_columns(other, heights)
    return np.random.choice(urgent or np.flatnonzero(seen["action_mask"]))


def row(name: str, model: Any) -> list[str]:
    shares = [zoo.evaluate(model, GAMES, opponent=opponent).info for opponent in ("random", win_or_block)]
    return [name, f"{model.results['steps']:,}", *(f"{one['won']:.0%}, {one['lost']:.0%}" for one in shares)]


if __name__ == "__main__":
    rows = []
    for agent in sys.argv[1:] or ["auto"]:
        run = train(WORK / "games" / agent, agent, CONNECT_FOUR, SEED, {}, "--minutes", MINUTES)["run"]
        rows.append(row(f"`{agent}`, {MINUTES} minutes", zoo.load(run)))
    rows.append(row("The pretrained model", zoo.load("ppo", CONNECT_FOUR, pretrained=True)))
    header = "Connect Four", "Steps", "Won, lost against random play", "Against the bot"
    publish("docs/environments.md", "games", table(header, rows))
