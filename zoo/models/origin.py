"""A model's `origin`: one line that says what its weights began from, and which demonstrations they cloned."""

_CLONED = "demonstrations: "
_THEN = "; then "
IN_MEMORY = "episodes given in Python"


def with_demonstrations(origin: str | None, name: str) -> str:
    return _THEN.join(filter(None, [origin, _CLONED + name]))


def split_origin(origin: str | None) -> tuple[str | None, list[str]]:
    """The model that it began from, if any, and the names of the demonstrations."""
    parts = origin.split(_THEN) if origin else []
    models = [part for part in parts if not part.startswith(_CLONED)]
    return next(iter(models), None), [part.removeprefix(_CLONED) for part in parts if part.startswith(_CLONED)]
