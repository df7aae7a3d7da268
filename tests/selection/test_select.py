"""Event selection, against closed forms, scikit-learn and the specs that it writes."""

import json
import math
import runpy

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, optimize
from scipy.stats import norm
from sklearn import metrics

import specmodel as sm


def compute_poisson_z(s, b):
    return math.sqrt(2 * ((s + b) * math.log1p(s / b) - s))


def compile_gaussian_model(shift, signal=20, background=100, **overrides):
    """Unit Gaussians, with the signal's moved by `shift` in each observable."""

    def create_density(scale):
        parts = [
            {"type": "normal", "observable": name, "mean": scale * mean, "sigma": 1}
            for name, mean in shift.items()
        ]
        return parts[0] if len(parts) == 1 else {"type": "product", "densities": parts}

    samples = {
        "signal": {"yields": "s", "density": create_density(1)},
        "background": {"yields": background, "density": create_density(0)},
    }
    channel = {"observables": {name: {"min": -9, "max": 11} for name in shift}, "samples": samples}
    spec = {"specmodel": 1, "poi": ["s"], "parameters": {"s": {"value": signal, "min": 0}}}
    return sm.compile(sm.load(spec | {"channels": {"c": channel | overrides}}))


def simulate_events(shift, count=20_000):
    label, rng = np.repeat([1, 0], count), np.random.default_rng(3)
    return {name: rng.normal(label * mean) for name, mean in shift.items()} | {"label": label}


def test_one_count_gives_poisson_significance(cli, examples):
    best = cli("select", examples / "h4l.json", "--json").json["best"]
    assert (best["z"], best["s_over_sqrt_b"]) == pytest.approx((4.5986, 5.6426), abs=1e-4)


@pytest.mark.parametrize("shift, error", [({"x": 2.0}, 1e-3), ({"x": 1.2, "y": -1.6}, 4e-3)])
def test_power_of_two_gaussians(shift, error):
    result = sm.select(compile_gaussian_model(shift), size=0.01)
    size, power = np.array([result.curve.size, result.curve.power]).clip(0, 1)
    assert power == pytest.approx(norm.cdf(2 - norm.isf(size)), abs=error)
    assert result.at_size.power == pytest.approx(norm.cdf(2 - norm.isf(0.01)), abs=error)
    assert result.auc == pytest.approx(norm.cdf(2 / math.sqrt(2)), abs=error)
    best = optimize.minimize_scalar(
        lambda x: -compute_poisson_z(20 * norm.sf(x - 2), 100 * norm.sf(x)), bounds=(0, 5)
    )
    z_squared_integral = integrate.quad(
        lambda x: compute_poisson_z(20 * norm.pdf(x - 2), 100 * norm.pdf(x)) ** 2, -2, 11
    )
    assert (result.best.z, result.z_whole) == pytest.approx(
        (-best.fun, z_squared_integral[0] ** 0.5), rel=error
    )
    if len(shift) == 1:
        assert np.ravel(result.kept) == pytest.approx([best.x, 11], abs=2e-3)
        assert result.function([1.0, 2.0]) == pytest.approx([0.5, 1 / (1 + math.exp(-2))])


@pytest.mark.parametrize("density", ["kernel", "histogram"])
def test_estimated_densities_come_close_to_optimum(density):
    shift = {"x": 1.2, "y": -1.6}
    table = simulate_events(shift)
    table["y"] = np.exp(3 * table["y"])  # a long tail changes nothing
    result = sm.select_events(table, label="label", observable=list(shift), density=density)
    assert result.auc == pytest.approx(norm.cdf(2 / math.sqrt(2)), abs=0.006)
    assert result.function([[0.6, math.exp(-2.4)]]) == pytest.approx(0.5, abs=0.08)


def test_estimated_densities_find_no_power_in_noise():
    table = simulate_events(dict.fromkeys("xyz", 0), count=2000)
    result = sm.select_events(table, label="label", observable=list("xyz"), width=0.1)
    assert result.auc == pytest.approx(0.5, abs=0.035)


def test_best_cut_respects_min_events():
    signal, background = (
        {"x": simulate_events({"x": 3}, 500)["x"][part]} for part in np.split(np.arange(1000), 2)
    )
    options = {"score": "x", "signal_yield": 5, "background_yield": 1000}
    result = sm.select_events(signal, background, **options)
    assert (background["x"] >= result.best.cut).sum() == 20
    assert "Tighter cuts may be better" in result.warnings[0]
    assert sm.select_events(signal, background, min_events=1, **options).best.z > 2 * result.best.z
    assert min(result.binned.background) >= 20 * 2 - 1e-9


@given(
    st.lists(st.tuples(st.integers(0, 12), st.floats(0.1, 5)), min_size=1, max_size=40),
    st.lists(st.tuples(st.integers(-4, 8), st.floats(0.1, 5)), min_size=1, max_size=40),
    st.sampled_from([0, 0.3]),
)
def test_weighted_roc_matches_sklearn_and_fit_exceeds_cut(signal, background, spread):
    tables = [dict(zip("xw", np.transpose(events), strict=True)) for events in (signal, background)]
    options = {"score": "x", "weight": "w", "min_events": 2, "background_uncertainty": spread}
    result = sm.select_events(*tables, **options)
    score, weight = np.transpose(signal + background)
    label = np.arange(len(score)) < len(signal)
    reference = metrics.roc_curve(label, score, sample_weight=weight, drop_intermediate=False)
    assert np.array(result.roc) == pytest.approx(np.array(reference))
    assert result.z_whole >= result.best.z - 1e-9


def test_open_data_roc_matches_sklearn(published, cli):
    for path in sorted(published.glob("open-data/vbf-ggf-*.csv")):
        table = np.genfromtxt(path, delimiter=",", names=True)
        reference = metrics.roc_curve(table["target"], table["massjj"], drop_intermediate=False)
        result = sm.select_events(table, label="target", score="massjj")
        assert np.array(result.roc) == pytest.approx(np.array(reference), abs=1e-12)
        cli_result = cli("select", path, "--label", "target", "--score", "massjj", "--json").json
        assert cli_result["auc"] == pytest.approx(
            metrics.roc_auc_score(table["target"], table["massjj"])
        )
    assert path.name == "vbf-ggf-valid.csv"


@pytest.mark.parametrize("kind", ["counting", "binned"])
@pytest.mark.parametrize("uncertainty", [0, 0.2])
def test_generated_spec_reproduces_significance(kind, uncertainty, cli, tmp_path):
    events, spec = tmp_path / "events.npz", tmp_path / "spec.json"
    np.savez(events, **simulate_events({"x": 1.5}, 3000))
    options = ["--label", "label", "--score", "x", "--signal-yield", 30, "--background-yield", 400]
    options += ["--background-uncertainty", uncertainty, "--to", kind, "-o", spec]
    result = cli("select", events, *options, "--json").json
    z = cli("run", spec, "--json").json["results"]["discovery"]["asymptotic"]["z"]
    assert z == pytest.approx(result["best"]["z"] if kind == "counting" else result["z_whole"])


def test_written_spec_counts_observed_events(examples):
    values = np.linspace(-3, 5, 81)
    result = sm.select(
        compile_gaussian_model({"x": 2.0}, observed={"events": {"x": values.tolist()}})
    )
    assert result.spec()["channels"]["selected"]["observed"] == (values >= result.kept[0][0]).sum()
    assert sum(result.spec("binned")["channels"]["selected"]["observed"]) == len(values)
    search = json.loads((examples / "regions.json").read_text())["channels"]["search"]
    result = sm.select(sm.compile(sm.load(examples / "regions.json")), channel="search")
    passing = sum(search["observed"][i] for i in result.kept)
    assert result.spec()["channels"]["selected"]["observed"] == passing


@pytest.mark.parametrize(
    "arguments, status, message",
    [
        ("regions.json", 2, "--channel"),
        ("regions.json --channel control", 1, "--signal"),
        ("regions.json --channel search --signal resonanse", 1, "'resonance'?"),
        ("regions.json --channel search --at mu=0", 1, "--at"),
        ("events.csv", 2, "'score'"),
        ("events.csv --score x", 2, "'label'"),
        ("events.csv --score y --label kind", 1, "no column 'y'"),
        ("events.csv --score x --label kind", 1, "holds 2, 3"),
        ("events.csv --score x --label kind -o events.csv", 2, "is an input"),
    ],
)
def test_invalid_arguments_are_rejected(
    arguments, status, message, cli, examples, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "events.csv").write_text("x,kind\n1,2\n2,3\n")
    file, *other_arguments = arguments.split()
    result = cli("select", examples / file if file.endswith("json") else file, *other_arguments)
    assert (result.status, message in result.err) == (status, True), result.err


def test_classifier_comes_close_to_optimum(examples, capsys):
    result = runpy.run_path(str(examples / "classifier.py"))["selections"]
    optimum = norm.cdf(1.5 - norm.isf(0.05))
    assert result["likelihood ratio"].at_size.power == pytest.approx(optimum, abs=0.004)
    assert result["classifier"].at_size.power == pytest.approx(optimum, abs=0.02)
    assert result["a cut on x alone"].best.z < result["classifier"].best.z
