"""A Stable-Baselines3 zip as an `Original`. The tensors, and not `net_arch`, give the shapes of the networks."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from gymnasium.spaces import Box, Discrete, MultiBinary
from torch import Tensor

from zoo.base.activations import activation_named
from zoo.base.untrusted import as_damage
from zoo.errors import printable, quoted
from zoo.policy import Tensors
from zoo_agents.imported.archive import read_members, read_tensors
from zoo_agents.imported.original import Layer, Original, Stack, parts_of
from zoo_agents.imported.pickles import as_number, class_name
from zoo_agents.imported.sb3_data import Data, unsupported
from zoo_agents.imported.sources import DATA, POLICY, VARIABLES, VERSION

LIBRARY = "stable-baselines3"
_ON_POLICY = ("ppo", "a2c", "trpo")
_PICTURE_LAYERS = ("cnn.0", "cnn.2", "cnn.4", "linear.0")
# Copies, and the critics that are left out: any past the second, and those that read pictures and an action.
_UNUSED = re.compile(r"(\w+_target|critic|(pi_|vf_)?features_extractor)\.")


class _Reader:
    """Notes which tensors were used, so that a network with anything more in it is refused and not played wrongly."""

    def __init__(self, data: Data, tensors: Tensors) -> None:
        self.data = data
        self.options = data.policy_options()
        self.observation = data.space("observation_space")
        self.action = data.space("action_space")
        self.tensors = tensors
        self.used: set[str] = set()

    def tensor(self, name: str) -> Tensor:
        self.used.add(name)
        return self.tensors[name]

    def layer(self, name: str) -> Layer:
        weight = self.tensor(f"{name}.weight")
        if weight.ndim not in (2, 4):
            raise unsupported(f"the layer {quoted(name)}")
        return Layer(
            weight, self.tensor(f"{name}.bias") if f"{name}.bias" in self.tensors else torch.zeros(len(weight))
        )

    def layers(self, name: str) -> list[Layer]:
        """A single layer, or those of a sequence in which activations take every other place."""
        if f"{name}.weight" in self.tensors:
            return [self.layer(name)]
        found: list[Layer] = []
        while f"{name}.{2 * len(found)}.weight" in self.tensors:
            found.append(self.layer(f"{name}.{2 * len(found)}"))
        return found

    def pictures(self, *extractors: str) -> dict[str, list[Layer]]:
        """The convolutions under the first of these names that has any."""
        for extractor in extractors:
            places = {key: f"{extractor}.extractors.{key}" if key else extractor for key in parts_of(self.observation)}
            found = {
                key: [self.layer(f"{place}.{layer}") for layer in _PICTURE_LAYERS]
                for key, place in places.items()
                if f"{place}.cnn.0.weight" in self.tensors
            }
            if found:
                return found
        return {}

    def gsde_std(self, name: str, output: Layer) -> Tensors:
        log_std = self.tensor(name)
        std = log_std.exp()
        if self.options.get("use_expln"):
            std = torch.where(log_std > 0, log_std.clamp(min=0).log1p() + 1, std)
        return {"gsde_std": std.expand(output.weight.T.shape)}

    def original(self, actor: Stack, **settings: Any) -> Original:
        return Original(LIBRARY, self.observation, self.action, actor, settings)

    def require_all_used(self) -> None:
        for name in self.tensors:
            if name not in self.used and not _UNUSED.match(name):
                raise unsupported(f"a network of its own, with the tensor {quoted(name)}")


def _mean_of_quantiles(layer: Layer, outputs: int) -> Layer:
    """The mean of linear outputs is itself a linear output."""
    return Layer(layer.weight.unflatten(0, (-1, outputs)).mean(0), layer.bias.unflatten(0, (-1, outputs)).mean(0))


def _actor_critic(reader: _Reader) -> Original:
    shared = reader.layers("mlp_extractor.shared_net")  # Before version 1.8.
    output = reader.layer("action_net")
    is_masked = reader.data.is_masked()
    if is_masked and isinstance(reader.action, MultiBinary):  # MaskablePPO has a logit for 0 and one for 1.
        output = Layer(output.weight[1::2] - output.weight[::2], output.bias[1::2] - output.bias[::2])
    actor = Stack(
        reader.pictures("pi_features_extractor", "features_extractor"),
        [*shared, *reader.layers("mlp_extractor.policy_net"), output],
    )
    critic = Stack(
        reader.pictures("vf_features_extractor", "features_extractor"),
        [*shared, *reader.layers("mlp_extractor.value_net"), reader.layer("value_net")],
    )
    original = reader.original(actor, noise="logits", masks=is_masked)
    original.critics = [critic]
    if isinstance(reader.action, Box):
        has_gsde = reader.tensor("log_std").ndim == 2
        original.noise = reader.gsde_std("log_std", output) if has_gsde else {"log_std": reader.tensor("log_std")}
        original.acts_in_bounds = bool(reader.options.get("squash_output"))
        original.settings |= {"noise": "gsde" if has_gsde else "fixed", "squash": has_gsde and original.acts_in_bounds}
    return original


def _q_network(reader: _Reader) -> Original:
    name = "quantile_net" if any(key.startswith("quantile_net.") for key in reader.tensors) else "q_net"
    if not isinstance(reader.action, Discrete):
        raise ValueError("a Q-network's actions are not Discrete")
    *hidden, output = reader.layers(f"{name}.{name}")
    if name == "quantile_net":
        output = _mean_of_quantiles(output, int(reader.action.n))
    actor = Stack(reader.pictures(f"{name}.features_extractor"), [*hidden, output])
    return reader.original(actor, noise="epsilon", epsilon=min(1, reader.data.number("exploration_rate") or 0))


def _action_critics(reader: _Reader, actor: Stack) -> list[Stack]:
    if actor.pictures:  # Our SAC takes no pictures.
        return []
    found = [reader.layers(f"critic.{name}") for name in ("qf0", "qf1", "q1_net", "q2_net")]
    return [Stack({}, [*layers[:-1], _mean_of_quantiles(layers[-1], 1)]) for layers in found if layers]


def _soft_actor(reader: _Reader) -> Original:
    (output,) = reader.layers("actor.mu")
    actor = Stack(reader.pictures("actor.features_extractor"), [*reader.layers("actor.latent_pi"), output])
    if "actor.log_std" in reader.tensors:
        mean_clip = max(0, as_number(reader.options.get("clip_mean", 2)))
        original = reader.original(actor, squash=True, noise="gsde", mean_clip=mean_clip)
        original.noise = reader.gsde_std("actor.log_std", output)
    else:
        original = reader.original(actor, squash=True, noise="output")
        log_std = reader.layer("actor.log_std")
        original.noise = {"log_std_output.weight": log_std.weight, "log_std_output.bias": log_std.bias}
    original.critics = _action_critics(reader, actor)
    return original


def _deterministic_actor(reader: _Reader) -> Original:
    actor = Stack(reader.pictures("actor.features_extractor"), reader.layers("actor.mu"))
    original = reader.original(actor, squash=True)
    original.critics = _action_critics(reader, actor)
    return original


def _random_search(reader: _Reader) -> Original:
    is_linear = class_name(reader.data.get("policy_class")).endswith("LinearPolicy")
    squash = isinstance(reader.action, Box) and bool(reader.options.get("squash_output", not is_linear))
    original = reader.original(Stack({}, reader.layers("action_net")), squash=squash)
    original.acts_in_bounds = squash
    return original


_READERS: dict[str, Callable[[_Reader], Original]] = {
    "ppo": _actor_critic, "a2c": _actor_critic, "trpo": _actor_critic,
    "dqn": _q_network, "qrdqn": _q_network,
    "sac": _soft_actor, "tqc": _soft_actor,
    "td3": _deterministic_actor, "ddpg": _deterministic_actor,
    "ars": _random_search,
}  # fmt: skip


def _activation(options: dict[str, Any], algorithm: str) -> str:
    if options.get("activation_fn") is None:
        return "tanh" if algorithm in _ON_POLICY else "relu"
    name = class_name(options["activation_fn"])
    ours = activation_named(name)
    if ours is None or not name.startswith("torch.nn."):
        raise unsupported(f"the activation {quoted(name)}")
    return ours


def _training_settings(data: Data, members: dict[str, bytes]) -> dict[str, float]:
    """Acting needs none of these, so one that is missing or odd is left at its default."""
    found = {name: data.number(name) for name in ("gamma", "gae_lambda", "learning_rate")}
    settings = {name: value for name, value in found.items() if value is not None and 0 <= value <= 1}
    entropy = data.number("ent_coef")
    if "ent_coef_optimizer" in data or entropy is None:
        for name in members.keys() & VARIABLES:
            log_entropy = read_tensors(name, members[name]).get("log_ent_coef")
            entropy = entropy if log_entropy is None else log_entropy.exp().item()
    return settings | ({"entropy": entropy} if entropy and 0 < entropy <= 100 else {})


def read_sb3(path: Path) -> Original:
    with as_damage(path, "a Stable-Baselines3 model"):
        members = read_members(path)
        data = Data(members[DATA])
        algorithm = data.algorithm()
        reader = _Reader(data, read_tensors(POLICY, members[POLICY]))
        activation = _activation(reader.options, algorithm)
        original = _READERS[algorithm](reader)
        reader.require_all_used()
        original.settings |= {"algorithm": algorithm, "activation": activation}
        original.settings |= _training_settings(data, members)
        original.scales_pictures = bool(reader.options.get("normalize_images", True))
        original.last_observation = data.last_observation(original.observation)
        version = printable(members.get(VERSION, b"")[:40].decode(errors="replace")).strip()
        original.facts = {"version": version, "steps": data.number("num_timesteps")}
        return original
