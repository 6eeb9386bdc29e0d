"""Renders a model folder's card. One template serves every agent: each offers only a description and figures."""

import re
import sys
from collections.abc import Mapping
from importlib.metadata import packages_distributions
from pathlib import Path
from string import Template
from typing import Any

import yaml

from zoo.base.files import write_bytes
from zoo.base.text import duration, is_of_ordinary_size, number, short_name
from zoo.envs.sources.families import extra_for
from zoo.envs.sources.pettingzoo import PETTINGZOO
from zoo.errors import printable
from zoo.models.commands import agent_file, command, environment_flags, flags_to_play, needed_modules, permissions
from zoo.models.folder import CARD, CURVE, LIBRARY, REPLAY, ModelFolder, is_own_card, score_notes, sealed_card
from zoo.models.migrations import saved_settings
from zoo.models.variant import variant_in
from zoo.registry import agent_names, agent_spec, is_imported, model_spec
from zoo.settings import Settings, declared, typed
from zoo.spaces.spaces import Spaces
from zoo_cards.credit import credit, credit_metadata
from zoo_cards.markdown import code_block, table, text
from zoo_cards.methods import methods_paragraph
from zoo_cards.retrain import for_imports, retrain

TEMPLATE = Path(__file__).with_name("template.md")


def _algorithm(model: ModelFolder) -> str:
    """Its tag. A search for an agent must not find its variants, whose scores are not that agent's."""
    if variant := variant_in(model.config):
        return f"{variant.extends}-variant" if variant.extends else "custom-agent"
    if is_imported(model.agent):
        return saved_settings(model.config).to_json()["algorithm"].replace("_", "-")
    return model.agent


def _agent_name(model: ModelFolder) -> str:
    """For the title and for leaderboards."""
    if not (variant := variant_in(model.config)):
        return _algorithm(model).upper()
    kind = f"a variant of {variant.extends.upper()}" if variant.extends else "a custom agent"
    return printable(f"{model.agent.partition(':')[2]} ({kind})")


def _description(model: ModelFolder) -> str:
    if not (variant := variant_in(model.config)):
        return model_spec(model.agent).description
    own = f"It was trained by {text(model.agent)}, its author's own code, which is not in this folder."
    if not variant.extends:
        return f"{own} It needs that code to act."
    acting = "It needs that code to act" if variant.is_needed else "It acts without that code"
    theirs = agent_spec(variant.extends).description if variant.extends in agent_names() else ""
    return f"{own} {acting}. The code changes the agent {text(variant.extends)}.\n\n{theirs}"


def _task_name(model: ModelFolder) -> str:
    """A leaderboard must not take a changed task for the one that its id means."""
    if model.env is None:
        return "custom"
    return model.env if model.config["is_standard"] else f"{model.env}-modified"


def _metadata(model: ModelFolder) -> str:
    """The Hub's conventions for reinforcement learning, which its preview and leaderboards read."""
    env, results = printable(_task_name(model)), model.results
    tags = [env, "reinforcement-learning", "deep-reinforcement-learning", LIBRARY, _algorithm(model)]
    tags += [short_name(env)] * (env.startswith(PETTINGZOO) and model.config["is_standard"])
    metadata: dict[str, Any] = {"library_name": LIBRARY, "pipeline_tag": "reinforcement-learning", "tags": tags}
    metadata |= credit_metadata(model.config.get("source", {}))
    if "mean_reward" in results:
        form = ".2f" if is_of_ordinary_size(results["mean_reward"]) else ".3g"
        value = f"{results['mean_reward']:{form}} +/- {results['std_reward']:{form}}"
        result = {
            "task": {"type": "reinforcement-learning", "name": "reinforcement-learning"},
            "dataset": {"name": env, "type": re.sub(r"[^\w./-]", "-", env, flags=re.ASCII)},
            "metrics": [{"type": "mean_reward", "value": value, "name": "mean_reward", "verified": False}],
        }
        metadata["model-index"] = [{"name": _agent_name(model), "results": [result]}]
    return yaml.safe_dump(metadata, sort_keys=False, width=1 << 20).strip()


def _score(model: ModelFolder) -> str:
    results = model.results
    if "mean_reward" not in results:
        return " ".join(["This model has not been scored.", *map(text, score_notes(results, sampled=False))])
    first, count = int(results["eval_seed"]), int(results["episodes"])
    seeds = "They played no part in training or in choosing the checkpoint."
    if results["method"] == "confirmation":
        seeds = (
            "They played no part in training, but this is the evaluation that ended the run by confirming its target."
        )
    samples = model.config["samples"]
    task = "the environment itself" if model.config["is_standard"] or not model.env else "the modified environment"
    score = (
        f"**Score: {number(results['mean_reward'])} ± {number(results['std_reward'])}**, the mean and standard "
        f"deviation of the {'' if samples else 'greedy '}policy's return over {count:,} episodes of {task}, "
        f"on seeds {first} to {first + count - 1}. {seeds}"
    )
    return " ".join([score, *map(text, score_notes(results, samples))])


def _python(model: ModelFolder, reference: str, spaces: Spaces) -> list[str]:
    config = model.config
    is_named = model.env is not None and reference == f"{model.agent} {model.env}{model.variant}"
    arguments = [repr(word) for word in (reference.split(" ", 1) if is_named else [reference])]
    arguments += ["pretrained=True"] * is_named + ["env=make_env"] * (model.env is None)
    variant = variant_in(config)
    for_agent = [agent_file(model.agent, here=False)] if variant and variant.is_needed else []
    if modules := for_agent + needed_modules(config):
        arguments.append(f"imports={modules!r}")
    if config["withheld_env_args"]:
        arguments.append(f"env_args={{{', '.join(f'{key!r}: ...' for key in config['withheld_env_args'])}}}")
    arguments += ["encoder=make_encoder"] * ("encoder" in config["custom_parts"])
    opening = ["import zoo", "", f"agent = zoo.load({', '.join(arguments)})"]
    if spaces.seats > 1 or model.results.get("backend") == "vector":
        return [*opening, "print(zoo.evaluate(agent).mean_reward)"]
    mask = ', mask=info.get("action_mask")' * spaces.masked
    return [
        *opening,
        "env = agent.make_env()",
        "observation, info = env.reset()",
        "agent.reset()",
        "reward, done = 0.0, False",
        "while not done:",
        f"    observation, reward, terminated, truncated, info = env.step(agent.act(observation, reward{mask}))",
        "    done = terminated or truncated",
    ]


def _package_of(module: str) -> str | None:
    """The name under which a module that is in use here was installed."""
    root = module.partition(".")[0]
    if "site-packages" not in str(getattr(sys.modules.get(root), "__file__", "")):
        return None
    return next(iter(packages_distributions().get(root, ())), None)


def _requirements(model: ModelFolder) -> str:
    """What a reader must have, beside this library, to make the environment."""
    lines = []
    if extra := extra_for(model.env or ""):
        lines.append(f'The environment needs the extra `{extra}`: `pip install ".[{extra}]"` in the {LIBRARY} folder.')
    for module in needed_modules(model.config):
        if module.partition(".")[0] == "gymnasium":
            continue
        package = _package_of(module)
        origin = (
            f"from the package {text(package)}" if package else "its author's own code, which is not in this folder"
        )
        lines.append(f"The environment needs the module {text(module)}, {origin}.")
    return "\n\n".join(lines)


def _continue(model: ModelFolder, reference: str) -> str:
    for agent in agent_names():
        if _algorithm(model) in agent_spec(agent).continues:
            line = command(
                "train", agent, model.env or "ENV", "--from", reference, *permissions(model.config, here=False)
            )
            return f"It was not trained with this library. This goes on from its weights:\n\n{code_block('sh', [line])}"
    return "It was not trained with this library, which has no agent that could train it further."


def _steps(results: Mapping[str, Any]) -> dict[str, str]:
    """The steps behind these very weights, and then those of their run."""
    if "steps" not in results:
        return {}
    own = results.get("best_step", results["steps"])
    start = f", after starting from {results['origin']}" if "origin" in results else ""
    time = f" in {duration(results['seconds'])}" if "seconds" in results else ""
    chosen = "; these weights did best in its evaluations" if own != results["steps"] else ""
    return {"Steps": f"{own:,}{start}", "Run": f"{results['steps']:,} steps{time}{chosen}"}


def _facts(model: ModelFolder, spaces: Spaces) -> str:
    config, results = model.config, model.results
    rows = {
        "Environment": " ".join([(model.env or "made in Python") + model.variant, *environment_flags(config)]),
        "Observations": _brief(spaces.observation),
        "Actions": _brief(spaces.action),
        "Choice": " ".join(str(results.get("choice") or "").split()),
        **_steps(results),
        "Hardware": "hardware" in results and f"{results['hardware']}; device {results.get('device')}",
        "Training back end": results.get("backend"),
        "Seed": str(config["seed"]),
        "Versions": ", ".join(f"{name} {version}" for name, version in config["versions"].items()),
    }
    if is_imported(model.agent):
        rows["Converted with"] = rows.pop("Versions")
        del rows["Seed"]
    return table(("Fact", "Value"), [(name, value) for name, value in rows.items() if value])


def _settings(model: ModelFolder) -> dict[str, Any]:
    """An import never ran our training loop, so the loop's settings would mislead."""
    unused = declared(Settings) if is_imported(model.agent) else for_imports(model)
    return {key: value for key, value in model.config["settings"].items() if key not in unused}


def _brief(space: Any) -> str:
    return f"Box of shape {space.shape}, {space.dtype}" if hasattr(space, "low") else " ".join(str(space).split())[:200]


def render(model: ModelFolder, reference: str, space: bool = False) -> str:
    """`reference` is what a reader types to name the model: a Hub id, `AGENT ENV`, or `.` inside its folder."""
    spaces = Spaces.from_json(model.config["spaces"])
    named = [*reference.split(" ", 1), *["--pretrained"] * (" " in reference), *flags_to_play(model.config, here=False)]
    commands = code_block("sh", [command("enjoy", *named), command("eval", *named)])
    video = f"https://huggingface.co/{reference}/resolve/main/{REPLAY}" if "/" in reference else REPLAY
    task = _task_name(model) if model.env else "a custom environment"
    filled = Template(TEMPLATE.read_text("utf-8")).substitute(
        metadata=_metadata(model),
        title=f"{text(_agent_name(model))} on {text(task)}",
        credit=credit(model.config.get("source", {}), is_conversion=is_imported(model.agent)),
        score=_score(model),
        replay=f'<video src="{video}" controls autoplay loop muted></video>' * (model.path / REPLAY).exists(),
        space=f"**[Play it in your browser](https://huggingface.co/spaces/{reference})**" * space,
        description=_description(model),
        curve=f"![Learning curve]({CURVE})" * (model.path / CURVE).exists(),
        requirements=_requirements(model),
        watch=commands if model.env else "Its environment was made in Python, and you must supply it.",
        python=code_block("python", _python(model, reference, spaces)),
        retrain=_continue(model, reference) if is_imported(model.agent) else retrain(model, spaces),
        methods=text(methods_paragraph(model) or ""),
        facts=_facts(model, spaces),
        settings=table(("Setting", "Value"), [(key, typed(value)) for key, value in _settings(model).items()]),
    )
    return re.sub(r"\n{3,}", "\n\n", filled)


def draw_curve(results: Mapping[str, Any], path: Path) -> None:
    """The training return, beside whatever figures the agent offered."""
    from zoo.base.charts import chart, label

    if not results.get("curve"):
        path.unlink(missing_ok=True)
        return
    figures = [figure for figure in results["figures"] if figure["points"]]
    with chart(path, 1 + len(figures), (5.5, 3.4) if figures else (7, 3.4)) as (curve, *others):
        steps, _, returns = zip(*results["curve"], strict=True)
        curve.plot(steps, returns, label="in training, while exploring")
        if "mean_reward" in results and "best_step" in results:
            curve.plot(results["best_step"], results["mean_reward"], "o", label="this model's score")
        label(curve, "Learning curve", "environment steps", "return")
        for axes, figure in zip(others, figures, strict=True):
            x, *lines = zip(*figure["points"], strict=True)
            for name, line in zip(figure["names"], lines, strict=True):
                axes.plot(x, line, label=printable(name)[:40])
            label(axes, figure["title"], figure["x_label"], figure["y_label"])


def write_card(folder: Path | str, reference: str = ".", *, curve: bool = False, space: bool = False) -> bool:
    """Write README.md, and curve.png if asked. Returns False, leaving it alone, if the README is somebody's own."""
    model = ModelFolder(folder)
    if curve:
        draw_curve(model.results, model.path / CURVE)
    if is_own_card(model.path / CARD):
        return False
    write_bytes(model.path / CARD, sealed_card(render(model, reference, space).encode()))
    return True
