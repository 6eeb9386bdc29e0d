"""The manual's own code, run as it stands."""

import re
import shlex
from pathlib import Path

import pytest

from hub_standin import StandIn
from support import ROOT, cli, connect


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.S)


def run_commands(page):
    lines = "".join(blocks(page, "sh")).replace("YOU/", "tester/").splitlines()
    results = [cli(*shlex.split(line, comments=True)[1:]) for line in lines]
    assert all(ran.status == 0 for ran in results), results
    return results


def test_from_ones_own_environment_to_a_published_model(monkeypatch):
    Path("corridor.py").write_text(*blocks("docs/own-environment.md", "python"))
    with StandIn() as hub:
        connect(hub, monkeypatch)
        results = run_commands("docs/own-environment.md")
        assert "replay.mp4" in hub.files("tester/ppo-corridor")
    assert re.search(r"is_success +1\b", results[-1].out)


def test_an_agent_from_another_package():
    Path("reinforce.py").write_text(*blocks("docs/architecture.md", "python"))
    (installed := Path("reinforce-1.0.dist-info")).mkdir()
    (installed / "METADATA").write_text("Metadata-Version: 2.1\nName: reinforce\nVersion: 1.0\n")
    (entry,) = blocks("docs/architecture.md", "toml")
    (installed / "entry_points.txt").write_text(entry.replace("project.entry-points.", "").replace('"', ""))
    assert float(re.search(r"Score: ([\d.]+)", run_commands("docs/architecture.md")[-1].out)[1]) > 150


@pytest.mark.parametrize("page", ["README.md", "docs/training.md"])
def test_python_examples(page):
    (code,) = blocks(page, "python")
    exec(code, names := {})
    assert names["agent"].results["mean_reward"] > 100


def test_links_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("agents/*/*/README.md")]:
        for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), (page, target)
