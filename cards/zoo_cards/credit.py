"""What a card says of weights that came from another library: whose they are, and on what terms."""

import re
from collections.abc import Mapping
from typing import Any

from zoo.base.text import number
from zoo_cards.markdown import code_block, text

_REPO = re.compile(r"[A-Za-z0-9][\w.-]*/[\w.-]+", re.ASCII)
_LICENCE_ID = re.compile(r"[a-z0-9][a-z0-9.+-]*")
_LIBRARIES = {"stable-baselines3": "Stable-Baselines3", "q-learning": "tabular Q-learning"}


def credit_metadata(source: Mapping[str, Any]) -> dict[str, str]:
    """Only values of the forms that the Hub accepts. The text of the card has the rest."""
    metadata = {key: source[key] for key in ("license", "license_name") if _LICENCE_ID.fullmatch(source.get(key, ""))}
    if source.get("license_link", "").startswith("https://"):
        metadata["license_link"] = source["license_link"]
    if _REPO.fullmatch(source.get("repo", "")):
        metadata["base_model"] = source["repo"]
    return metadata


def _origin(source: Mapping[str, Any]) -> str:
    repo = source.get("repo", "")
    if not _REPO.fullmatch(repo):
        return "a model that is not named here, since it may be private"
    return f"[{text(source['name'])}](https://huggingface.co/{repo}) by {text(repo.partition('/')[0])}"


def credit(source: Mapping[str, Any], is_conversion: bool) -> str:
    if not source:
        return ""
    what = "This is a conversion of" if is_conversion else "Its training began from the weights of"
    library = " ".join([_LIBRARIES.get(source.get("library", ""), "another library"), source.get("version", "")])
    training = f"Its authors trained that model with {text(library.strip())}"
    if "env" in source:
        training += f" on {text(source['env'])}"
    if "steps" in source:
        training += f" for {source['steps']:,.0f} steps"
    if "mean_reward" in source:
        training += f", and report a score of {number(source['mean_reward'])} ± {number(source.get('std_reward'))}"
    paragraphs = [f"**{what} {_origin(source)}.** {training}. The credit for it is theirs."]

    terms = [text(source[key]) for key in ("license", "license_name", "license_link") if key in source]
    if terms:
        paragraphs.append(f"The original's licence applies: {', '.join(terms)}.")
    if "license_text" in source:
        licence = code_block("text", source["license_text"].splitlines())
        paragraphs.append(f"<details>\n<summary>The original's licence</summary>\n\n{licence}\n\n</details>")
    elif not terms:
        paragraphs.append("No licence came with the original.")
    if is_conversion and "caution" in source:
        paragraphs.append(text(source["caution"]))
    return "\n\n".join(paragraphs)
