"""Which of the user's arguments and infos may enter a model folder or a dataset, both of which are made to be shared.

A value is left out unless it is plainly harmless. Whoever makes the environment then gives that argument again.
"""

import re
from collections.abc import Container
from typing import Any

_SECRET_NAMES = re.compile(
    r"secret|passw|passphrase|passcode|credential|cookie|licen[cs]e|token|auth|login|user|account|serial|session"
    r"|signature|phone|email|card|ssn|iban|cvv|(key|code)\b|\b(pass|pwd?|pin|otp|id)\b"
)
_CHOICE_NAMES = re.compile(r"\b(mode|type|kind|variant|difficulty|level|style|layout|map|task|preset|version)\b")
_SHORT_WORD = re.compile(r"[A-Za-z][A-Za-z_-]{0,31}\d{0,2}|\d{1,3}x\d{1,3}|")
_QUANTITY = re.compile(r"\d{1,6}|\d{1,3}0*")
"""A whole number that is short or round. Any other may be that of an account or a card."""
SMALLEST_SECRET = 1000
"""A number below this is too easily guessed to be a PIN or an account."""


class AnyWords:
    """Stands for the words of a library's environment. Those take no secrets."""

    def __contains__(self, word: object) -> bool:
        return True


def _words(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[_\W\d]", " ", name).lower()


def is_secret_number(name: str, number: float) -> bool:
    """As far as its name tells."""
    return abs(number) >= SMALLEST_SECRET and bool(_SECRET_NAMES.search(_words(name)))


def is_harmless(name: str, value: Any, known_words: Container[str]) -> bool:
    """Quantities are, and so is a short word that picks one of the environment's options.

    A word counts as that if it is among those in the environment's own code, or if its name is like `mode`.
    """
    if isinstance(value, str):
        is_option = value in known_words or _CHOICE_NAMES.search(_words(name))
        return bool(is_option and _SHORT_WORD.fullmatch(value) and not _SECRET_NAMES.search(_words(name)))
    if isinstance(value, list | tuple):
        return all(is_harmless(name, item, known_words) for item in value)
    if isinstance(value, dict):
        has_known_keys = all(key in known_words and _SHORT_WORD.fullmatch(str(key)) for key in value)
        return has_known_keys and all(is_harmless(f"{name} {key}", item, known_words) for key, item in value.items())
    if isinstance(value, int | float):
        is_quantity = value % 1 != 0 or _QUANTITY.fullmatch(str(abs(int(value))))
        return bool(is_quantity) and not is_secret_number(name, value)
    return value is None
