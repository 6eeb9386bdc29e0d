"""The command, or failing that the Python, that repeats a model's run."""

import re
from typing import Any

from zoo.envs.task import kinds_of
from zoo.envs.trust import is_validation
from zoo.models.commands import command, environment_flags, typed_agent
from zoo.models.folder import ModelFolder
from zoo.models.migrations import saved_settings
from zoo.models.origin import IN_MEMORY, OWN_DATASET, Cloning, split_origin
from zoo.models.variant import family_of, is_variant
from zoo.registry import agent_names, agent_spec
from zoo.settings import declared, typed
from zoo.spaces.spaces import Spaces
from zoo.spaces.structure import may_have_structure
from zoo_cards.markdown import code_block, text

OF_ONE_COPY = ("one_copy", "num_envs", "horizon", "evaluations", "eval_episodes")
"""The preset for one copy has values of its own for these."""


def _possible_presets(model: ModelFolder, spaces: Spaces, pixels: bool) -> list[dict[str, Any]]:
    """A stack of vectors can look like a picture, but the preset was chosen before stacking."""
    spec = agent_spec(model.agent)
    preset_id = model.env if model.config["is_standard"] else None
    is_stacked = model.config["settings"].get("frame_stack", 1) > 1 and not pixels
    has_turns = "game" in model.results and not model.config["settings"].get("self_play")
    kinds = kinds_of(spaces, model.env, pixels, has_turns)
    all_kinds = [kinds, *[[kind for kind in kinds if kind not in ("images", "atari")]] * is_stacked]
    return [spec.settings.layered(spec.preset(preset_id, some), {"pixels": pixels}).to_json() for some in all_kinds]


def for_imports(model: ModelFolder) -> set[str]:
    """The settings that an imported model decides, and that a card leaves out."""
    family = family_of(model.config)
    fields = declared(agent_spec(family).settings).values() if family in agent_names() else ()
    return {field.name for field in fields if field.for_imports}


def _settings_to_give(model: ModelFolder, spaces: Spaces, has_start: bool) -> dict[str, Any]:
    """All of them where the preset or the defaults are unknown, or where another model's would take their place."""
    settings = dict(model.config["settings"]) if is_variant(model.agent) else saved_settings(model.config).to_json()
    if settings.get("structure") == "none" and not may_have_structure(spaces):
        del settings["structure"]
    if "total_steps" in model.results:
        settings["steps"] = model.results["total_steps"]
    if has_start or model.env is None or is_variant(model.agent):
        left_out = for_imports(model)
        return {key: value for key, value in settings.items() if key not in left_out}
    presets = _possible_presets(model, spaces, settings["pixels"])
    always = OF_ONE_COPY if settings["one_copy"] or settings["num_envs"] == 1 else ()
    return {
        key: value
        for key, value in settings.items()
        if key in always or any(value != preset[key] for preset in presets)
    }


def _start(model: ModelFolder, origin: str) -> str:
    """What `--from` takes for this origin."""
    if pretrained := re.fullmatch(r"the pretrained (\S+) model for (.+)", origin):
        return "pretrained" if pretrained[2] == f"{model.env}{model.variant}" else " ".join(pretrained.groups())
    return origin if re.fullmatch(r"[\w.-]+/[\w.-]+@\w+", origin) else "MODEL"


def _options(model: ModelFolder) -> dict[str, Any]:
    """Those that the run did not leave at their defaults."""
    usual = {"backend": "vector", "device": "cpu", "stop_at": None, "processes": 1}
    return {key: model.results[key] for key, value in usual.items() if model.results.get(key, value) != value}


def _command(model: ModelFolder, settings: dict[str, Any], origin: str | None, clonings: list[Cloning]) -> str:
    config = model.config
    words = ["train", typed_agent(model.agent, here=False), model.env, "--seed", config["seed"]]
    words += ["--pixels"] * bool(config["settings"].get("pixels")) + environment_flags(config)
    for key, value in settings.items():
        words += ["--set", f"{key}={typed(value)}"]
    for key, value in _options(model).items():
        words += [f"--{key.replace('_', '-')}", value]
    validation: Any = config.get("validation")
    if is_validation(validation):
        words += ["--validate-on", validation["env"] or "ENV"] * validation["is_other_env"]
        described: dict[str, Any] = {
            "env": None,
            "wrappers": [],
            "imports": [],
            "env_args": {},
            "withheld_env_args": [],
        }
        flags = environment_flags(described | {key: validation[key] for key in ("env_args", "withheld_env_args")})
        words += ["--validate-arg" if word == "--env-arg" else word for word in flags]
    if origin:
        words += ["--from", _start(model, origin)]
    for cloning in clonings:
        words += ["--demos", "DATASET" if cloning.name in (IN_MEMORY, OWN_DATASET) else cloning.name]
    return code_block("sh", [command(*words)])


def _python(model: ModelFolder, settings: dict[str, Any], origin: str | None, clonings: list[Cloning]) -> str:
    config = model.config
    options = _options(model)
    given = {"seed": config["seed"]} | {key: options[key] for key in ("backend", "device") if key in options}
    given |= {key: config[key] for key in ("env_args", "wrappers", "imports") if config[key]}
    given |= {"pixels": True} if config["settings"].get("pixels") else {}
    arguments = [repr(typed_agent(model.agent, here=False)), repr(model.env) if model.env else "make_env"]
    arguments += [f"{key}={value!r}" for key, value in (given | settings).items()]
    arguments += [f"{part}=make_{part}" for part in config["custom_parts"] if part.isidentifier()]
    arguments += ["start_from=model"] * bool(origin)
    lines = ["import zoo", "", "agent = zoo.make("]
    lines += ["    " + ", ".join(arguments[first : first + 4]) + "," for first in range(0, len(arguments), 4)]
    lines.append(")")
    for cloning in clonings:
        episodes = "episodes" if cloning.name in (IN_MEMORY, OWN_DATASET) else repr(cloning.name)
        lines.append(f"agent.imitate({', '.join(filter(None, [episodes, cloning.arguments]))})")
    if "steps" in model.results or not clonings:
        lines.append(f"agent.train(stop_at={options['stop_at']!r})" if "stop_at" in options else "agent.train()")
    return code_block("python", lines)


def retrain(model: ModelFolder, spaces: Spaces) -> str:
    if "log" in model.results:
        return (
            code_block("sh", [command("learn", "LOG", "--seed", model.config["seed"])]) + "\n\nYou must supply the log."
        )
    origin, clonings = split_origin(model.results.get("origin"))
    settings = _settings_to_give(model, spaces, has_start=origin is not None)
    notes = [f"It began from the weights of {text(origin)}."] if origin else []
    notes += [f"It first cloned {text(cloning.name)}." for cloning in clonings]
    if model.results.get("stretches", 1) > 1:
        notes.append("Its run was stopped and resumed, so one run of this recipe gives other weights.")
    elif "minutes" in model.results:
        notes.append("Its run followed a timer, so this recipe gives other weights.")
    has_own_code = model.env is None or bool(model.config["custom_parts"])
    if is_variant(model.agent):
        notes.append("You must supply the agent's code.")
    if has_own_code:
        notes.append("It was trained from Python with its author's own code, which you must supply.")
    is_plain_cloning = len(clonings) <= 1 and not any(cloning.arguments for cloning in clonings)
    is_only_cloned = bool(clonings) and "steps" not in model.results
    write = _command if is_plain_cloning and not has_own_code and not is_only_cloned else _python
    return "\n\n".join([write(model, settings, origin, clonings), " ".join(notes)])
