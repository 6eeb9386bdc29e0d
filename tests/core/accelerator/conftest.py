import pytest

from zoo.accelerator import step


@pytest.fixture(autouse=True)
def no_warm_up(monkeypatch):
    monkeypatch.setattr(step, "WARM_UP", 0)
