"""What one of our agents needs in order to take up an imported model where it left off."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from zoo.errors import UsageError, tell
from zoo.models.importers.model import ImportedModel
from zoo.models.importers.policy import ImportedPolicy, Network
from zoo.nn.layers import MLP
from zoo.registry import AgentSpec
from zoo.settings import declared, typed

TYPICAL_INPUTS = 256
GSDE_STD_RANGE = (0.05, 1.0)
SMALLEST_TEMPERATURE = 1e-6


def continued_settings(
    name: str, spec: AgentSpec, model: ImportedModel, given: Mapping[str, Any], parts: Collection[str]
) -> dict[str, Any]:
    """The settings that go over the agent's preset. Those that shape the network are not the user's to change."""
    old = model.settings
    if old.algorithm not in spec.continues:
        raise UsageError(f"{name} cannot start from a model of {old.algorithm}. {model.how_to_continue()}")
    if "encoder" in parts:
        raise UsageError("An imported model keeps its own way of reading observations, so it cannot take an encoder.")
    if old.squash and "mean_clip" not in declared(spec.settings):
        raise UsageError(f"{name} cannot start from a model that was trained with squash_output.")
    fixed = {
        "encoding": "imported", "picture_features": old.picture_features, "hidden": old.hidden,
        "activation": old.activation, "mean_clip": old.mean_clip, "duelling": False, "core": "none",
        "head": "gaussian", "critic": "mse", "critic_only": (), "frame_stack": 1, "pixels": False, "crossq": False,
        "shared_trunk": False,
    }  # fmt: skip
    if old.critics:
        fixed["critic_hidden"] = old.critic_hidden
    inherited = {
        "gamma": old.gamma, "gae_lambda": old.gae_lambda, "learning_rate": old.learning_rate, "entropy": old.entropy,
        "initial_temperature": max(old.entropy * old.value_scale, SMALLEST_TEMPERATURE), "action_repeat": 1,
        "curiosity": 0,
        "scouting": 0,
        "masks": old.masks, "normalise_values": False,  # The critic keeps the units that it came with.
    }  # fmt: skip
    known = declared(spec.settings)
    for key in given.keys() & fixed.keys():
        value = given[key]
        if key == "critic_hidden":
            value = value or old.hidden  # Empty means the actor's widths.
        if value != fixed[key]:
            raise UsageError(f"This model has {key}={typed(fixed[key])}, and that shapes its network, so it must stay.")
    if old.noise == "gsde":
        tell("This model explored with gSDE. From here on it explores with Gaussian noise of about the same size.")
    return {key: value for key, value in (inherited | fixed).items() if key in known} | dict(given)


def copy_network(old: Network, encoder: nn.Module, body: MLP) -> None:
    """All but the output layer, which each agent shapes in its own way."""
    encoder.load_state_dict(old.encoder.state_dict())
    body.layers.load_state_dict(old.layers.state_dict())


def has_same_widths(old: ImportedPolicy, critic_hidden: Sequence[int]) -> bool:
    """Whether the imported critics can be taken too. If not, the agent's start fresh."""
    return bool(old.critics) and old.settings.critic_hidden == tuple(critic_hidden)


@torch.no_grad()
def typical_log_std(old: ImportedPolicy) -> Tensor:
    """One spread for each element of the action. gSDE's depends on the state, so it is averaged over some."""
    if old.settings.noise == "fixed":
        return old.log_std
    features = torch.randn(TYPICAL_INPUTS, old.actor.encoder.size, generator=torch.Generator().manual_seed(0))
    log_std = old.std(old.actor.latent(features.to(old.device))).log().mean(0)
    return log_std.clamp(*map(math.log, GSDE_STD_RANGE))
