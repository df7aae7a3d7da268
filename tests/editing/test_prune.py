"""Pruning fixes a systematic at its nominal value, and removes only unreferenced parts."""

import pytest

import specmodel as sm
from tests.helpers.editing_models import assert_same_likelihood, normal_constraint

MU = {"mu": {"value": 1, "min": 0}}


def create_spec(parameters, modifiers, yields=(40, 20), **sections):
    samples = {
        "signal": {"yields": [10, 5], "modifiers": {"mu": {"type": "normfactor"}}},
        "background": {"yields": list(yields), "modifiers": modifiers},
    }
    channels = {"SR": {"observed": [50, 25], "samples": samples}} | sections.pop("channels", {})
    header = {"specmodel": 1, "poi": ["mu"], "parameters": MU | parameters}
    return sm.load(header | {"channels": channels} | sections)


def get_background(spec):
    return list(sm.compile(spec).expected()["SR"]["background"])


@pytest.mark.parametrize(
    ("parameter", "measurement", "expected"),
    [
        ({"value": 3}, None, 3),
        ({"value": 3, "constraint": normal_constraint(2, 0.1)}, None, 2),
        ({"value": 3, "fixed": True, "constraint": normal_constraint(2, 0.1)}, None, 3),
        ({"value": 3, "min": 2.5, "constraint": normal_constraint(2, 1)}, None, 2.5),
        ({"value": 1}, {"type": "poisson", "observed": 30, "mean": "20 * k"}, 1.5),
        ({"value": 1, "min": 0}, {"type": "poisson", "observed": 0, "mean": "20 * k"}, 0),
        ({"value": 1e-9, "min": 0}, {"type": "poisson", "observed": 30, "mean": "k"}, 30),
        ({"value": 1e9, "min": 0}, {"type": "poisson", "observed": 30, "mean": "k"}, 30),
        ({"value": 1}, {"type": "normal", "observed": 3e18, "mean": "k", "sigma": 1e16}, 3e18),
        ({"value": 1e-9}, {"type": "normal", "observed": 2, "mean": "sqrt(k)", "sigma": 1}, 4),
        ({"value": 99}, {"type": "normal", "observed": 0.1, "mean": "sqrt(k)", "sigma": 1}, 0.01),
        ({"value": 0}, {"type": "normal", "observed": 3, "mean": "k", "sigma": 1}, 3),
        ({"value": 1}, {"type": "normal", "observed": 4, "mean": "k * k", "sigma": "k"}, 2),
        ({"value": 1}, {"type": "scaled_poisson", "observed": 7, "error": 2, "mean": "k"}, 7),
        ({"value": 99}, {"type": "lognormal", "observed": 2, "median": "k", "sigma": 0.1}, 2),
        ({"value": 3}, {"type": "poisson", "observed": 30, "mean": "20 * k * mu"}, 3),
    ],
)
def test_nominal_value_of_factor(parameter, measurement, expected):
    auxiliary = {"measurement": measurement} if measurement else {}
    spec = create_spec({"k": parameter}, {"k": {"type": "normfactor"}}, auxiliary=auxiliary)
    pruned = sm.prune(spec, systematics="k")
    assert get_background(pruned) == pytest.approx([40 * expected, 20 * expected], rel=1e-11)


def test_type_is_pruned_while_its_parameter_varies_other_modifiers():
    modifiers = {
        "x": {"type": "normsys", "hi": 1.21, "lo": 0.9, "interpolation": "code1"},
        "shape": {"type": "histosys", "parameter": "x", "hi": [44, 20], "lo": [36, 20]},
    }
    spec = create_spec({"x": {"constraint": normal_constraint(0.5, 1)}}, modifiers)
    yields = sm.compile(sm.prune(spec, types="normsys")).expected({"x": -2})["SR"]["background"]
    assert list(yields) == pytest.approx([1.1 * 32, 1.1 * 20])


def test_single_bins_and_adjusted_bins():
    stat = {"stat": {"type": "staterror", "errors": [4, 2]}}
    spec = create_spec({"stat[0]": {"value": 1.2, "fixed": True}}, stat)
    assert get_background(sm.prune(spec, systematics="stat")) == pytest.approx([48, 20])
    pruned = sm.compile(sm.prune(spec, systematics="stat[1]"))
    assert pruned.fixed[pruned.index("stat[1]")]


def test_formula_keeps_bin_parameter_of_pruned_channel():
    stat = {"stat": {"type": "staterror", "errors": [4]}}
    control = {"CR": {"observed": [30], "samples": {"b": {"yields": [32], "modifiers": stat}}}}
    spec = create_spec({}, {"link": {"type": "formula", "formula": "stat[0]"}}, channels=control)
    pruned = sm.compile(sm.prune(spec, channels="CR"))
    masked = sm.compile(spec).with_masked(["CR"])
    assert_same_likelihood(pruned, masked, {"stat[0]": "stat[0] (removed)"})


def test_measurement_of_remaining_parameter_stays():
    pair = {"type": "multivariate_normal", "observed": [2, 3], "mean": ["k", "other"]}
    pair["covariance"] = [[1, 0.5], [0.5, 1]]
    parameters = {"k": {"value": 1}, "other": {"value": 1}}
    spec = create_spec(parameters, {"k": {"type": "normfactor"}}, auxiliary={"pair": pair})
    expected = sm.compile(spec).with_fixed({"k": 2})
    assert_same_likelihood(sm.compile(sm.prune(spec, systematics="k")), expected)


def test_measured_poi_remains_after_its_channel_is_pruned():
    control = {"CR": {"observed": [30], "samples": {"b": {"yields": [32]}}}}
    auxiliary = {"earlier": {"type": "normal", "observed": 1.5, "mean": "mu", "sigma": 0.2}}
    pruned = sm.prune(create_spec({}, {}, channels=control, auxiliary=auxiliary), channels="SR")
    assert sm.fit(sm.compile(pruned)).parameters["mu"].value == pytest.approx(1.5)


def test_changed_hypothesis_is_reported():
    hypotheses = {"shifted": {"fix": {"k": 2}}}
    spec = create_spec({"k": {"value": 1}}, {"k": {"type": "normfactor"}}, hypotheses=hypotheses)
    assert "hypotheses fix: 'shifted'" in sm.prune(spec, systematics="k").source.warnings[0]


def test_overlapping_groups_of_datacard(tmp_path):
    card = tmp_path / "card.txt"
    card.write_text(
        "bin SR\nobservation 9\nbin SR SR\nprocess s b\nprocess 0 1\nrate 1 5\n"
        "x lnN - 1.1\ny lnN - 1.2\nz lnN 1.1 -\nfirst group = x\nsecond group = x y\n"
    )
    assert list(sm.prune(card, systematics="second").parameters) == ["r", "z"]
