"""Wrappers as text, `MODULE:NAME` or `MODULE:NAME(key=value, ...)`. The arguments are read as data, never run."""

import ast
import pkgutil
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple, Self

from zoo.envs.sources.modules import import_named
from zoo.errors import UsageError, first_line, quoted

Wrapper = str | Callable[[Any], Any]
_HOW = "Name it as MODULE:NAME, or as 'MODULE:NAME(key=value)' with plain numbers, text and lists."


class NamedWrapper(NamedTuple):
    target: str
    args: tuple[Any, ...] = ()
    keywords: Mapping[str, Any] = {}

    @classmethod
    def parse(cls, text: str) -> Self:
        target, bracket, arguments = text.strip().partition("(")
        if not bracket:
            return cls(target)
        try:
            call = ast.parse(f"wrapper({arguments}", mode="eval").body
            if not isinstance(call, ast.Call) or not isinstance(call.func, ast.Name):
                raise ValueError("not one call")
            keywords = {str(keyword.arg): _literal(keyword.value) for keyword in call.keywords}
            return cls(target.strip(), tuple(map(_literal, call.args)), keywords)
        except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
            raise UsageError(f"Cannot read the arguments of the wrapper {quoted(target)}. {_HOW}") from None

    @classmethod
    def of(cls, wrapper: Wrapper) -> Self:
        if isinstance(wrapper, str):
            return cls.parse(wrapper)
        if isinstance(wrapper, partial):
            return cls(cls.of(wrapper.func).target, wrapper.args, wrapper.keywords)
        name = getattr(wrapper, "__qualname__", type(wrapper).__name__)
        return cls(f"{getattr(wrapper, '__module__', '')}:{name}")

    @property
    def module(self) -> str:
        return self.target.rpartition(":")[0] or self.target.rpartition(".")[0]

    def __str__(self) -> str:
        arguments = [*map(repr, self.args), *(f"{key}={value!r}" for key, value in self.keywords.items())]
        return f"{self.target}({', '.join(arguments)})" if arguments else self.target


def _literal(node: ast.expr) -> Any:
    words = {"true": True, "false": False, "null": None, "none": None}  # As they are typed elsewhere on the line.
    return words[node.id] if isinstance(node, ast.Name) and node.id in words else ast.literal_eval(node)


def importable(wrapper: Wrapper) -> Wrapper:
    """A wrapper in a file, `folder/file.py:Name`, as one in that file's module."""
    if not isinstance(wrapper, str):
        return wrapper
    named = NamedWrapper.parse(wrapper)
    file, _, name = named.target.rpartition(":")
    return str(named._replace(target=f"{import_named(file)}:{name}")) if file.endswith(".py") else wrapper


def parts_of(wrapper: Wrapper) -> tuple[Any, ...]:
    """Its class or function, and then its arguments. One that is not found is refused when it is applied."""
    if isinstance(wrapper, partial):
        return wrapper.func, wrapper.args, wrapper.keywords
    if not isinstance(wrapper, str):
        return wrapper, (), {}
    named = NamedWrapper.parse(wrapper)
    try:
        return pkgutil.resolve_name(named.target), named.args, named.keywords
    except (ImportError, AttributeError, ValueError):
        return named


def apply_wrapper(env: Any, wrapper: Wrapper) -> Any:
    if not isinstance(wrapper, str):
        return wrapper(env)
    named = NamedWrapper.parse(wrapper)
    try:
        return pkgutil.resolve_name(named.target)(env, *named.args, **named.keywords)
    except (ImportError, AttributeError, ValueError, TypeError, AssertionError) as error:
        raise UsageError(f"Cannot apply the wrapper {quoted(named.target)} ({first_line(error)}). {_HOW}") from error
