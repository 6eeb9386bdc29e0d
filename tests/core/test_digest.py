"""The hash of objects, their code and the variables that it reads."""

import copy
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from gymnasium.spaces import Box
from hypothesis import given
from hypothesis import strategies as st

from zoo.base.digest import are_alike, read_contents

SCALARS = st.none() | st.booleans() | st.integers(-3, 3) | st.text("ab", max_size=2)
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("ab"), inner))


def typed(value):
    """Python takes True for 1, and the hash does not."""
    if isinstance(value, dict):
        return {key: typed(item) for key, item in value.items()}
    return [typed(item) for item in value] if isinstance(value, list) else (type(value), value)


@given(VALUES, VALUES)
def test_plain_values_are_alike_exactly_when_they_are_equal(first, second):
    assert are_alike(first, copy.deepcopy(first))
    assert are_alike(first, second) == (typed(first) == typed(second))


@pytest.mark.parametrize(
    "make",
    [
        lambda number: np.array([[1.0, number]]).T,
        lambda number: torch.tensor([number], requires_grad=True),
        lambda number: pd.DataFrame({"name": ["a"], "price": [number]}),
        lambda number: Box(0, number, (2,)),
        lambda number: [{"price": 0}] * 5000 + [{"price": number}],
        lambda number: np.array(["a"] * 5000 + [number], object),
        lambda number: lambda: number,
        lambda number: type("Task", (), {"gravity": number, "__module__": __name__}),
    ],
)
def test_any_object_counts_by_what_it_holds(make):
    assert are_alike(make(1.0), make(1.0)) and not are_alike(make(1.0), make(2.0))


def test_generators_locks_and_cycles_do_not_disturb_it():
    def awkward(seed):
        space, loop = Box(0, 1, (1,)), []
        loop.append(loop)
        if seed:
            space.seed(seed)
        return [space, loop, threading.Lock(), np.random.default_rng(seed)]

    assert are_alike(awkward(0), awkward(1))


def compiled(source):
    scope = {"__name__": __name__}
    exec(source, scope)
    return read_contents({"pay": scope["pay"]})


def test_code_counts_with_the_globals_that_it_reads_and_without_its_comments():
    first = compiled("PRIZE, OTHER = 1, 1\ndef pay(): return 2 * PRIZE")
    assert first.digest() == compiled("PRIZE, OTHER = 1, 9\n\n# Why.\ndef pay():\n    return 2 * PRIZE").digest()
    assert first.digest() != compiled("PRIZE = 1\ndef pay(): return 3 * PRIZE").digest()
    assert first.differences(compiled("PRIZE = 5\ndef pay(): return 2 * PRIZE")) == {f"{__name__}.PRIZE"}


def test_a_docstring_and_a_global_that_is_spelled_like_an_attribute_do_not_count():
    first = compiled("step = 1\ndef pay(env): return env.step + 7")
    assert first.digest() == compiled("step = 2\ndef pay(env):\n    'Why.'\n    return env.step + 7").digest()


def test_a_file_that_code_names_is_found():
    Path("prices.csv").write_text("1")
    before = compiled("def pay(): return open('prices.csv')").files
    Path("prices.csv").write_text("22")
    assert before.keys() == {"prices.csv"} and before != compiled("def pay(): return open('prices.csv')").files
