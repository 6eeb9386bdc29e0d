"""Arguments that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

from zoo.base.parsing import as_int, as_literal, assignments, names_a_rule
from zoo.errors import UsageError, quoted
from zoo.locate import Located, RuleName, locate, not_a_model
from zoo.registry import choosers
from zoo.variants import find_agent
from zoo_cli.output import say, stdout_to_stderr

_MODEL_HELP = (
    "A run or model folder, a Stable-Baselines3 zip or folder, a Hub id USER/NAME[@REVISION], AGENT ENV, "
    "ENV alone for its best model, or a rule as FILE.py:function with --env."
)
Model = Annotated[list[str], Argument(metavar="MODEL", help=_MODEL_HELP)]
OptionalModel = Annotated[list[str] | None, Argument(metavar="[MODEL]", help=_MODEL_HELP)]
AgentName = Annotated[str, Argument(metavar="AGENT", help="One of those in `zoo list`, or your own: FILE.py:Class.")]
EnvId = Annotated[
    str,
    Argument(metavar="ENV", help="A Gymnasium id, FILE.py:Class, MODULE:Class, MODULE:Name-v0, or pettingzoo:MODULE."),
]
Json = Annotated[bool, Option("--json", help="Print one JSON value, and nothing else, on stdout.")]
Pretrained = Annotated[bool, Option("--pretrained", help="With ENV or AGENT ENV, pass over your own runs.")]
Device = Annotated[str, Option(help="auto, cpu, cuda[:N] or mps.")]
Backend = Annotated[str, Option(help="What steps the training environments: auto, gymnasium or envpool.")]
Steps = Annotated[str | None, Option(metavar="N", help="Environment steps, such as 500k or 1e6.")]
Sets = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="A setting; see `zoo settings`.")]
Pixels = Annotated[bool, Option("--pixels", help="Learn from pictures of the environment, not from its state.")]
Config = Annotated[Path | None, Option(metavar="FILE", help="Settings in a TOML, YAML or JSON file, ours or RL Zoo's.")]
EnvArgs = Annotated[list[str] | None, Option("--env-arg", metavar="KEY=VALUE", help="An argument for the environment.")]
Wrappers = Annotated[
    list[str] | None,
    Option(
        "--wrapper",
        metavar="MODULE:NAME",
        help="Wrap the environment. It may take arguments: 'MODULE:NAME(key=value)'.",
    ),
]
Imports = Annotated[
    list[str] | None,
    Option(
        "--import",
        metavar="MODULE",
        help="A module or .py file that the environment or agent needs. Naming it allows it.",
    ),
]
OtherEnv = Annotated[
    str | None, Option("--env", metavar="ENV", help="Play this environment instead of the model's own.")
]
EpisodeSeed = Annotated[
    int | None, Option("--seed", help="The first episode's seed; by default 0, or past those that the model cloned.")
]
Deterministic = Annotated[
    bool | None,
    Option("--greedy/--stochastic", help="Take the likeliest actions, or sample. By default, as the model does."),
]
Limits = Annotated[
    list[str] | None,
    Option("--limit", metavar="KEY=VALUE", help="A limit on the mean of an episode's sum of info[KEY]."),
]
ValidateOn = Annotated[str | None, Option(metavar="ENV", help="Choose the best weights on this environment.")]
ValidateArgs = Annotated[
    list[str] | None,
    Option(
        "--validate-arg", metavar="KEY=VALUE", help="An argument for that environment, or a change to the run's own."
    ),
]
Opponent = Annotated[
    str | None,
    Option(metavar="MODEL", help="In a game of two: a model, 'AGENT ENV' in quotes, a rule, or random."),
]
Gene = Annotated[int | None, Option(metavar="N", help="Act with this gene of a population instead of the best.")]


def count(text: str, flag: str, most: int | None = None) -> int:
    try:
        if (number := as_int(text)) < 1:
            raise ValueError("at least 1")
        if most and number > most:
            raise ValueError(f"at most {most:,}")
    except ValueError as error:
        raise UsageError(f"{flag} must be {error}, not {quoted(text)}.") from None
    return number


def counted(meaning: str, most: int | None = None) -> Any:
    """An option that takes a count in any of its spellings."""

    def parse(text: str) -> int:
        try:
            return count(text, "It", most)
        except UsageError as error:
            raise BadParameter(str(error)) from None

    return Option(metavar="N", help=meaning, parser=parse)


def env_arguments(texts: list[str] | None, flag: str = "--env-arg") -> dict[str, Any]:
    return {key: as_literal(value) for key, value in assignments(texts or (), flag).items()}


def given_settings(
    agent: str, env: str, config: Path | None, sets: list[str] | None, steps: str | None, pixels: bool = False
) -> dict[str, Any]:
    """The file's settings under those of the command line, checked for unknown names before anything slow happens."""
    typed: dict[str, Any] = assignments(sets or (), "--set")
    if steps is not None:
        if "steps" in typed:
            raise UsageError("'steps' is given twice, by --steps and by --set. Keep one.")
        typed["steps"] = count(steps, "--steps")
    if pixels:
        typed["pixels"] = True
    with stdout_to_stderr():  # A variant's file may print as it is imported.
        chooser = choosers().get(agent)
        settings = find_agent(chooser.agents_with(typed)[0] if chooser else agent).spec.settings
    if not config:
        return settings.read(typed)
    from zoo.models.foreign import read_config

    return settings.read({**read_config(config, settings, env), **typed})


def find(words: list[str], pretrained: bool = False) -> Located:
    if len(words) > 2:
        raise UsageError("A model is one folder, one Hub id, or the two words AGENT ENV. Quote a name with spaces.")
    found = locate(words[0], words[1] if len(words) == 2 else None, pretrained)
    say(f"Model: {found.source}")
    return found


def find_opponent(text: str | None) -> Located | str | None:
    if text is None or text == "random":
        return text
    words = [text] if Path(text).exists() or names_a_rule(text) else text.split(" ", 1)
    found = locate(words[0], words[1] if len(words) == 2 else None)
    say(f"Opponent: {found.source}")
    return found.folder.text if isinstance(found.folder, RuleName) else found


def find_saved(words: list[str], pretrained: bool = False) -> Located:
    """For commands that need a model's files."""
    found = find(words, pretrained)
    if isinstance(found.folder, RuleName):
        raise not_a_model("is code and has no files. `zoo train --demos` clones it into a model")
    return found


def supplied(imports: list[str] | None, env_args: list[str] | None, wrappers: list[str] | None) -> dict[str, Any]:
    """What a saved model or run needs from the user, as `zoo.load` takes it."""
    return {"imports": imports or (), "env_args": env_arguments(env_args), "wrappers": wrappers or None}


def loaded(found: Located, device: str, env: str | None, own: dict[str, Any]) -> Any:
    """The model's wrappers stay, also around another `env`, unless the user's `own` replace them."""
    from zoo.api import load

    return load(found, device=device, env=env, keep_wrappers=True, **own)
