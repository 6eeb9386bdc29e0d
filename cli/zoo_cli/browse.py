"""`zoo info`, `zoo list` and `zoo settings`. For installed agents, none of them imports torch."""

from typing import Annotated, Any

from typer import Argument

from zoo.base.extras import extra_by_name
from zoo.errors import UsageError
from zoo.locate import pretrained_models
from zoo.models.commands import environment_flags
from zoo.models.folder import ModelFolder, score_notes
from zoo.models.variant import ENTRY, is_variant
from zoo.registry import agent_names, agent_spec, choosers
from zoo.settings import declared, typed
from zoo.variants import find_agent
from zoo_cards.methods import methods_paragraph
from zoo_cli import options as o
from zoo_cli.output import Report, score


def info(model: o.Model, pretrained: o.Pretrained = False, as_json: o.Json = False) -> None:
    """Describe a model without loading it."""
    report, folder = Report(as_json), o.find_saved(model, pretrained).folder
    if not isinstance(folder, ModelFolder):
        raise UsageError("This is another library's model, which must be read to be described. Run `zoo import` first.")
    config = folder.config
    results = {key: value for key, value in folder.results.items() if key not in ("curve", "figures")}
    methods = methods_paragraph(folder)
    report.json({**results, **config, **folder.summary(), "methods": methods})
    episodes = f" over {results['episodes']} episodes" if "episodes" in results else ""
    report.facts(
        {
            "agent": folder.agent,
            "extends": is_variant(folder.agent) and config[ENTRY]["extends"],
            "algorithm": config["settings"].get("algorithm"),
            "environment": " ".join([(folder.env or "made in Python") + folder.variant, *environment_flags(config)]),
            "score": score(results.get("mean_reward"), results.get("std_reward")) + episodes,
            "note": " ".join(score_notes(results, config["samples"])),
            "training": "steps" in results and f"{results['steps']:,} steps in {results.get('seconds', 0):,.0f} s",
            "weights": "best_step" in results and f"from step {results['best_step']:,}",
            "hardware": results.get("hardware"),
            "choice": " ".join(str(results.get("choice") or "").split()),
            "methods": methods,
            "began from": results.get("origin"),
            "source": config.get("source", {}).get("name"),
            "licence": config.get("source", {}).get("license"),
            "seed": str(config["seed"]),
            "versions": ", ".join(f"{name} {version}" for name, version in config["versions"].items()),
            "folder": folder.path,
            "settings": " ".join(f"{key}={typed(value)}" for key, value in config["settings"].items()),
        }
    )


def list_all(as_json: o.Json = False) -> None:
    """List the agents and the pretrained models."""
    report = Report(as_json)
    models = [model.summary() for model in pretrained_models()]
    for model in models:
        model["extra"] = extra_by_name(model["env"] or "")
    models.sort(key=lambda model: (str(model["env"]).lower(), model["agent"], model["variant"]))
    agents: dict[str, Any] = {name: agent_spec(name) for name in agent_names()}
    report.json({"agents": agent_names(), "pretrained": models})
    report.table(("agent", ""), [(name, entry.summary) for name, entry in (choosers() | agents).items()])
    report.line("")
    rows = [
        (
            row["agent"],
            row["env"] + row["variant"],
            score(row["mean_reward"], row["std_reward"]),
            f"{row['steps'] or 0:,}",
            row["extra"] or "",
        )
        for row in models
    ]
    report.table(("pretrained", "environment", "score", "steps", "extra"), rows, right=("score", "steps"))
    report.line("")
    report.line("Watch one with: zoo enjoy AGENT ENV", "dim")
    report.line('Install an extra with: pip install ".[EXTRA]"', "dim")


def settings(
    agent: o.AgentName,
    env: Annotated[str | None, Argument(metavar="[ENV]", help="Show the values for this environment.")] = None,
    sets: o.Sets = None,
    config: o.Config = None,
    pixels: o.Pixels = False,
    env_args: o.EnvArgs = None,
    wrappers: o.Wrappers = None,
    imports: o.Imports = None,
    as_json: o.Json = False,
) -> None:
    """Show an agent's settings, by topic, and what each does. With ENV, they are what `zoo train` would use."""
    report = Report(as_json)
    spec = find_agent(agent).spec
    given = o.given_settings(agent, env or "", config, sets, None, pixels)
    if env:
        from zoo.envs.presets import settings_for
        from zoo.envs.task import Task

        chosen = settings_for(spec, Task.of(env, o.env_arguments(env_args), wrappers or (), imports or ()), given)
    else:
        chosen = spec.settings.layered(spec.preset(None, ["images", "pixels"] if given.get("pixels") else []), given)
    fields = {name: field for name, field in declared(spec.settings).items() if not field.for_imports}
    values = {name: value for name, value in chosen.to_json().items() if name in fields}
    report.json(values)
    by_topic: dict[str, list[tuple[str, str, str]]] = {}
    for field in fields.values():
        choices = f" ({', '.join(field.choices)})" if field.choices else ""
        by_topic.setdefault(field.topic, []).append((field.name, typed(values[field.name]), field.help + choices))
    rows = [row for name, group in by_topic.items() for row in [("", "", ""), (f"[{name}]", "", ""), *group]]
    report.table(("setting", "value", "meaning"), rows)
