"""Model cards, publishing, and the pretrained models."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from zoo_cards.card import write_card
    from zoo_cards.publish import push

PRETRAINED = Path(__file__).with_name("pretrained")
__all__ = ["PRETRAINED", "push", "write_card"]
_HOMES = {"push": "publish", "write_card": "card"}


def __getattr__(name: str) -> Any:
    """Looked up on first use: `zoo list` imports this package only to find PRETRAINED."""
    if name not in _HOMES:
        raise AttributeError(f"module 'zoo_cards' has no attribute {name!r}")
    return getattr(import_module(f"zoo_cards.{_HOMES[name]}"), name)
