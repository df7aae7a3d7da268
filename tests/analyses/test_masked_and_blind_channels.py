"""Placeholder data constrain no prediction, and errors in masked data block no analysis."""

import json
import math

import pytest

import specmodel as sm
from tests.helpers.dataset_models import compile_spec, make_random_spec
from tests.helpers.paths import DATA_DIRECTORY

REGRESSIONS = DATA_DIRECTORY / "regressions"
#: 30% from the extrapolation and 1 / sqrt(1000) from the control region, on 100 events.
PREDICTION_ERROR = 100 * math.hypot(0.3, 1000**-0.5)


def read_spec(name):
    return json.loads((REGRESSIONS / f"{name}.json").read_text())


@pytest.mark.parametrize(
    ("options", "expected"),
    [({}, 110), ({"fix": {"mu": 0}}, 100), ({"at": {"mu": 3}}, 130), ({"asimov": True}, 110)],
)
def test_blind_yield_has_uncertainty_of_other_channels(options, expected):
    channel = sm.yields(compile_spec(read_spec("blind-prediction")), **options).channels["SR"]
    assert (channel.data, channel.observed) == ("blind", None)
    assert channel.postfit.total.value == pytest.approx(expected)
    assert channel.postfit.total.error == pytest.approx(PREDICTION_ERROR, rel=1e-4)


@pytest.mark.parametrize("unbinned", [False, True])
def test_blind_prediction_equals_masked_prediction(unbinned):
    spec = make_random_spec(5, unbinned=unbinned)
    masked = sm.yields(compile_spec(spec), mask=["first"], fix={"mu": 1}, bins=3)
    spec["channels"]["first"]["blind"] = True
    for name, channel in sm.yields(compile_spec(spec), bins=3).channels.items():
        assert channel.postfit == masked.channels[name].postfit


def test_blind_posterior_predictive_has_uncertainty_of_other_channels():
    result = sm.posterior(compile_spec(read_spec("blind-prediction")), draws=1000, workers=1)
    prediction = result.predictive["SR"]
    half_width = (prediction.upper[0] - prediction.lower[0]) / 2
    assert half_width == pytest.approx(PREDICTION_ERROR, rel=0.1)  # 2,000 draws give 3%
    assert prediction.samples["s"] == pytest.approx([10])


def test_blind_posterior_predictive_without_nuisance_parameters_is_poisson():
    spec = read_spec("blind-prediction")
    spec["parameters"]["k"]["fixed"] = spec["parameters"]["extrap"]["fixed"] = True
    prediction = sm.posterior(compile_spec(spec), draws=500, workers=1).predictive["SR"]
    assert (*prediction.lower, *prediction.upper) == pytest.approx((110, 110))
    assert prediction.count_upper[0] - prediction.count_lower[0] == pytest.approx(21, abs=2)


def test_masked_blind_channel_gets_no_stand_in_data():
    likelihood = compile_spec(read_spec("blind-prediction")).with_fixed({"mu": 0})
    assert sm.fit(likelihood.with_masked("SR")).parameters["extrap"].error == pytest.approx(1)


@pytest.mark.parametrize("unbinned", [False, True])
def test_blind_channel_stays_blind_until_it_is_given_data(unbinned):
    spec = make_random_spec(6, unbinned=unbinned)
    other_data = make_random_spec(6, unbinned=unbinned)
    spec["channels"]["first"]["blind"] = True
    del other_data["channels"]["first"]["observed"]
    other_data["channels"]["first"]["blind"] = True
    blind = compile_spec(spec)
    assert blind.with_data(blind.observed()).blind_channels == ["first"]
    assert blind.with_data(blind.sample(seed=1)).blind_channels == []
    fixed = [model.with_fixed({"k": 1}) for model in (blind, compile_spec(other_data))]
    assert fixed[0].digest() == fixed[1].digest()


def test_impossible_count_blocks_only_analyses_that_use_it(cli, tmp_path):
    spec = read_spec("masked-impossible-count")
    likelihood = compile_spec(spec)
    for analysis in (sm.fit, sm.limit, sm.yields, sm.posterior):
        with pytest.raises(sm.SpecError, match=r"/channels/VR/observed/1.*impossible-count"):
            analysis(likelihood)
    assert [problem.code for problem in sm.validate(spec).problems] == ["impossible-count"]
    assert sm.yields(likelihood, mask=["VR"]).channels["VR"].observed == (3, 1)
    assert sm.fit(likelihood.with_data({"SR": 60, "VR": [3, 0]})).converged
    (path := tmp_path / "model.json").write_text(json.dumps(spec))
    for command in (["fit"], ["validate"], ["report", "-o", tmp_path / "report.html"]):
        outcome = cli(command[0], path, *command[1:])
        assert outcome.status == 1 and "impossible-count" in outcome.out + outcome.err
    declared = sm.run(spec | {"analyses": {"masked": {"type": "limit", "mask": ["VR"]}}})
    del spec["channels"]["VR"]
    expected = pytest.approx(sm.limit(compile_spec(spec), method="asymptotic").limit)
    assert declared.results["masked"].limit == expected
    assert sm.limit(likelihood.with_masked(["VR"]), method="asymptotic").limit == expected


def test_many_impossible_counts_hide_no_other_error():
    spec = read_spec("masked-impossible-count")
    spec["channels"]["VR"] = {"observed": [1] * 500, "samples": {"b": {"yields": [0] * 500}}}
    spec["auxiliary"] = {"width": {"type": "normal", "observed": 1, "mean": "mu", "sigma": "-mu"}}
    with pytest.raises(sm.SpecError) as raised:
        sm.load(spec)
    assert "out-of-range" in {problem.code for problem in raised.value.problems}


def test_negative_mean_in_masked_channel_blocks_neither_asimov_data_nor_toys():
    spec = read_spec("masked-impossible-count")
    spec["channels"]["VR"] = {"observed": 3, "samples": {"b": {"yields": "3 + 2 * a - mu"}}}
    masked = compile_spec(spec).with_masked(["VR"])
    del spec["channels"]["VR"]
    expected = sm.limit(compile_spec(spec), method="asymptotic").limit_expected
    assert sm.limit(masked, method="asymptotic").limit_expected == pytest.approx(expected)
    assert list(sm.sample(masked, at={"mu": 9}, toys=2).channels) == ["SR"]
    assert list(masked.sample({"mu": 9}, seed=1).channels) == ["SR"]


def test_event_with_zero_density_blocks_nothing_when_masked():
    spec = make_random_spec(7, unbinned=True)
    density = {"type": "formula", "formula": "x"}
    spec["channels"]["first"]["samples"] = {"background": {"yields": "k", "density": density}}
    spec["channels"]["first"]["observed"] = {"events": {"x": [0.0, 5.0]}}
    likelihood = compile_spec(spec)
    with pytest.raises(sm.AnalysisError, match="event at x = 0"):
        sm.fit(likelihood)
    del spec["channels"]["first"]
    assert sm.fit(likelihood, mask=["first"]).nll == pytest.approx(sm.fit(compile_spec(spec)).nll)


@pytest.mark.parametrize("counts", [None, [-1, 2, 3], [1]])
def test_with_data_keeps_masks_and_ignores_errors_in_masked_channels(counts):
    masked = compile_spec(make_random_spec(0)).with_masked(["third"])
    assert masked.with_data(masked.observed() | {"third": counts}).nll() == masked.nll()


def test_free_parameter_of_masked_channel_changes_no_result():
    spec = read_spec("masked-impossible-count")
    background = {"yields": [5, 4], "modifiers": {"free": {"type": "shapefactor"}}}
    spec["channels"]["VR"]["samples"]["b"] = background
    masked = compile_spec(spec).with_masked(["VR"])
    del spec["channels"]["VR"]
    deleted = compile_spec(spec)
    expected = sm.fit(deleted).parameters  # mu is at its bound
    for name in ("mu", "a"):
        assert sm.fit(masked).parameters[name].error == pytest.approx(expected[name].error)
    excess = {"SR": 150}
    actual, expected = (
        sm.significance(model.with_data(excess), method="asymptotic") for model in (masked, deleted)
    )
    assert (actual.z, actual.local_z) == (pytest.approx(expected.z), None)
    actual, expected = (
        sm.posterior(model, draws=500, workers=1).parameters["mu"] for model in (masked, deleted)
    )
    assert actual.mean == pytest.approx(expected.mean, abs=5 * expected.mean_error)
