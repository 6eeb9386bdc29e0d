import csv
import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from markdown_it import MarkdownIt

import zoo
from support import SMALL, cli, small, toy
from zoo.study.curves import read_curve, smoothed
from zoo.study.intervals import confidence_interval, interquartile_mean
from zoo.study.tune import tune

HOSTILE = r"=1+1 a|b <i>$x_1$</i> 50% & \input{x}"
DISTRIBUTIONS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "heavy tails": lambda rng, shape: rng.standard_t(3, shape),
    "skewed": lambda rng, shape: rng.exponential(size=shape),
    "a fifth of runs fail": lambda rng, shape: rng.normal(size=shape) - 8 * (rng.random(shape) < 0.2),
}


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
def test_the_interval_covers_the_truth(distribution):
    rng = np.random.default_rng(0)
    draw = DISTRIBUTIONS[distribution]
    truth = interquartile_mean(draw(rng, 400_000))
    for seeds in (2, 3, 4, 5, 8, 20):
        low, high = confidence_interval(draw(rng, (10_000, seeds)))
        coverage = ((low <= truth) & (truth <= high)).mean()
        assert 0.92 <= coverage <= (0.97 if distribution == "normal" else 1), seeds


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    return small("ppo", steps=64).train(out=tmp_path_factory.mktemp("template")).run


@pytest.fixture
def run(template):
    """Makes a run with a chosen seed, score, curve and settings."""

    def make(folder, seed, score=0.0, curve=(0, 1), **settings):
        shutil.copytree(template, folder)
        for name, changes in {"config.json": {"seed": seed}, "results.json": {"mean_reward": score}}.items():
            path = Path(folder, "model", name)
            document = json.loads(path.read_text()) | changes
            document.get("settings", {}).update(settings)
            path.write_text(json.dumps(document))
        rows = [{"step": 10 * place, "seconds": place, "episode_return": y} for place, y in enumerate(curve, 1)]
        Path(folder, "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))

    return make


def test_a_seed_run_twice_counts_once_and_the_kind_of_model_is_named(run):
    for folder, seed, score in [("a/1", 1, 1.0), ("a/2", 2, 2.0), ("a/3", 3, 3.0), ("a/again", 3, 3.0)]:
        run(folder, seed, score, workers=seed)
    run("b", 1, evaluations=0)
    with pytest.warns(UserWarning, match="a/again"):
        best, final = zoo.compare(["a", "b"])
    assert (best["scores"], best["model"], final["model"]) == ([1, 2, 3], "best", "final")
    assert best["interval"] == pytest.approx((-0.484, 4.484), abs=1e-3)  # From a table of Student's t.


def test_a_label_stays_text_in_every_table(run):
    run("a", 1, -0.00012)
    comparison = zoo.compare({HOSTILE: "a"})
    cells = [token.children for token in MarkdownIt().enable("table").parse(comparison.table()) if token.children]
    assert [[part.content for part in cell] for cell in cells].count([HOSTILE]) == 1
    (row,) = csv.DictReader(io.StringIO(comparison.table("csv")))
    assert (row["recipe"], float(row["iqm"])) == (f"'{HOSTILE}", -0.00012)
    ran = cli("compare", "a", "--label", HOSTILE, "--format", "latex", "--out", "table.tex")
    assert ran.out == Path("table.tex").read_text()
    assert r"\$x\_1\$\textless{}/i\textgreater{} 50\% \& \textbackslash{}input\{x\} & best & 1 & $-$0.00012" in ran.out
    assert cli("compare", "a", "--out", "table.doc").refused(".tex")


def test_a_plots_numbers_are_the_band_that_it_names(run):
    for seed, curve in enumerate([(0, 9, 0, 3), (1, 9, 3, 3), (8, 0, 0, 3)]):
        run(f"a/{seed}", seed, curve=curve)

    def numbers(**how):
        rows = list(csv.DictReader(zoo.plot("a", "numbers.csv", **how).open()))
        return rows[0]["band"], [[float(row[key]) for key in ("low", "episode_return", "high")] for row in rows]

    assert numbers() == ("median and range", [[0, 1, 8], [0, 9, 9], [0, 0, 3], [3, 3, 3]])
    assert numbers(smooth=3)[1][2] == [1, 4, 5]
    meaning, deviations = numbers(band="std")
    assert "standard deviation" in meaning and deviations[2] == pytest.approx([1 - 3**0.5, 1, 1 + 3**0.5])


def test_a_curve_holds_only_the_rows_own_whole_and_finite_numbers(tmp_path):
    lines = [
        '{"step": 1, "value_loss": 9, "loss": -2.5e-07}',
        '{"step":2,"loss":3}',
        '{"step": 3, "parts": {"loss": 9}, "loss": 4}',
        '{"step": 4, "parts": {"loss": 9}}',
        json.dumps({"step": 5, "note": '"loss": 9,', "loss": 1e20}),
        *(json.dumps({"step": 6, "loss": other}) for other in (None, True, "9", [9], np.nan, np.inf, 1e300, 10**400)),
        '{"step": 7, "loss": 9, "cut{"step": 8, "loss": 9}',
        '{"step": 9, "loss": 9, "cut',
    ]
    (tmp_path / "metrics.jsonl").write_text("\n".join(lines))
    assert read_curve(tmp_path, "step", "loss").tolist() == [[1, -2.5e-7], [2, 3], [3, 4], [5, 1e20]]


def test_smoothing_leaves_a_straight_line_where_it_is():
    line = np.stack([np.arange(50.0)] * 2, 1)
    noisy = line + np.resize([[0, 1], [0, -1]], line.shape)
    assert np.allclose(smoothed(line, 0.3), line) and np.abs(smoothed(noisy, 0.3) - line)[7:-7].max() < 0.1


def test_a_figure_takes_labels_and_titles_as_they_are_typed(run):
    run("a/1", 1)
    run("a/2", 2)
    run("b", 1)
    picture = zoo.plot(["a", "b"], "figure.pdf", labels=["_mine", r"$\bad$"], title="T", ylabel="Y", band="interval")
    (axes,) = picture.figure.axes
    legend = [text.get_text() for text in axes.get_legend().get_texts()]
    assert legend == ["_mine\nIQM and 95% interval of 2 seeds", "$\\bad$\none seed"]
    assert (axes.get_title(), axes.get_ylabel()) == ("T", "Y") and b"/Type3" not in picture.read_bytes()
    assert picture._repr_png_().startswith(b"\x89PNG")
    with pytest.raises(zoo.UsageError, match="3 labels"):
        zoo.plot(["a", "b"], "figure.png", labels=["x", "y", "z"])


def test_a_search_follows_its_seed_even_when_it_is_resumed():
    fixed = {key: value for key, value in SMALL["ppo"].items() if key != "epochs"} | {"steps": 64, "eval_episodes": 1}

    def tried(name, seed, *totals):
        trials = []
        for total in totals:
            how = {"trials": total, "seeds": 1, "seed": seed, "storage": f"sqlite:///{name}.db"}
            tune("ppo", toy("Match"), fixed, report=lambda *trial: trials.append(trial), **how)
        return trials

    assert tried("a", 0, 3) == tried("b", 0, 2, 3) != tried("c", 1, 3)
