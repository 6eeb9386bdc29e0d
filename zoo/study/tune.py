"""Searching an agent's settings with Optuna, starting from its preset."""

import json
import statistics
import time
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from zoo.api import make
from zoo.base.files import write_bytes
from zoo.base.seeding import derive
from zoo.errors import Diverged, UsageError, ZooError, first_line, import_extra
from zoo.registry import Between
from zoo.training.callbacks import Cycle
from zoo.training.run_folder import RUNS, run_prefix
from zoo.variants import AgentLike, find_agent

FIRST_SEED = 1000
"""Trials train on seeds from here, away from the small ones that a comparison afterwards will use."""
EVALUATIONS = 4
SECOND_HALF = 0.6
"""Of the run. It is above 0.5 to leave out the halfway evaluation, which may come a little late."""
HEARTBEAT_SECONDS = 10


class Tuned(NamedTuple):
    settings: dict[str, Any]
    value: float
    trials: int
    """How many have ended, here or in any other process on the same storage."""


def _file_contents(path: Path, settings: Mapping[str, Any]) -> bytes:
    """JSON's values are also TOML's and YAML's."""
    if (suffix := path.suffix.lower()) == ".json":
        return (json.dumps(settings, indent=2) + "\n").encode()
    separator = " = " if suffix == ".toml" else ": "
    return "".join(f"{key}{separator}{json.dumps(value)}\n" for key, value in settings.items()).encode()


def write_settings(path: Path, settings: Mapping[str, Any]) -> None:
    """A file that `--config` takes."""
    write_bytes(path, _file_contents(path, settings))


def would_overwrite(path: Path) -> UsageError:
    return UsageError(f"{path} holds settings that this search did not write. Give --out another file, or delete it.")


def _require_replaceable(out: Path | None, study: Any, fixed: Mapping[str, Any]) -> None:
    if out and out.exists():
        trials = (trial.user_attrs["settings"] for trial in study.trials if "settings" in trial.user_attrs)
        if out.read_bytes() not in (_file_contents(out, {**fixed, **chosen}) for chosen in trials):
            raise would_overwrite(out)


def _suggest(trial: Any, space: Mapping[str, Any], preset: Mapping[str, Any]) -> dict[str, Any]:
    """Where a trial departs from the preset, whose own values are allowed even outside the search space."""
    chosen = {}
    for name, options in space.items():
        if not isinstance(options, Between):
            choices = list(dict.fromkeys([*options, preset[name]]))
            chosen[name] = trial.suggest_categorical(name, choices)
        elif trial.user_attrs.get("preset") and not options.low <= preset[name] <= options.high:
            chosen[name] = preset[name]
        else:
            value = trial.suggest_float(name, options.low, options.high, log=options.log)
            chosen[name] = value if value == preset[name] else float(f"{value:.3g}")
    return {name: value for name, value in chosen.items() if value != preset[name]}


def _open_study(optuna: Any, storage: str, name: str) -> Any:
    def attempt() -> Any:
        # The heartbeat lets a later process mark a killed one's trial as failed.
        database = optuna.storages.RDBStorage(storage, heartbeat_interval=HEARTBEAT_SECONDS)
        pruner = optuna.pruners.MedianPruner(n_startup_trials=4, n_warmup_steps=1)
        return optuna.create_study(
            storage=database, study_name=name, direction="maximize", pruner=pruner, load_if_exists=True
        )

    for _ in range(2):  # Two processes that create the tables at once collide, and one must try again.
        with suppress(Exception):
            return attempt()
        time.sleep(1)
    try:
        return attempt()
    except Exception as error:
        raise UsageError(f"Cannot open the storage ({first_line(error)}). Try sqlite:///tune.db.") from error


def tune(
    agent: AgentLike,
    env: Any,
    settings: Mapping[str, Any],
    *,
    trials: int = 30,
    seeds: int = 2,
    seed: int = 0,
    storage: str | None = None,
    out: Path | None = None,
    report: Callable[[int, str, float | None, Mapping[str, Any]], None] = lambda *trial: None,
    **options: Any,
) -> Tuned:
    """Run until the study has `trials` ended trials. `settings` stay fixed; `options` go to `zoo.make`.

    A trial's value is the mean, over its seeds, of the evaluations in the second half of training. Those use
    selection seeds, so the scores taken afterwards are still held out. The same `seed` tries the same settings.
    The best go into the file `out`, which may replace only what this same study wrote there.
    """
    optuna = import_extra("optuna", "tune", "Tuning")
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    if trials < 1 or seeds < 1:
        raise UsageError("Tuning needs at least one trial and one seed.")
    first = make(agent, env, **options, **settings)
    preset = first.settings.to_json()
    prefix = run_prefix(first.name, first.task.id)
    space = {name: choices for name, choices in find_agent(agent).spec.search_space.items() if name not in settings}
    if not space:
        raise UsageError(f"There is nothing to tune: {first.name} has no search space, or all of it is fixed.")
    if storage is None:
        RUNS.mkdir(exist_ok=True)
        storage = f"sqlite:///{RUNS / f'tune-{prefix}.db'}"

    def objective(trial: Any) -> float:
        # Seeded by the trial's number, a resumed search goes on as it would have, and other processes do not repeat it.
        trial.study.sampler = optuna.samplers.TPESampler(
            n_startup_trials=8, multivariate=True, constant_liar=True, seed=derive(seed, trial.number) % 2**32
        )
        chosen = _suggest(trial, space, preset)
        trial.set_user_attr("settings", chosen)
        scores: list[float] = []
        late_scores: list[float] = []

        def watch(cycle: Cycle) -> None:
            if "eval_return" not in cycle.metrics:
                return
            score = cycle.metrics["eval_return"]
            scores.append(score)
            if cycle.metrics["step"] > SECOND_HALF * cycle.total:
                late_scores.append(score)
            trial.report(statistics.fmean(scores), len(scores) - 1)
            if trial.should_prune():
                raise optuna.TrialPruned

        trial_settings = {**settings, **chosen, "evaluations": EVALUATIONS, "score_episodes": 0}
        for training_seed in range(FIRST_SEED, FIRST_SEED + seeds):
            try:
                make(agent, env, seed=training_seed, **options, **trial_settings).train(callback=watch, progress=False)
            except Diverged:
                raise optuna.TrialPruned from None
        return statistics.fmean(late_scores)

    states = optuna.trial.TrialState

    def ended(study: Any) -> list[Any]:
        return study.get_trials(False, (states.COMPLETE, states.PRUNED))

    def after_trial(study: Any, trial: Any) -> None:
        value = trial.value if trial.state == states.COMPLETE else None
        report(trial.number, trial.state.name.lower(), value, trial.user_attrs["settings"])
        if len(ended(study)) >= trials:
            study.stop()

    # Trials are comparable only on one task, with one version of a variant, and
    # under the same fixed settings, so those go into the study's name.
    identity = [preset, seeds, first.env_spec.identity[:3], seed, *(first.setup.variant or ())]
    digest = derive(json.dumps(identity, sort_keys=True)) % 16**8
    with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
        study = _open_study(optuna, storage, f"{prefix}-{digest:08x}")
        optuna.storages.fail_stale_trials(study)
        _require_replaceable(out, study, settings)
        has_preset = any(trial.user_attrs.get("preset") and trial.state != states.FAIL for trial in study.trials)
        if not has_preset:
            study.enqueue_trial({name: preset[name] for name in space}, user_attrs={"preset": True})
        if len(ended(study)) < trials:
            study.optimize(objective, callbacks=[after_trial])
    if not study.get_trials(False, (states.COMPLETE,)):
        raise ZooError("No trial ran to its end. Run more trials.")
    best_settings = {**settings, **study.best_trial.user_attrs["settings"]}
    if out:
        write_settings(out, best_settings)
    return Tuned(best_settings, study.best_value, len(ended(study)))
