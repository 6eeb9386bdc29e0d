import copy
import math

import torch
from gymnasium.spaces import Discrete
from torch import Tensor, nn

from zoo.errors import UsageError
from zoo.nn.encoders import EncoderFactory
from zoo.nn.heads import ActionHead, Spread, describe_squashed_gaussian, squashed_gaussian
from zoo.nn.imported import state_encoder
from zoo.nn.layers import RecurrentCore
from zoo.nn.sets import Pointer
from zoo.offpolicy.replay import MEMORY
from zoo.policy import FIRST, Decision, Policy, Readout, Tensors
from zoo.spaces.actions import ActionDecoder, is_bounded
from zoo.spaces.masks import MASK
from zoo.spaces.spaces import Spaces
from zoo_agents.xqc.categorical import SUPPORT
from zoo_agents.xqc.networks import BatchNorm, RowNorm, Tower
from zoo_agents.xqc.settings import XQCSettings

INITIAL_TEMPERATURE = 0.01
MANY_CHOICES = 8
NEIGHBOURHOOD = 0.15
OWN_SHARE = 0.1
LARGEST_RETURN = 0.8 * SUPPORT
"""Where the largest return so far lies among the atoms. The rest is room for a better policy's."""


def _neighbours(choices: int) -> Tensor:
    """Many choices are often in order. With this mixed in, neighbours learn from each other, and can still differ."""
    places = torch.linspace(0, 1, choices, device="cpu")
    kernel = (-(((places[:, None] - places) / NEIGHBOURHOOD) ** 2) / 2).softmax(1)
    return kernel + OWN_SHARE * torch.eye(choices, device="cpu")


class Critics(nn.Module):
    """Two that read a Box action, or one that has an output for each discrete choice."""

    mixing: Tensor | None

    def __init__(self, inputs: int, choices: int, settings: XQCSettings, pointer: Pointer | None) -> None:
        super().__init__()
        self.choices = choices
        self.atoms = atoms = settings.atoms
        self.entry = BatchNorm(inputs, learns=False)
        self.register_buffer(
            "mixing", None if pointer or choices < MANY_CHOICES else _neighbours(choices), persistent=False
        )
        pointer = pointer and Pointer(pointer.rows, pointer.per_row * atoms, (1 + pointer.first) * atoms)
        hidden = settings.critic_hidden or settings.hidden
        self.towers = nn.ModuleList(
            Tower(inputs, hidden, (1 + choices) * atoms, settings.activation, BatchNorm, pointer)
            for _ in range(1 if choices else 2)
        )

    def forward(self, inputs: Tensor, rows: Tensor, by_batch: bool = False, wanted: slice = slice(None)) -> Tensor:
        """Logits, as [2, B, atoms] or [B, choices, atoms]."""
        inputs = self.entry(inputs, by_batch)
        outputs = [tower(inputs, rows, by_batch, wanted) for tower in self.towers]
        if not self.choices:
            return torch.stack(outputs)
        logits = outputs[0].unflatten(-1, (-1, self.atoms))
        own = logits[:, 1:] if self.mixing is None else self.mixing @ logits[:, 1:]
        return logits[:, :1] + own  # What every choice shares is learned from them all.


class XQCPolicy(Policy):
    atoms: Tensor
    largest_return: Tensor

    def __init__(self, spaces: Spaces, settings: XQCSettings, encoder: EncoderFactory | None = None) -> None:
        super().__init__(spaces)
        self.choices = int(spaces.action.n) if isinstance(spaces.action, Discrete) else 0
        if not (self.choices or all(is_bounded(leaf.space) for leaf in spaces.action_leaves)):
            raise UsageError("xqc needs Discrete actions, or Box actions with finite bounds. Use ppo.")
        self.width = ActionDecoder(spaces).width
        self.encoder = state_encoder(spaces, settings, settings.normalise_observations, encoder)
        self.core = None
        self.size = self.encoder.size
        if settings.core != "none":
            self.core = RecurrentCore(settings.core, self.encoder.size, settings.core_size)
            self.size += settings.core_size
        pointer = self.encoder.pointer
        self.head = ActionHead(spaces) if self.choices else None
        outputs = self.choices or 2 * self.width
        self.actor = Tower(self.size, settings.hidden, outputs, settings.activation, RowNorm, pointer)
        self.critics = Critics(self.size + (0 if self.choices else self.width), self.choices, settings, pointer)
        self.slow_critics = copy.deepcopy(self.critics).requires_grad_(False)
        self.log_temperature = nn.Parameter(torch.full((), math.log(INITIAL_TEMPERATURE)))
        self.register_buffer("atoms", torch.linspace(-SUPPORT, SUPPORT, settings.atoms, device="cpu"), persistent=False)
        self.register_buffer("largest_return", torch.zeros(()))

    @property
    def return_scale(self) -> Tensor:
        """The return that counts as 1 among the atoms."""
        return torch.where(self.largest_return > 0, self.largest_return / LARGEST_RETURN, 1)

    def expect_returns(self, returns: Tensor) -> None:
        self.largest_return.clamp_(min=float(returns.abs().max()))

    def forget_returns(self) -> None:
        self.largest_return.zero_()

    def update_copies(self) -> None:
        self.slow_critics.load_state_dict(self.critics.state_dict())

    def initial_memory(self, rows: int) -> Tensors:
        size = self.core.state_size if self.core else 0
        return {MEMORY: torch.zeros(rows, size, device=self.device, dtype=self.dtype)} if size else {}

    def read(self, prepared: Tensors, first: Tensor | None, memory: Tensors) -> tuple[Tensor, Tensors]:
        """The states along [rows, steps], and the memory after them. Past `size`, a state has the features of rows."""
        encoded = self.encoder(prepared)
        if self.core is None:
            return encoded, {}
        summary, rows = encoded.tensor_split([self.encoder.size], -1)
        memories = self.core(summary, first, memory[MEMORY], 1)
        return torch.cat([summary, memories[..., : self.core.size], rows], -1), {MEMORY: memories[:, -1]}

    def outputs(self, states: Tensor, mask: Tensor | None) -> Tensor:
        """The logits of the choices, or the means and log-deviations of Box actions."""
        return self.restricted(self.actor(states[..., : self.size], states), mask)

    def restricted(self, outputs: Tensor, mask: Tensor | None) -> Tensor:
        return self.head.restrict(outputs, mask) if self.head else outputs

    def critic_inputs(self, states: Tensor, actions: Tensor) -> Tensor:
        return states[..., : self.size] if self.choices else torch.cat([states, actions], -1)

    def values(self, logits: Tensor) -> Tensor:
        return (logits.softmax(-1) * self.atoms).sum(-1)

    def forward(self, inputs: Tensors, memory: Tensors, deterministic: bool = True) -> Decision:
        prepared = self.encoder.prepare(inputs)
        notes = {}
        if self.core is None:
            states = self.encoder(prepared)
        else:
            notes = memory
            one_step = {key: values[:, None] for key, values in prepared.items()}
            states, memory = self.read(one_step, inputs[FIRST][:, None], memory)
            states = states[:, 0]
        outputs = self.outputs(states, inputs.get(MASK))
        if self.head:
            return Decision(self.head.choose(outputs, deterministic), memory, notes)
        actions = outputs[:, : self.width].tanh() if deterministic else squashed_gaussian(outputs)[0]
        return Decision(actions, memory, notes)

    def inspect(self, inputs: Tensors, memory: Tensors, actions: Tensor) -> Readout:
        """The value is that of the greedy action, by the more cautious critic."""
        states, memory = self.read(self.encoder.prepare(inputs), inputs.get(FIRST), memory)
        outputs = self.outputs(states, inputs.get(MASK))
        spread: Spread = self.head.describe(outputs) if self.head else describe_squashed_gaussian(outputs)
        greedy = (outputs.argmax(-1, keepdim=True) if spread.mean is None else spread.mean.detach()).flatten(0, 1)
        states = states.flatten(0, 1)
        values = self.values(self.critics(self.critic_inputs(states, greedy), states))
        values = values.gather(-1, greedy) if self.choices else values.amin(0)
        return Readout(*spread, values.view(*outputs.shape[:2], 1) * self.return_scale, None, memory)
