"""A model's `origin`: one line that says what its weights began from, and which demonstrations they cloned."""

import re
from typing import Any, NamedTuple

IN_MEMORY = "episodes given in Python"
OWN_DATASET = "a dataset of its author's"
"""A model folder is made to be shared, so it names only what is public."""
PRIVATE_MODEL = "a private model"
LOCAL_MODEL = "a local model"

_PUBLIC_DATASET = re.compile(r"(D4RL|mujoco|minigrid|atari|metaworld|webagents)/[-\w/]+-v\d+")
"""The ids of the datasets that Minari's makers publish."""
_UNNAMED_MODEL = "another model"
_THEN = "; then "
_ARGUMENT = r"(?:epochs|learning_rate)=[\d.e-]+"
_CLONING = re.compile(rf"demonstrations: (.*?)(?: with ({_ARGUMENT}(?:, {_ARGUMENT})?))?")


class Cloning(NamedTuple):
    name: str
    arguments: str | None
    """Those that `imitate` was given, as Python."""


def public_name(dataset: str) -> str:
    return dataset if dataset == IN_MEMORY or _PUBLIC_DATASET.fullmatch(dataset) else OWN_DATASET


def with_demonstrations(origin: str | None, name: str, **arguments: Any) -> str:
    given = ", ".join(f"{key}={value}" for key, value in arguments.items() if value is not None)
    cloning = f"demonstrations: {public_name(name)}{f' with {given}' if given else ''}"
    return f"{origin}{_THEN}{cloning}" if origin else cloning


def split_origin(origin: str | None) -> tuple[str | None, list[Cloning]]:
    """The model that it began from, if any, and what it cloned."""
    parts = origin.split(_THEN) if origin else []
    models = [part for part in parts if not _CLONING.fullmatch(part)]
    matches = filter(None, map(_CLONING.fullmatch, parts))
    return next(iter(models), None), [Cloning(match[1], match[2]) for match in matches]


def public_origin(origin: str) -> str:
    """An origin that format 1 or 2 saved, without the names of files, datasets and repositories that may be private."""
    model, clonings = split_origin(origin)
    parts = [] if model is None else [model if model.startswith("the pretrained ") else _UNNAMED_MODEL]
    for name, arguments in clonings:
        parts.append(f"demonstrations: {public_name(name)}{f' with {arguments}' if arguments else ''}")
    return _THEN.join(parts)
