"""The tutorial's code, run as it stands."""

import re
from pathlib import Path

import pytest

from test_docs import blocks, run_commands

PAGE = "docs/tutorial.md"


def figure(pattern, ran):
    return float(re.search(pattern + r" *(-?[\d.]+)", ran.out)[1])


@pytest.mark.slow
def test_a_student_trains_watches_saves_and_loads_and_then_writes_an_environment(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    script, room = blocks(PAGE, "python")
    Path("room.py").write_text(room)
    pole, *_, checked, trained, scored = run_commands(PAGE)
    assert figure("Score:", pole) > 400
    assert {".mp4", ".gif", ".png"} <= {path.suffix for path in Path().iterdir()}
    assert (
        figure("Score:", scored) == figure("Score:", trained) > 0.6 * figure("mean return of", checked)
    )  # Both are negative.

    exec(script, names := {})
    assert names["episode_return"] > 400
