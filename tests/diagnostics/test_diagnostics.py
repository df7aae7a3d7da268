"""Yields, impacts and the goodness of fit, against closed forms, dense algebra and cabinetry."""

import json
import math
from dataclasses import astuple, replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import specmodel as sm
from tests.helpers.paths import DATA_DIRECTORY

CABINETRY = json.loads((DATA_DIRECTORY / "cabinetry/reference.json").read_text())
UNIT = {"constraint": "unit_normal"}


def compile_model(channels, parameters, **overrides):
    spec = {"specmodel": 1, "poi": ["mu"], "parameters": parameters, "channels": channels}
    return sm.compile(sm.load(spec | overrides))


def create_channel(observed, **samples):
    sample_specs = {k: v if isinstance(v, dict) else {"yields": v} for k, v in samples.items()}
    return {"observed": observed, "samples": sample_specs}


def compile_linear_model(**groups):
    """n = mu + 3 a + 4 b + 12 c + 100, so the error components have closed forms."""
    parameters = {
        name: UNIT | ({"group": groups[name]} if name in groups else {}) for name in "abc"
    }
    count = create_channel(144, signal="mu", background="100 + 3 * a + 4 * b + 12 * c")
    return compile_model({"count": count}, parameters | {"mu": {"value": 40}})


@pytest.fixture(scope="module")
def regions():
    """A signal region and a control region, with two parameters of its own in every bin."""

    def create_background(yields):
        errors = [0.1 * value for value in yields]
        modifiers = {
            "norm": {"type": "normfactor"},
            f"stat{yields[0]}": {"type": "staterror", "errors": errors},
            f"shape{yields[0]}": {"type": "shapesys", "errors": errors[::-1]},
            "a": {"type": "normsys", "hi": 1.1, "lo": 0.9},
        }
        return {"yields": yields, "modifiers": modifiers}

    channels = {
        "SR": create_channel(
            [31, 27, 19], signal=["2*mu", "5*mu", "8*mu"], bkg=create_background([30, 20, 10])
        ),
        "CR": create_channel([215, 95], bkg=create_background([200, 100])),
    }
    return compile_model(channels, {"mu": {"value": 1}, "norm": {"value": 1}, "a": UNIT})


@pytest.fixture(scope="module", params=CABINETRY)
def cabinetry_case(request, published):
    return sm.compile(sm.load(published / request.param)), CABINETRY[request.param]


def test_yields_of_two_poisson_model(examples):
    result = sm.yields(sm.compile(sm.load(examples / "h4l.json"))).channels["four_leptons"]
    assert (result.observed, result.signal) == ((25,), ("higgs",))
    numbers = [
        astuple(entry)[:2]
        for stage in (result.prefit, result.postfit)
        for entry in (stage.samples["higgs"], stage.samples["zz"], stage.total)
    ]
    before, after = [(17.3, 0), (9.4, 0.5), (26.7, 0.5)], [(15.6, 25.25**0.5), (9.4, 0.5), (25, 5)]
    assert np.array(numbers) == pytest.approx(np.array(before + after), abs=1e-4)


@pytest.mark.parametrize("propagation, step", [("shift", 1.0), ("slope", 1e-4)])
def test_errors_equal_dense_propagation(regions, propagation, step):
    fit, result = (
        sm.fit(regions),
        sm.yields(regions, propagation=propagation).channels["SR"].postfit,
    )
    covariance = fit.covariance(regions.names)
    errors = np.sqrt(covariance.diagonal())

    def compute_yields(point):
        samples = regions.expected(point)["SR"]
        total = samples["signal"] + samples["bkg"]
        return np.array([*total, total.sum(), *samples["bkg"], samples["bkg"].sum()])

    offsets = np.diag(step * errors)
    derivatives = np.array(
        [compute_yields(fit.point + d) - compute_yields(fit.point - d) for d in offsets]
    ).T
    derivatives /= 2 * step * errors
    actual = [e for y in (result.total, result.samples["bkg"]) for e in (*y.bin_errors, y.error)]
    assert actual == pytest.approx(
        np.sqrt((derivatives @ covariance @ derivatives.T).diagonal()), rel=1e-5
    )


def test_yield_error_of_anticorrelated_parameters_is_poisson():
    """One-sigma shifts of two parameters that cancel would give several times that."""
    modifiers = {"mu": {"type": "normfactor"}, "a": {"type": "normsys", "hi": 1.4, "lo": 0.5}}
    count = create_channel(1e6, all={"yields": 1e6, "modifiers": modifiers})
    result = sm.yields(compile_model({"c": count}, {"mu": {"value": 1}, "a": UNIT}))
    assert result.propagation == "slope"
    assert result.channels["c"].postfit.total.error == pytest.approx(1000, rel=1e-3)


def test_prefit_errors_follow_correlated_measurements():
    covariance = [[4.0, -1.5], [-1.5, 1.0]]
    measurement = {"type": "multivariate_normal", "observed": [10, 20], "mean": ["x", "y"]}
    likelihood = compile_model(
        {"c": create_channel(40, signal="mu", x="x", y="y")},
        {name: {"value": 5} for name in ("mu", "x", "y")},
        auxiliary={"both": measurement | {"covariance": covariance}},
    )
    total = sm.yields(likelihood).channels["c"].prefit.total
    assert (total.value, total.error) == pytest.approx((35, math.sqrt(2)))
    assert sm.impacts(likelihood).parameters["x"].prefit_up == pytest.approx(-2 + 0.75)


def test_yields_that_data_do_not_determine_have_no_error():
    count = create_channel(100, one="mu", two="other")
    result = sm.yields(compile_model({"c": count}, {"mu": {"value": 30}, "other": {"value": 50}}))
    postfit = result.to_dict()["channels"]["c"]["postfit"]
    assert postfit["samples"]["one"]["error"] is None
    assert postfit["total"]["error"] == pytest.approx(10, rel=1e-4)
    assert "flat along mu, other" in result.warnings[0]


def test_masked_channel_is_predicted_from_others():
    channels = {
        "CR": create_channel(400, b="200 * k"),
        "SR": create_channel(77, s="5 * mu", b="10 * k"),
    }
    result = sm.yields(
        compile_model(channels, {"mu": {"value": 1}, "k": {"value": 1}}), mask=["SR"]
    )
    region = result.channels["SR"]
    assert (region.observed, region.data) == ((77,), "masked")
    assert astuple(region.postfit.total)[:2] == pytest.approx((25, 1), rel=1e-4)
    assert "mu = 1" in result.warnings[0]


def test_impacts_and_groups_of_linear_model():
    result = sm.impacts(compile_linear_model(a="small", b="small"))
    assert list(result.parameters) == ["c", "b", "a"]
    assert astuple(result.parameters["c"]) == pytest.approx(
        (0, 1, 0, 1, -12, 12, -12, 12, True), abs=1e-3
    )
    parts = result.uncertainty
    errors = [component.error for component in (parts.total, parts.statistical, parts.systematic)]
    assert errors == pytest.approx([math.hypot(12, 13), 12, 13])
    assert {name: group.error for name, group in parts.groups.items()} == pytest.approx(
        {"ungrouped": 12, "small": 5}
    )
    for mean in (144 - parts.statistical.down, 144 + parts.statistical.up):
        assert 2 * (mean - 144 + 144 * math.log(144 / mean)) == pytest.approx(1, abs=1e-5)


def test_groups_by_pattern(cli, tmp_path):
    groups = sm.impacts(
        compile_linear_model(), group={"first": "[ab]", "last": ["c"]}
    ).uncertainty.groups
    assert [(name, round(g.error, 6)) for name, g in groups.items()] == [("last", 12), ("first", 5)]
    with pytest.raises(sm.AnalysisError, match="no parameter matches 'z"):
        sm.impacts(compile_linear_model(), group={"none": "z*"})


def test_impacts_equal_fits_with_parameter_fixed(regions):
    result = sm.impacts(regions, workers=2)
    assert result == sm.impacts(regions, workers=1)
    for name, impact in result.parameters.items():
        conditional = (
            sm.fit(regions, fix={name: impact.value - impact.error}).parameters["mu"].value
        )
        assert impact.postfit_down == pytest.approx(conditional - result.value, abs=1e-4)
    assert result.parameters["norm"].prefit_up is result.parameters["norm"].pull is None


def test_approximated_impacts_warn(regions):
    full, partial = sm.impacts(regions), sm.impacts(regions, per_bin=3)
    assert sum(not impact.refitted for impact in partial.parameters.values()) == 7
    assert "7 least correlated" in partial.warnings[0]
    for name, impact in partial.parameters.items():
        assert impact.postfit_up == pytest.approx(full.parameters[name].postfit_up, abs=0.01)


def test_impacts_need_measured_poi(regions):
    with pytest.raises(sm.AnalysisError, match="do not determine mu"):
        sm.impacts(regions, mask=["SR"])


@given(st.lists(st.tuples(st.integers(1, 200), st.floats(1, 200)), min_size=2, max_size=8))
def test_gof_of_free_normalization_is_g_test(bins):
    counts, shape = (list(column) for column in zip(*bins, strict=True))
    sample = {"yields": shape, "modifiers": {"mu": {"type": "normfactor"}}}
    result = sm.gof(
        compile_model({"c": create_channel(counts, all=sample)}, {"mu": {"value": 1, "min": 0}}),
        method="asymptotic",
    )
    expected = np.array(shape) * sum(counts) / sum(shape)
    statistic, p_value = stats.power_divergence(counts, expected, lambda_=0)
    assert (result.statistic, result.dof) == (pytest.approx(statistic, abs=1e-6), len(bins) - 1)
    assert result.p_value == pytest.approx(p_value, rel=1e-4, abs=1e-4)


def test_gof_of_measurements_is_their_chi_squared():
    auxiliary = {
        "x": {"type": "normal", "observed": 1, "mean": "mu", "sigma": 0.5},
        "y": {"type": "normal", "observed": 4, "mean": "mu + 1", "sigma": 2},
    }
    likelihood = compile_model({}, {"mu": {"value": 0}}, auxiliary=auxiliary)
    result, toys = sm.gof(likelihood), sm.gof(likelihood, method="toys", toys=2000, seed=1)
    assert (result.statistic, result.dof) == (pytest.approx(4 / 4.25), 1)
    assert toys.p_value == pytest.approx(result.p_value, abs=4 * toys.p_value_error)


@pytest.mark.parametrize(
    "options, dof",
    [({}, 3), ({"fix": {"mu": 0}}, 4), ({"fix": {"a": 2}}, 3), ({"mask": ["SR"]}, 1)],
)
def test_gof_toys_follow_chi_squared(regions, options, dof):
    result = sm.gof(regions, method="asymptotic", **options)
    toys = sm.gof(regions, method="toys", toys=1500, seed=2, **options)
    assert result.dof == dof
    assert toys.distribution.values.mean() == pytest.approx(dof, abs=4 * math.sqrt(2 * dof / 1500))
    assert toys.p_value == pytest.approx(result.p_value, abs=4 * toys.p_value_error)


def test_toy_gof_detects_deficit_at_bound():
    likelihood = compile_model(
        {"c": create_channel(3, signal="mu", b=10)}, {"mu": {"value": 1, "min": 0}}
    )
    result = sm.gof(likelihood, method="toys", toys=4000)
    assert result.p_value == pytest.approx(stats.poisson.cdf(3, 10), abs=4 * result.p_value_error)
    with pytest.raises(sm.AnalysisError, match="--method toys"):
        sm.gof(likelihood, method="asymptotic")
    assert sm.gof(likelihood).p_value == pytest.approx(stats.poisson.cdf(3, 10), rel=1e-9)


def test_gof_without_degrees_of_freedom_fails(cli, examples):
    result = cli("gof", examples / "h4l.json")
    assert result.status == 1 and "--fix" in result.err
    tested = cli("gof", examples / "h4l.json", "--fix", "s=0", "--json").json
    assert tested["statistic"] == pytest.approx(4.128802**2, rel=1e-5)


@pytest.mark.parametrize("stage", ["prefit", "postfit"])
def test_yields_agree_with_cabinetry(cabinetry_case, stage):
    """cabinetry's post-fit errors are Minuit's estimates; that of mu_ST is 2.3% low."""
    tolerance = 1e-4 if stage == "prefit" else 0.025
    likelihood, reference = cabinetry_case
    result = sm.yields(
        likelihood, fix=reference["fix"] if stage == "postfit" else {}, search="local"
    )
    for name, expected in reference[stage].items():
        actual = getattr(result.channels[name], stage)
        errors = [getattr(actual.samples.get(name), "error", 0) for name in reference["samples"]]
        assert actual.total.bins == pytest.approx(expected["total"], rel=1e-4)
        assert actual.total.bin_errors == pytest.approx(expected["errors"], rel=tolerance)
        assert [*errors, actual.total.error] == pytest.approx(
            expected["sample_errors"], rel=tolerance
        )


def test_impacts_agree_with_cabinetry(cabinetry_case):
    likelihood, reference = cabinetry_case
    result = sm.impacts(likelihood, asimov=bool(reference["fix"]), search="local")
    for name, shifts in reference["impacts"].items():
        actual = [shift or 0.0 for shift in astuple(result.parameters[name])[4:8]]
        if name != "mu_ST":
            assert actual == pytest.approx(shifts, abs=0.01 * result.uncertainty.total.error)


def test_cabinetry_mu_st_difference_is_reproduced(published):
    """cabinetry's shift of mu_ST is 2.3% too small, and its upward fit finds a local minimum."""
    name = "1lbb/1lbb_700_250.json"
    likelihood, reference = (
        sm.compile(sm.load(published / name)),
        CABINETRY[name]["impacts"]["mu_ST"],
    )
    best, rng = sm.fit(likelihood).parameters, np.random.default_rng(0)
    widths = [estimate.width or 0 for estimate in likelihood.structure.parameters.values()]

    def find_poi_shifts(sign):
        conditional = likelihood.with_fixed(
            {"mu_ST": best["mu_ST"].value + sign * best["mu_ST"].error}
        )
        starts = rng.normal(conditional.start, widths, (30, len(widths))).clip(*conditional.bounds)
        fits = [
            sm.fit(replace(conditional, start=start), search="local", errors=False)
            for start in starts
        ]
        shifts = {
            round(f.nll, 3): f.parameters["mu_SIG"].value - best["mu_SIG"].value for f in fits
        }
        return [shifts[nll] for nll in sorted(shifts)]

    assert [find_poi_shifts(0.977)[1], find_poi_shifts(-0.977)[0]] == pytest.approx(
        reference[2:], abs=5e-4
    )


def test_gof_agrees_with_cabinetry(cabinetry_case):
    likelihood, reference = cabinetry_case
    assert sm.gof(likelihood, method="asymptotic").p_value == pytest.approx(
        reference["p_value"], abs=1e-4
    )


def test_diagnostics_can_be_published(cli, examples, tmp_path):
    added = [token for name in ("yields", "impacts", "gof") for token in ("--add", name)]
    path = tmp_path / "published.json"
    assert cli("publish", examples / "regions.json", *added, "-o", path).status == 0
    assert cli("verify", path, "--json").json["verified"]


@pytest.mark.parametrize(("count", "is_at_bound"), [(105, True), (144, False)])
def test_impacts_warn_when_refit_reaches_poi_bound(count, is_at_bound):
    counts = {"count": create_channel(count, signal="mu", background="100 + 12 * a")}
    result = sm.impacts(compile_model(counts, {"mu": {"value": 5, "min": 0}, "a": UNIT}))
    assert result.parameters["a"].prefit_up == pytest.approx(-5 if is_at_bound else -12, abs=1e-2)
    assert any("hides impacts" in warning for warning in result.warnings) == is_at_bound
