"""A policy as an ONNX graph: raw observations in, the environment's own actions out."""

import contextlib
import copy
import io
import json
import math
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from zoo.accelerator.runtime import onnx_runtime
from zoo.base.files import write_bytes
from zoo.envs.backends.vector import decode_tensor
from zoo.envs.names import action_names, input_names, with_known_names
from zoo.errors import UsageError, ZooError, first_line, import_extra
from zoo.models.folder import SCORE_KEYS, SCORE_NOTES
from zoo.models.model import Model
from zoo.policy import FIRST, LAST_REWARD, Policy, Tensors
from zoo.spaces.actions import ActionDecoder
from zoo.spaces.masks import MASK
from zoo.spaces.spaces import MOST_NAMES, Spaces

MEMORY = "memory/"
NEXT = "next_"
PROVIDERS = ["CPUExecutionProvider"]
CHECKED_ROWS = 7
CHECKED_STEPS = 5


class Exported(NamedTuple):
    path: Path
    inputs: list[str]
    outputs: list[str]
    sampled: bool
    """Whether the graph draws its actions at random, as the model does."""


class _Graph(nn.Module):
    def __init__(self, policy: Policy, names: list[str], deterministic: bool = True) -> None:
        super().__init__()
        self.policy = policy
        self.names = names
        self.deterministic = deterministic
        self.parts = ActionDecoder(policy.spaces).parts

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        inputs = dict(zip(self.names, tensors, strict=True))
        memory = {name.removeprefix(MEMORY): inputs.pop(name) for name in self.names if name.startswith(MEMORY)}
        for leaf in self.policy.spaces.observation_leaves:
            if leaf.offset is not None:
                inputs[leaf.key] = (inputs[leaf.key] - torch.from_numpy(leaf.offset)).float()
        if self.policy.spaces.masked:  # A graph cannot refuse a NaN as `act` does, and one would override the mask.
            inputs = {key: _finite(values) for key, values in inputs.items()}
        actions, after, _ = self.policy(inputs, memory, self.deterministic)
        return *(decode_tensor(part, actions) for part in self.parts), *(after[key] for key in memory)


def _finite(values: Tensor) -> Tensor:
    return torch.where(values.isfinite(), values, 0) if values.is_floating_point() else values


def _example(spaces: Spaces, memory: Tensors, rows: int, step: int) -> Tensors:
    space = copy.deepcopy(spaces.observation)
    space.seed(step)
    arrays = spaces.stack([space.sample() for _ in range(rows)])
    # A space that is bounded only by the largest float would overflow any network.
    arrays = {key: array.clip(-1e3, 1e3) if array.dtype.kind == "f" else array for key, array in arrays.items()}
    for leaf in spaces.observation_leaves:
        if leaf.offset is not None:  # The graph takes these in double precision, and subtracts the offset itself.
            arrays[leaf.key] = arrays[leaf.key] + leaf.offset
    if spaces.masked:
        arrays[MASK] = np.random.default_rng(step).random((rows, spaces.mask_width)) < 0.7
    if memory:
        arrays |= {FIRST: np.arange(rows) >= (step and rows - 1), LAST_REWARD: np.ones(rows, np.float32)}
    inputs = {key: torch.from_numpy(array) for key, array in arrays.items()}
    return inputs | {MEMORY + key: part for key, part in memory.items()}


def _check(graph: _Graph, data: bytes, runtime: Any) -> list[str]:
    """Play both for some steps, in another batch size than was traced. Gives the inputs that the graph really reads."""
    session = runtime.InferenceSession(data, providers=PROVIDERS)
    read = [node.name for node in session.get_inputs()]
    memory = graph.policy.initial_memory(CHECKED_ROWS)
    units = [1 if part.scale is None else max(1, part.scale.max()) for part in graph.parts] + [1] * len(memory)
    for step in range(CHECKED_STEPS):
        inputs = _example(graph.policy.spaces, memory, CHECKED_ROWS, step)
        ours = graph(*inputs.values())
        theirs = session.run(None, {name: inputs[name].numpy() for name in read})
        for one, other, unit in zip(ours, theirs, units, strict=True):
            if one.shape != other.shape or not np.allclose(one, other, rtol=1e-3, atol=1e-3 * unit):
                raise ZooError("onnxruntime acts differently from the model, so nothing was written.")
        memory = dict(zip(memory, ours[len(graph.parts) :], strict=True))
    return read


def _traced(graph: _Graph, example: Tensors, outputs: list[str]) -> bytes:
    data = io.BytesIO()
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
            torch.onnx.export(
                graph, tuple(example.values()), data, input_names=graph.names, output_names=outputs,  # type: ignore[arg-type]
                dynamic_axes={name: {0: "batch"} for name in (*graph.names, *outputs)}, dynamo=False,
            )  # fmt: skip
    except RuntimeError as error:
        hint = "" if graph.deterministic else " With --greedy (in Python, deterministic=True) it takes no samples."
        raise UsageError(f"This model cannot be exported to ONNX ({first_line(error)[:200]}).{hint}") from error
    return data.getvalue()


def _facts(agent: Model[Any, Any], sampled: bool) -> dict[str, Any]:
    """The file's metadata. A score counts only for the way of acting that earned it."""
    env = agent.setup.environment["env"]
    spaces = with_known_names(agent.spaces, env)
    stored = spaces.to_json()
    is_short = sum(math.prod(leaf.shape) for leaf in spaces.observation_leaves) <= MOST_NAMES
    score = {key: agent.results[key] for key in (*SCORE_KEYS, *SCORE_NOTES) if key in agent.results}
    return {
        "agent": agent.name,
        "env": env,
        "observation_names": input_names(spaces) if is_short else [],
        "action_names": action_names(spaces),
        "observation_space": stored["observation"],
        "action_space": stored["action"],
        "score": (score or None) if sampled == agent.samples else None,
        **({"log": agent.results["log"]} if "log" in agent.results else {}),
    }


@torch.no_grad()
def export(agent: Model[Any, Any], out: Path | str, *, deterministic: bool | None = None) -> Exported:
    """Write the policy, after checking it against onnxruntime. The first axis of everything is the batch.

    It samples its actions if the model does, unless `deterministic` says otherwise.
    """
    path = Path(out).expanduser()
    if path.suffix.lower() != ".onnx":
        raise UsageError(f"The file's name must end in .onnx, not {path.name}.")
    if not agent.policy.is_exportable:
        raise UsageError(f"{agent.name} cannot be exported to ONNX. Load it with zoo.load instead.")
    onnx = import_extra("onnx", "onnx", "Exporting")
    runtime = onnx_runtime()
    policy = copy.deepcopy(agent.policy).cpu().requires_grad_(False)
    memory = policy.initial_memory(2)
    example = _example(policy.spaces, memory, 2, 0)
    graph = _Graph(policy, list(example))
    outputs = [leaf.key for leaf in policy.spaces.action_leaves] + [NEXT + MEMORY + key for key in memory]
    data = _traced(graph, example, outputs)
    inputs = _check(graph, data, runtime)
    if sampled := not agent.is_greedy(deterministic):  # Its draws cannot be compared, so the greedy graph was checked.
        with torch.random.fork_rng(devices=[]):
            data = _traced(_Graph(policy, graph.names, deterministic=False), example, outputs)
        inputs = [node.name for node in runtime.InferenceSession(data, providers=PROVIDERS).get_inputs()]
    model = onnx.load_from_string(data)
    onnx.helper.set_model_props(model, {key: json.dumps(value) for key, value in _facts(agent, sampled).items()})
    write_bytes(path, model.SerializeToString())
    return Exported(path, inputs, outputs, sampled)
