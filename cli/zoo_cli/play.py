"""`zoo eval`, `zoo enjoy` and `zoo record`."""

import itertools
import sys
import webbrowser
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from zoo.base.machine import has_display
from zoo.base.text import number
from zoo.errors import UsageError
from zoo.locate import Located
from zoo.models.folder import score_notes
from zoo.training.run_folder import run_prefix
from zoo_cli import options as o
from zoo_cli.output import Report, say, score

SHOWCASE = ["epo", "LunarLander-v3"]
Episodes = Annotated[int, o.counted("Episodes to play.", most=1_000_000)]


def _one_or_all(gene: int | None, population: bool) -> None:
    if gene is not None and population:
        raise UsageError("Choose either --gene or --population.")


def _player(found: Located, opponent: str | None, device: str, env: str | None, own: dict[str, Any]) -> Any:
    other = o.find_opponent(opponent)
    from zoo.api.opponents import against

    return against(o.loaded(found, device, env, own), other)


def _rank_genes(agent: Any, report: Report, episodes: int, seed: int | None, deterministic: bool | None) -> None:
    from zoo.api import evaluate as play

    genes = range(agent.policy.members)
    best = agent.policy.member
    rows = [
        {"gene": gene, **play(agent, episodes, seed=seed, deterministic=deterministic, gene=gene).to_json()}
        for gene in genes
    ]
    ranked = sorted(rows, key=lambda row: -row["mean_reward"])
    report.json({**rows[best], "population": ranked})
    cells = [
        (row["gene"], score(row["mean_reward"], row["std_reward"]), "acts" * (row["gene"] == best)) for row in ranked
    ]
    report.table(("gene", "score", ""), cells, right=("gene", "score"))


def evaluate(
    model: o.Model,
    episodes: Episodes = 100,
    seed: o.EpisodeSeed = None,
    deterministic: o.Deterministic = None,
    gene: o.Gene = None,
    population: Annotated[bool, Option("--population", help="Rank every gene, on the same seeds.")] = False,
    limits: o.Limits = None,
    opponent: o.Opponent = None,
    device: o.Device = "auto",
    pretrained: o.Pretrained = False,
    imports: o.Imports = None,
    env: o.OtherEnv = None,
    env_args: o.EnvArgs = None,
    wrappers: o.Wrappers = None,
    as_json: o.Json = False,
) -> None:
    """Score a model on Gymnasium's own environment."""
    _one_or_all(gene, population)
    report = Report(as_json)
    agent = _player(o.find(model, pretrained), opponent, device, env, o.supplied(imports, env_args, wrappers))
    if population:
        _rank_genes(agent, report, episodes, seed, deterministic)
        return
    from zoo.api import evaluate as play

    result = play(agent, episodes, seed=seed, deterministic=deterministic, gene=gene, limits=limits or ())
    report.json(result.to_json())
    report.line(f"Score: {score(result.mean_reward, result.std_reward)} over {episodes} episodes.", "bold")
    for note in score_notes(result.to_json(), result.sampled):
        report.line(note)
    length = sum(result.lengths) / episodes
    report.line(f"Worst {number(min(result.returns))}, best {number(max(result.returns))}, mean length {length:,.0f}.")
    if result.info:
        report.line("Means of `info` at the ends of episodes:")
        report.facts({key: f"{value:,.4g}" for key, value in result.info.items()})


def _record(agent: Any, out: Path, report: Report, episodes: int, **how: Any) -> None:
    from zoo.api import record as film

    recording = film(agent, out, episodes, **how)
    report.json({"video": out, "frames": recording.frames, "returns": recording.returns})
    returns = ", ".join(number(value) for value in recording.returns)
    report.line(f"Saved {out}: {recording.frames:,} frames, returns {returns}.")


def _serve(found: Located | None, report: Report, **how: Any) -> None:
    from zoo.browser.page import enjoy as serve

    page = serve(found, **how)
    report.json({"url": page.url})
    report.line(f"The page is at {page.url} until you press Ctrl-C.", "bold")
    sys.stdout.flush()
    if has_display():
        webbrowser.open(page.url)
    page.wait()


def enjoy(
    model: o.OptionalModel = None,
    browser: Annotated[
        bool, Option("--browser", help="Play in a local page. Without a MODEL, it is a gallery of them all.")
    ] = False,
    port: Annotated[int, Option(min=0, max=65_535, metavar="N", help="That page's port; 0 takes a free one.")] = 0,
    episodes: Episodes = 3,
    seed: o.EpisodeSeed = None,
    deterministic: o.Deterministic = None,
    gene: o.Gene = None,
    opponent: o.Opponent = None,
    device: o.Device = "auto",
    pretrained: o.Pretrained = False,
    imports: o.Imports = None,
    env: o.OtherEnv = None,
    env_args: o.EnvArgs = None,
    wrappers: o.Wrappers = None,
    as_json: o.Json = False,
) -> None:
    """Watch a model in a window or a browser. With no display, it is recorded. Bare, it shows EPO's lander."""
    report = Report(as_json)
    own = o.supplied(imports, env_args, wrappers)
    if browser:
        how = {"seed": seed, "deterministic": deterministic, "gene": gene, "opponent": o.find_opponent(opponent)}
        _serve(o.find(model, pretrained) if model else None, report, port=port, env=env, **how, **own)
        return
    if port:
        raise UsageError("--port needs --browser.")
    agent = _player(o.find(model or SHOWCASE, pretrained or not model), opponent, device, env, own)
    if not has_display():
        say("There is no display, so this is recorded instead. With --browser, it plays in a page.")
        stem = run_prefix(agent.name, agent.setup.environment["env"])
        names = (Path(f"{stem}{f'-{count}' if count > 1 else ''}.mp4") for count in itertools.count(1))
        out = next(name for name in names if not name.exists())
        _record(agent, out, report, episodes, seed=seed, deterministic=deterministic, gene=gene)
        return
    from zoo.evaluation.video import watch

    returns = []
    seed = agent.score_seed if seed is None else seed
    for value in watch(agent, episodes, seed=seed, deterministic=agent.is_greedy(deterministic), member=gene):
        returns.append(value)
        report.line(f"Episode {len(returns)}: return {number(value)}")
    report.json({"video": None, "returns": returns})


def record(
    model: o.Model,
    out: Annotated[Path, Option(metavar="FILE", help="An .mp4 or .gif.")],
    episodes: Episodes = 1,
    seed: o.EpisodeSeed = None,
    deterministic: o.Deterministic = None,
    gene: o.Gene = None,
    population: Annotated[bool, Option("--population", help="Show up to 16 genes side by side.")] = False,
    dream: Annotated[bool, Option("--dream", help="Show frames as seen, reconstructed and imagined.")] = False,
    overlay: Annotated[bool, Option("--overlay", help="Show the value and the action's odds beside it.")] = False,
    opponent: o.Opponent = None,
    device: o.Device = "auto",
    pretrained: o.Pretrained = False,
    imports: o.Imports = None,
    env: o.OtherEnv = None,
    env_args: o.EnvArgs = None,
    wrappers: o.Wrappers = None,
    as_json: o.Json = False,
) -> None:
    """Record a model to a video."""
    _one_or_all(gene, population)
    report = Report(as_json)
    agent = _player(o.find(model, pretrained), opponent, device, env, o.supplied(imports, env_args, wrappers))
    views = {"population": population, "dream": dream, "overlay": overlay}
    _record(agent, out, report, episodes, seed=seed, deterministic=deterministic, gene=gene, **views)
