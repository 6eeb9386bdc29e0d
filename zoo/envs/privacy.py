"""Which of the user's arguments may enter a model folder or a dataset, both of which are made to be shared.

An argument is left out unless it is plainly harmless. Whoever makes the environment then gives it again.
"""

import re
from collections.abc import Container
from typing import Any

_SECRET_NAMES = re.compile(
    r"secret|passw|passphrase|passcode|credential|apikey|cookie|licen[cs]e"
    r"|\b(key|token|auth\w*|pass|pwd?|pin|otp|code|login|user(name)?|account|serial|session|signature|phone|id)\b"
)
_CHOICE_NAMES = re.compile(r"\b(mode|type|kind|variant|difficulty|level|style|layout|map|task|preset|version)\b")
_SHORT_WORDS = re.compile(r"[A-Za-z][A-Za-z_ -]{0,31}\d{0,2}|\d{1,3}x\d{1,3}|")
SMALLEST_SECRET = 1000
"""A number below this is too easily guessed to be a PIN or an account."""


class AnyWords:
    """Stands for the words of a library's environment. Those take no secrets."""

    def __contains__(self, word: object) -> bool:
        return True


def is_harmless(name: str, value: Any, known_words: Container[str]) -> bool:
    """Numbers are, and so is a short word that picks one of the environment's options.

    A word counts as that if it is among those in the environment's own code, or if its name is like `mode`.
    """
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[_\W\d]", " ", name).lower()
    is_secret = _SECRET_NAMES.search(words)
    if isinstance(value, str):
        is_option = value in known_words or _CHOICE_NAMES.search(words)
        return bool(is_option and _SHORT_WORDS.fullmatch(value) and not is_secret)
    if isinstance(value, list | tuple):
        return all(is_harmless(name, item, known_words) for item in value)
    if isinstance(value, dict):
        has_known_keys = all(key in known_words and _SHORT_WORDS.fullmatch(str(key)) for key in value)
        return has_known_keys and all(is_harmless(f"{name} {key}", item, known_words) for key, item in value.items())
    if isinstance(value, int | float):
        return not is_secret or abs(value) < SMALLEST_SECRET
    return value is None
