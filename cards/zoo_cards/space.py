"""The folder of a Hugging Face Space, which serves the page of `zoo enjoy --browser` for one model."""

import io
import zipfile
from collections.abc import Iterator
from importlib.metadata import distribution
from importlib.util import find_spec
from pathlib import Path

import yaml

from zoo.base.version import __version__
from zoo.envs.sources.families import extra_for
from zoo.errors import UsageError, printable
from zoo.models.folder import CARD, CONFIG, LIBRARY, RESULTS, WEIGHTS, ModelFolder, sealed_card
from zoo.models.model import Model
from zoo_cards import PRETRAINED

PACKAGES = ("zoo", "zoo_agents", "zoo_cards", "zoo_cli")
SOURCE_FILES = (".py", ".toml", ".md", ".html", ".css", ".js", ".svg")
STEM = f"{LIBRARY.replace('-', '_')}-{__version__}"
WHEEL = f"{STEM}-py3-none-any.whl"
APP = """from pathlib import Path

from zoo.browser.page import serve_space

serve_space(Path(__file__).with_name("model"))
"""
DOCKERFILE = """FROM python:3.12-slim
RUN apt-get update && apt-get install --yes --no-install-recommends libgl1 libosmesa6 && rm -rf /var/lib/apt/lists/*
RUN useradd --create-home --uid 1000 visitor
WORKDIR /app
COPY requirements.txt *.whl ./
RUN pip install --no-cache-dir --requirement requirements.txt
COPY . .
USER visitor
CMD ["python", "app.py"]
"""


def require_servable(agent: Model) -> None:
    """A Space gets no code of the user's, and none of the values that a model withholds."""
    environment, variant = agent.setup.environment, agent.setup.variant
    needs_code = agent.parts or (variant and variant.is_needed) or not agent.task.source.is_library
    if needs_code or environment["imports"] or environment["withheld_env_args"] or environment["env"] is None:
        raise UsageError(
            "This model needs code or values of yours, which are never published, so a Space could not play it. "
            "Push it without --space."
        )


def _sources() -> Iterator[tuple[str, bytes]]:
    for package in PACKAGES:
        spec = find_spec(package)
        assert spec and spec.submodule_search_locations
        root = Path(next(iter(spec.submodule_search_locations)))
        for path in sorted(root.rglob("*")):
            if path.suffix in SOURCE_FILES and not path.is_relative_to(PRETRAINED):
                yield path.relative_to(root.parent).as_posix(), path.read_bytes()


def _wheel() -> bytes:
    """This library as it is installed, without its models. The Space then runs the release that made it."""
    installed = distribution(LIBRARY)
    facts = {name: installed.read_text(name) or "" for name in ("METADATA", "entry_points.txt")}
    facts["WHEEL"] = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    files = dict(_sources()) | {f"{STEM}.dist-info/{name}": text.encode() for name, text in facts.items()}
    record = f"{STEM}.dist-info/RECORD"
    files[record] = "".join(f"{name},,\n" for name in [*files, record]).encode()
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)  # With no date, it repeats.
    return data.getvalue()


def _card(model: ModelFolder, repo: str) -> bytes:
    metadata = {"title": printable(f"{model.agent} on {model.env}")[:80], "sdk": "docker", "app_port": 7860}
    front = yaml.safe_dump(metadata | {"models": [repo], "tags": [LIBRARY, "reinforcement-learning"]}, sort_keys=False)
    words = f"Watch [{repo}](https://huggingface.co/{repo}) play, change its environment, or take over."
    return sealed_card(f"---\n{front}---\n\n{words} Its card has the score, and any credit and licence.\n".encode())


def space_files(model: ModelFolder, repo: str) -> dict[str, bytes]:
    extra = extra_for(model.env or "")
    return {
        CARD: _card(model, repo),
        "app.py": APP.encode(),
        "Dockerfile": DOCKERFILE.encode(),
        "requirements.txt": f"./{WHEEL}{f'[{extra}]' if extra else ''}\n".encode(),
        WHEEL: _wheel(),
        **{f"model/{name}": (model.path / name).read_bytes() for name in (CONFIG, WEIGHTS, RESULTS)},
    }
