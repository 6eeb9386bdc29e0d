"""What a model records of an agent that is its author's own code, and not an installed one."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

ENTRY = "agent_code"
"""In a config, beside an `agent` of the form `module:Name`."""
_NAME = re.compile(r"\w[\w -]*(\.\w+)*:\w+")


class Variant(NamedTuple):
    extends: str | None
    """The installed agent that it is a subclass of, if any."""
    is_needed: bool
    """Whether its model needs its code to act. If not, the agent that it extends can stand in."""
    digest: str | None = None
    """A hash of that code. None if the code is not here."""
    unread_settings: Mapping[str, Any] = {}
    """Without the code, the saved settings that only it declares."""

    def to_json(self) -> dict[str, Any]:
        """The digest covers the variables that the code reads, which may be private, so only a run keeps it."""
        return {"extends": self.extends, "is_needed": self.is_needed}


def is_variant(agent: str) -> bool:
    return ":" in agent


def variant_in(config: Mapping[str, Any]) -> Variant | None:
    return Variant(config[ENTRY]["extends"], config[ENTRY]["is_needed"]) if is_variant(config["agent"]) else None


def is_well_formed(config: Mapping[str, Any]) -> bool:
    if not is_variant(config["agent"]):
        return True
    entry = config.get(ENTRY)
    if not (_NAME.fullmatch(config["agent"]) and isinstance(entry, dict) and type(entry.get("is_needed")) is bool):
        return False
    extends = entry.get("extends", ...)
    return entry["is_needed"] if extends is None else isinstance(extends, str) and not is_variant(extends)


def family_of(config: Mapping[str, Any]) -> str:
    """The agent that a model's agent extends, or else that agent itself. Models of one family share weights."""
    variant = variant_in(config)
    return variant.extends if variant and variant.extends else config["agent"]
