"""Inference on unbinned channels, alone and beside binned ones."""

import json
import math
import pickle
from functools import partial

import numpy as np
import pytest
from scipy import optimize, stats

import specmodel as sm
from specmodel.errors import SpecError
from tests.helpers.unbinned_models import (
    XY,
    compile_unbinned_model,
    create_exponential,
    create_normal,
    create_product,
    create_unbinned_spec,
    simulate_unbinned_model,
)

PEAK = {"signal": ("s", create_normal("m", 0.5)), "background": ("b", create_exponential("k"))}
PARAMETERS = {"s": (60, 0), "b": (900, 0), "k": 0.2, "m": (4, 2, 8)}
FLAT = {"type": "uniform"}


@pytest.fixture(scope="module")
def diphoton(published):
    spec = json.loads((published.parent / "specs" / "diphoton.json").read_text())
    spec["channels"]["two_photons"]["observed"]["file"] = str(published / "open-data/diphoton.csv")
    return spec


@pytest.fixture(scope="module")
def events():
    return {"x": simulate_unbinned_model(PEAK, PARAMETERS).observed()["c"]["x"].tolist()}


@pytest.mark.parametrize("search", ["local", "global"])
def test_diphoton_fit(diphoton, search):
    fit = sm.fit(sm.compile(sm.load(diphoton)), search=search)
    expected = {
        "s": (203.6, 64.8),
        "b": (30568, 186),
        "m_higgs": (124.775, 0.293),
        "width": (0.856, 0.278),
        "a1": (7.51, 0.88),
        "a2": (-1.600, 0.334),
    }
    for name, (value, error) in expected.items():
        assert fit.parameters[name].value == pytest.approx(value, abs=0.005 * error)
        assert fit.parameters[name].error == pytest.approx(error, rel=0.01)
    assert "20013 of 50785 events lie outside" in fit.warnings[0]


def test_diphoton_significance(diphoton):
    result = sm.significance(sm.compile(sm.load(diphoton)), method="asymptotic")
    assert result.q0 == pytest.approx(15.305, abs=1e-3)
    assert result.local_z == pytest.approx(3.912, abs=1e-3)
    assert 2 < result.z < result.local_z - 0.5


def test_global_search_escapes_local_peak(diphoton):
    wide = {"m_higgs": {"value": 135, "min": 112, "max": 158}}
    likelihood = sm.compile(sm.load(diphoton | {"parameters": diphoton["parameters"] | wide}))
    assert abs(sm.fit(likelihood, search="local").parameters["m_higgs"].value - 124.775) > 5
    assert sm.fit(likelihood).parameters["m_higgs"].value == pytest.approx(124.775, abs=1e-3)


def test_many_events_give_fit_of_independent_likelihood():
    likelihood = simulate_unbinned_model(PEAK, PARAMETERS, s=1000, b=20_000)
    x = likelihood.observed()["c"]["x"]

    def compute_nll(point):
        b, k, m, s = point
        signal = stats.truncnorm.pdf(x, -m / 0.5, (10 - m) / 0.5, m, 0.5)
        return s + b - np.log(s * signal + b * stats.truncexpon.pdf(x, 10 * k, 0, 1 / k)).sum()

    fit = sm.fit(likelihood)
    assert fit.nll == pytest.approx(compute_nll(fit.point), abs=1e-7)
    errors = np.array([estimate.error for estimate in fit.parameters.values()])
    derivatives = [
        (compute_nll(fit.point + h) - compute_nll(fit.point - h)) / 2e-2
        for h in np.diag(1e-2 * errors)
    ]
    assert derivatives == pytest.approx([0] * 4, abs=1e-4)


def test_fit_of_peak_narrower_than_event_summary():
    samples = PEAK | {"signal": ("s", create_normal("m", "w"))}
    parameters = PARAMETERS | {"m": (4.0005, 3.9, 4.1), "w": (1e-3, 1e-4, 1e-2)}
    fit = sm.fit(simulate_unbinned_model(samples, parameters, s=500, b=8000, m=4.0, w=8e-4))
    for name, truth in {"s": 500, "m": 4.0, "w": 8e-4}.items():
        assert abs(fit.parameters[name].value - truth) < 4 * fit.parameters[name].error


def test_finely_binned_fit_tends_to_unbinned_one(events):
    exact = sm.fit(compile_unbinned_model(PEAK, PARAMETERS, events=events)).parameters
    deviations = []
    for bins in (10, 400):
        edges = np.linspace(0, 10, bins + 1).tolist()
        binned = sm.fit(
            compile_unbinned_model(PEAK, PARAMETERS, events=events, edges=edges)
        ).parameters
        deviations.append(
            max(abs(binned[k].value - exact[k].value) / exact[k].error for k in exact)
        )
    assert deviations[1] < 0.05 < deviations[0]
    assert [binned[k].error for k in exact] == pytest.approx(
        [exact[k].error for k in exact], rel=0.01
    )


def test_fit_in_two_observables_has_unit_pulls():
    samples = {
        "signal": (
            "s",
            create_product(
                create_normal("m", "w", observable="x"),
                create_normal("0.1 * x", 0.5, observable="y"),
            ),
        ),
        "background": (
            "b",
            create_product(
                create_exponential("k", observable="x"), create_exponential(-0.2, observable="y")
            ),
        ),
    }
    parameters = {"s": 400, "b": 800, "k": 0.2, "m": 4, "w": 0.8}
    likelihood, pulls = simulate_unbinned_model(samples, parameters, XY), []
    for seed in range(200):
        fit = sm.fit(likelihood.with_data(likelihood.sample(seed=seed)), search="local")
        pulls.append([(p.value - parameters[k]) / p.error for k, p in fit.parameters.items()])
    assert np.mean(pulls, axis=0) == pytest.approx(0, abs=4 / math.sqrt(200))
    assert np.std(pulls, axis=0) == pytest.approx(1, abs=4 / math.sqrt(400))


def compile_with_control_region(channel):
    """A flat signal and background are a count, with a control region and a systematic."""
    for sample in channel["samples"].values():
        sample["modifiers"] = {"luminosity": {"type": "normsys", "hi": 1.1, "lo": 0.92}}
    control = {"observed": 47, "samples": {"b": {"yields": "5 * b"}}}
    parameters = {
        "s": {"value": 5, "min": 0},
        "b": {"value": 9, "min": 0},
        "luminosity": {"constraint": "unit_normal"},
    }
    spec = {
        "specmodel": 1,
        "poi": ["s"],
        "parameters": parameters,
        "channels": {"c": channel, "control": control},
    }
    return sm.compile(sm.load(spec))


@pytest.mark.parametrize("count", [0, 1, 21])
def test_flat_densities_give_results_of_count(count):
    events = {"x": np.linspace(0, 10, count).tolist()}
    unbinned = compile_with_control_region(
        create_unbinned_spec({"s": ("s", FLAT), "b": ("b", FLAT)}, {}, events=events)["channels"][
            "c"
        ]
    )
    binned = compile_with_control_region(
        {"observed": count, "samples": {"s": {"yields": "s"}, "b": {"yields": "b"}}}
    )
    for analysis, key in (
        (partial(sm.significance, method="asymptotic"), "z"),
        (partial(sm.interval, method="profile"), "upper"),
        (partial(sm.limit, method="asymptotic"), "limit"),
        (partial(sm.limit, method="asymptotic"), "limit_expected"),
    ):
        result, expected = (getattr(analysis(model), key) for model in (unbinned, binned))
        assert result == pytest.approx(expected, rel=1e-5, abs=1e-5)


def test_toys_and_posterior_of_flat_densities():
    samples = {"s": ("s", FLAT), "b": (5, FLAT)}
    likelihood = compile_unbinned_model(samples, {"s": (5, 0)}, events={"x": [1.0] * 7})
    toys = sm.significance(likelihood, method="toys", toys=800, workers=2)
    assert abs(toys.p_value - stats.poisson(5).sf(6)) < 4 * toys.p_value_error
    median = stats.gamma(8).isf(stats.gamma(8).sf(5) / 2) - 5
    assert sm.posterior(likelihood).parameters["s"].median == pytest.approx(median, rel=0.08)


def test_posterior_of_many_events():
    width = 0.5
    likelihood = simulate_unbinned_model(
        {"s": (6000, create_normal("m", width))}, {"m": (5, 4.9, 5.1)}
    )
    x = likelihood.events("c").columns["x"]
    result = sm.posterior(likelihood, draws=1000).parameters["m"]
    assert abs(result.mean - x.mean()) < 4 * result.mean_error
    assert abs(result.std - width / math.sqrt(len(x))) < 4 * result.std_error


def test_posterior_resolves_peak_missed_by_event_summary():
    samples = {"s": ("s", create_normal(5, 0.001)), "b": (5000, FLAT)}
    likelihood = simulate_unbinned_model(samples, {"s": (10, 0, 60)})
    grid = np.linspace(0, 60, 601)
    weights = np.exp([likelihood.nll() - likelihood.nll([s]) for s in grid])
    result = sm.posterior(likelihood, draws=1000).parameters["s"]
    assert abs(result.mean - np.average(grid, weights=weights)) < 4 * result.mean_error


def test_asimov_significance_is_integral_of_binned_formula():
    x = (np.arange(100_000) + 0.5) / 10_000
    s, b = 60 * stats.norm(4, 0.5).pdf(x), 900 * stats.truncexpon(2, 0, 5).pdf(x)
    expected = math.sqrt(2 * ((s + b) * np.log1p(s / b) - s).sum() / 10_000)
    result = sm.significance(
        compile_unbinned_model(PEAK, PARAMETERS),
        fix={"m": 4, "b": 900, "k": 0.2},
        method="asymptotic",
    )
    assert result.z == pytest.approx(expected, rel=1e-7)
    assert result.local_z is None
    assert "Blind" in result.warnings[0]


def test_blind_events_do_not_affect_results(events):
    blind = compile_unbinned_model(PEAK, PARAMETERS, events=events, blind=True)
    assert (
        sm.fit(blind).to_dict()["parameters"]
        == sm.fit(compile_unbinned_model(PEAK, PARAMETERS)).to_dict()["parameters"]
    )
    assert not len(blind.observed()["c"]["x"])


def test_masked_channel_adds_nothing(events):
    likelihood = compile_unbinned_model(PEAK, PARAMETERS, events=events).with_masked(["c"])
    assert likelihood.nll() == 0
    assert not likelihood.sample(seed=1).channels
    assert likelihood.expected()["c"]["signal"] == [60]


def test_likelihood_survives_pickling(events):
    likelihood = compile_unbinned_model(PEAK, PARAMETERS, events=events)
    copy = pickle.loads(pickle.dumps(likelihood))
    assert sm.fit(copy).nll == sm.fit(likelihood).nll
    assert np.array_equal(
        *(model.sample(seed=4).channels["c"]["x"] for model in (copy, likelihood))
    )


def test_negative_yield_is_allowed_until_total_is_negative():
    free = PARAMETERS | {"s": 0}
    likelihood = simulate_unbinned_model(PEAK, free, s=-60)
    estimate = sm.fit(likelihood, fix={"m": 4}).parameters["s"]
    assert estimate.value < 0
    assert abs(estimate.value + 60) < 4 * estimate.error
    assert likelihood.nll({"s": -20, "m": 1}) < math.inf
    assert compile_unbinned_model(PEAK, free, events={"x": [0.1, 9]}).nll({"s": -500}) == math.inf
    with pytest.raises(sm.SpecmodelError, match="the yield of sample 'signal', -500, makes"):
        likelihood.sample({"s": -500}, seed=1)


@pytest.mark.parametrize(
    "ranges",
    [
        {"s": 1, "b": 1, "m": 5, "w": 1},
        {"s": (10, 0), "b": (100, 0), "m": (4, 0, 10), "w": (1, 0, 5)},
    ],
)
def test_global_search_avoids_unbounded_likelihood(ranges):
    samples = PEAK | {"signal": ("s", create_normal("m", "w"))}
    fit = sm.fit(
        simulate_unbinned_model(samples, ranges | {"k": 0}, s=100, b=1000, m=3, w=0.4, k=0.2)
    )
    assert abs(fit.parameters["m"].value - 3) < 4 * fit.parameters["m"].error < 1


def test_few_events_under_peak_are_reported():
    result = sm.significance(
        simulate_unbinned_model(PEAK, PARAMETERS, s=6, b=8), fix={"m": 4}, method="asymptotic"
    )
    assert any("Low counts" in warning for warning in result.warnings)


# The look-elsewhere effect


def compile_peak_search(kind):
    """Build a peak search from events, a binned density or per-bin formulas, by `kind`."""
    parameters = {"s": (10, 0), "b": (600, 0), "m": (5, 2, 8)}
    samples = {"signal": ("s", create_normal("m", 0.4)), "background": ("b", FLAT)}
    events = {
        "x": simulate_unbinned_model(samples, parameters, s=25, m=3, seed=3)
        .observed()["c"]["x"]
        .tolist()
    }
    edges = np.linspace(0, 10, 41).tolist()
    spec = create_unbinned_spec(
        samples, parameters, events=events, **({} if kind == "events" else {"edges": edges})
    )
    if kind == "formulas":
        signal = [f"0.25 * s * exp(-0.5 * (({x + 0.125} - m) / 0.4)**2)" for x in edges[:-1]]
        samples = {"signal": {"yields": signal}, "background": {"yields": ["b / 40"] * 40}}
        counts = np.histogram(events["x"], edges)[0].tolist()
        spec["channels"]["c"] = {"observed": counts, "samples": samples}
    return sm.compile(sm.load(spec))


@pytest.mark.parametrize("kind", ["events", "bins", "formulas"])
def test_global_significance_agrees_with_toys(kind):
    likelihood = compile_peak_search(kind)
    result = sm.significance(likelihood, method="asymptotic")
    toys = sm.significance(likelihood, method="toys", toys=1000, workers=1)
    assert toys.local_z == pytest.approx(result.local_z, abs=1e-5)
    assert result.z < result.local_z - 0.5
    assert abs(result.z - toys.z) < 3.5 * math.hypot(result.z_error, toys.z_error)
    assert toys.failed_toys == 0


@pytest.mark.parametrize("kind", ["events", "bins", "formulas"])
def test_global_search_finds_largest_background_fluctuation(kind):
    model = compile_peak_search(kind)
    for seed in range(5):
        toy = model.with_data(model.sample({"s": 0}, seed=seed))
        conditional = [
            sm.fit(toy, fix={"m": m}, errors=False, search="local") for m in np.linspace(2, 8, 41)
        ]
        assert sm.fit(toy, errors=False).nll <= min(fit.nll for fit in conditional) + 1e-6


@pytest.mark.parametrize("size", [150, 300, 3000])
def test_global_p_value_follows_rate_of_up_crossings(size):
    """Rice's formula, for a Gaussian peak that slides over a known flat background."""
    samples = {"signal": ("s", create_normal("m", 0.2)), "background": (20_000, FLAT)}
    result = sm.significance(
        compile_unbinned_model(samples, {"s": (size, 0), "m": (5, 2, 8)}), method="asymptotic"
    )
    length, z = 6 / (0.2 * math.sqrt(2)), result.local_z
    log_p = np.logaddexp(stats.norm.logsf(z), math.log(length / (2 * math.pi)) - z * z / 2)
    expected = optimize.brentq(lambda x: stats.norm.logsf(x) - log_p, 0, 1e3)
    assert abs(result.z - expected) < 4 * result.z_error < 0.1


def test_signal_scale_parameter_adds_no_trials_factor():
    samples = {"signal": ("s * k", create_normal(5, 0.5)), "background": (900, FLAT)}
    result = sm.significance(
        compile_unbinned_model(samples, {"s": (30, 0), "k": (1, 0)}), method="asymptotic"
    )
    assert result.z == pytest.approx(result.local_z)


def test_scan_gives_local_p_value():
    likelihood = compile_peak_search("events")
    scan = sm.scan(likelihood, poi="m")
    assert (scan.values[0], scan.values[-1]) == (2, 8)
    for index in (3, 8, 30):
        conditional = sm.significance(
            likelihood, fix={"m": scan.values[index]}, method="asymptotic"
        )
        assert scan.local_p_value[index] == pytest.approx(conditional.p_value, rel=1e-4)
    assert sm.scan(likelihood, poi="b").local_p_value is None


def test_limit_warns_about_floating_mass():
    likelihood = compile_peak_search("events")
    assert any(
        "No meaning without signal: m." in warning
        for warning in sm.limit(likelihood, method="asymptotic").warnings
    )
    assert not sm.limit(likelihood, fix={"m": 5}, method="asymptotic").warnings


# Specs


@pytest.mark.parametrize(
    ("pointer", "value", "message"),
    [
        ("samples/signal/density/mean", "mm", "'mm' is not a declared parameter"),
        ("samples/signal/density/observable", "X", "'X' is not an observable. Did you mean 'x'"),
        ("samples/signal/density/type", "gaussian", "'gaussian'"),
        ("samples/signal/density", None, "needs a 'density'"),
        ("samples/signal/yields", "s * x", "'x' is not a declared parameter"),
        ("samples/signal/yields", [1, 2], "'yields' is one value"),
        ("samples/signal/modifiers", {"f": {"type": "shapefactor"}}, "it acts on bins"),
        ("observables", {}, "need the channel's 'observables'"),
        ("observables/x/max", -1, "must be below 'max'"),
        ("observables/k", {"min": 0, "max": 1}, "has this name too"),
        ("observed", [1.5, 2.5], "an unbinned channel takes events"),
        ("observed", {"events": {"y": [1]}}, "no list 'x'"),
        ("observed", {"events": {"x": [1, "2"]}}, "events/x/1"),
        ("observed", {}, "give either 'file', or 'events'"),
        ("edges", [0, 5, 9], "must run over the range"),
    ],
)
def test_invalid_specs_are_rejected(pointer, value, message):
    patch = [{"op": "add", "path": f"/channels/c/{pointer}", "value": value}]
    with pytest.raises(SpecError, match=message):
        sm.load(create_unbinned_spec(PEAK, PARAMETERS, events={"x": [1.0]}), patch=patch)


def test_published_example_embeds_events(cli, examples, tmp_path):
    source, published = examples / "diphoton.json", tmp_path / "published.json"
    assert cli("validate", source, "--strict").status == 0
    result = cli("publish", source, "-o", published)
    assert "diphoton.csv" in result.out + result.err
    assert cli("verify", published).status == 0
    assert sm.digest(sm.load(published)) == sm.digest(sm.load(source))
    peak = json.loads(published.read_text())["results"]["best_fit"]["parameters"]["m_higgs"]
    assert abs(peak["value"] - 125) < 3 * peak["error"]
