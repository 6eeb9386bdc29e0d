"""What a policy does, for someone who knows no reinforcement learning."""

import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from zoo.agent import AnyAgent
from zoo.api.playing import in_task
from zoo.base.files import write_bytes
from zoo.base.seeding import SELECTION_SEED
from zoo.collect.demonstrations import as_rollout
from zoo.envs.names import input_names, with_known_names
from zoo.errors import UsageError, quoted
from zoo.evaluation.rollouts import rollouts
from zoo.evaluation.rules import Rule
from zoo.evaluation.scores import Evaluation, evaluate
from zoo.nn.normalisers import InputNormaliser
from zoo.policy import FIRST, LAST_REWARD
from zoo.spaces.masks import MASK
from zoo.spaces.spaces import Spaces
from zoo.study.explanation_page import Findings, page
from zoo.study.tree import Tree, flat

MOST_INPUTS = 1000
SITUATIONS = 10_000
SHUFFLED = 2000
FEWEST_EPISODES = 5
MOST_EPISODES = 500
SCORED_EPISODES = 100
ROUNDS = 4
"""In each, the tree plays, and is fitted again with what the policy would have done there (arXiv 1011.0686)."""


class Explanation(NamedTuple):
    """What `explain` returns. The scores are None if there was no environment to play."""

    path: Path
    importance: dict[str, float]
    """For each input, its share of all the change in the action that shuffling the inputs one by one causes."""
    score: float | None
    tree_score: float | None
    rule: Any
    """The tree, as a function from an observation to an action."""

    def _repr_html_(self) -> str:
        return self.path.read_text("utf-8").partition("<body>")[2].partition("</body>")[0]


class _Asker:
    """The policy's action in situations that are given as a table. With memory, it starts each afresh."""

    def __init__(self, agent: AnyAgent, spaces: Spaces) -> None:
        self.agent = agent
        self.spaces = spaces

    @torch.inference_mode()
    def __call__(self, table: np.ndarray, masks: np.ndarray | None = None) -> np.ndarray:
        policy, leaves = self.agent.policy, self.spaces.observation_leaves
        parts = np.split(table, np.cumsum([math.prod(leaf.shape) for leaf in leaves])[:-1], 1)
        inputs = {FIRST: np.ones(len(table), bool), LAST_REWARD: np.zeros(len(table), np.float32)}
        for leaf, part in zip(leaves, parts, strict=True):
            inputs[leaf.key] = (part.reshape(-1, *leaf.shape) - (0 if leaf.offset is None else leaf.offset)).astype(
                leaf.dtype
            )
        inputs |= {} if masks is None else {MASK: masks}
        tensors = {key: torch.from_numpy(values).to(policy.device) for key, values in inputs.items()}
        actions = policy(tensors, policy.initial_memory(len(table)), True).actions.cpu().numpy()
        return np.where(Tree.choice_columns(self.spaces), actions, actions.clip(-1, 1))


def _played(player: Any, spaces: Spaces, steps: int, seed: int) -> tuple[np.ndarray, np.ndarray | None, np.ndarray]:
    """About that many situations that a policy or a tree gets into, with their masks and its actions."""
    episodes = rollouts(player, FEWEST_EPISODES, seed=seed)
    more = min(steps * len(episodes) // sum(map(len, episodes)), MOST_EPISODES) - len(episodes)
    episodes += rollouts(player, more, seed=seed + FEWEST_EPISODES) if more > 0 else []
    rollout = as_rollout(episodes, spaces, player.settings.frame_stack)
    inputs = {key: values.numpy() for key, values in rollout.observed().items()}
    return flat(inputs, spaces), inputs.get(MASK), rollout.actions[:, 0].numpy()


def _logged(agent: AnyAgent, log: Any, rng: np.random.Generator) -> np.ndarray:
    """Situations from a table or, without one, drawn from the statistics that the model has kept of its log."""
    spaces = agent.spaces
    if log is None:
        (moments,) = (module for module in agent.policy.modules() if isinstance(module, InputNormaliser))
        drawn = rng.normal(moments.mean.numpy(), moments.std.numpy(), (SITUATIONS, len(moments.mean)))
        return flat({spaces.observation_leaves[0].key: drawn}, spaces)
    from zoo.logs.columns import read_columns

    table = read_columns(Path(log).expanduser() if isinstance(log, str) else log, input_names(spaces))
    return table[rng.permutation(len(table))[:SITUATIONS]]


def _importance(ask: _Asker, table: np.ndarray, masks: np.ndarray | None, rng: np.random.Generator) -> np.ndarray:
    rows = rng.permutation(len(table))[:SHUFFLED]
    table, masks = table[rows], None if masks is None else masks[rows]
    usual = ask(table, masks)
    changes = np.zeros(table.shape[1])
    for column in np.flatnonzero(np.ptp(table, axis=0)):
        shuffled = table.copy()
        shuffled[:, column] = rng.permutation(table[:, column])
        gaps = np.abs(ask(shuffled, masks) - usual)
        changes[column] = np.where(Tree.choice_columns(ask.spaces), gaps > 0, gaps).mean()
    return changes / (changes.sum() or 1)


def _best_tree(agent: AnyAgent, ask: _Asker, table: np.ndarray, actions: np.ndarray) -> tuple[Tree, Evaluation]:
    """It is chosen on other episodes than score it."""

    def as_rule(tree: Tree) -> Any:
        return Rule.beside(tree, agent)

    trees = [Tree(ask.spaces, table, actions)]
    for turn in range(1, 1 if agent.policy.initial_memory(1) else ROUNDS):
        more, masks, _ = _played(as_rule(trees[-1]), ask.spaces, SITUATIONS // 2, SELECTION_SEED + turn * MOST_EPISODES)
        table, actions = np.concatenate([table, more]), np.concatenate([actions, ask(more, masks)])
        trees.append(Tree(ask.spaces, table, actions))
    trials = [evaluate(as_rule(tree), 20, seed=SELECTION_SEED) for tree in trees]
    best = trees[max(range(len(trees)), key=lambda place: (-trials[place].excess, trials[place].mean_reward))]
    return best, evaluate(as_rule(best), SCORED_EPISODES, seed=agent.score_seed)


def explain(agent: AnyAgent, out: Path | str = "explanation.html", *, env: Any = None, log: Any = None) -> Explanation:
    """Write one page on a policy: which inputs matter, its action as a picture, and a small decision tree.

    Args:
        agent: What `make`, `load` or `learn` returned.
        out: An .html file, which holds its pictures.
        env: Another environment to play, or one for a model that was learned from a log.
        log: A table to take the situations from, by the names of its columns. Nothing is then played.
    """
    path = Path(out).expanduser()
    if path.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"The page's name must end in .html, not {quoted(path.name)}.")
    agent = in_task(agent, env)
    if isinstance(agent, Rule):
        raise UsageError("A rule explains itself. Give a model.")
    has_no_task = agent.spaces.is_from_table and agent.setup.environment["env"] is None and env is None
    plays = log is None and not has_no_task
    spaces = agent.env_spec.spaces if plays else with_known_names(agent.spaces, agent.setup.environment["env"])
    numbers = sum(math.prod(leaf.shape) for leaf in spaces.observation_leaves)
    if "images" in spaces.kinds() or numbers > MOST_INPUTS or spaces.seats > 1:
        raise UsageError(
            f"explain takes one agent that reads at most {MOST_INPUTS:,} numbers and no picture. "
            "`zoo record --overlay` shows what any policy thinks."
        )
    rng, ask = np.random.default_rng(0), _Asker(agent, spaces)
    score = tree_score = masks = None
    if plays:
        table, masks, actions = _played(agent, spaces, SITUATIONS, SELECTION_SEED)
        actions = actions if agent.policy.initial_memory(1) else ask(table, masks)
        tree, tree_score = _best_tree(agent, ask, table, actions)
        score = evaluate(agent, SCORED_EPISODES)
    else:
        table = _logged(agent, log, rng)
        actions = ask(table)
        tree = Tree(spaces, table, actions)

    importance = _importance(ask, table, masks, rng)
    source = "played" if plays else "drawn" if log is None else "logged"
    findings = Findings(agent, spaces, source, table, actions, importance, tree, ask, score, tree_score)
    write_bytes(path, page(findings).encode())
    names = input_names(spaces)
    ranked = {names[column]: float(importance[column]) for column in np.argsort(-importance, kind="stable")}
    return Explanation(
        path, ranked, score.mean_reward if score else None, tree_score.mean_reward if tree_score else None, tree
    )
