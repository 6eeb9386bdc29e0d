"""The names of activations, for settings. The functions are in zoo/nn/layers.py."""

ACTIVATION_NAMES = (
    "relu", "silu", "tanh", "elu", "gelu", "leaky_relu", "mish", "selu", "celu", "relu6", "sigmoid", "softplus",
    "softsign", "hardtanh", "hardswish", "identity",
)  # fmt: skip


def activation_named(torch_name: str) -> str | None:
    """Our name for a class of `torch.nn`, such as `nn.LeakyReLU`."""
    word = torch_name.rpartition(".")[2].lower()
    return next((name for name in ACTIVATION_NAMES if name.replace("_", "") == word), None)
