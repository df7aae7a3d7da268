"""Pseudo-data, and the ensemble of estimates."""

import numpy as np
import pytest
from scipy import stats

import specmodel as sm
from tests.helpers.random_models import compile_native_model

COVARIANCE = [[4.0, -1.2], [-1.2, 1.0]]


@pytest.fixture(scope="module")
def all_measurements_model():
    auxiliary = {
        "count": {"type": "poisson", "observed": 5, "mean": "2 * b + 1"},
        "direct": {"type": "normal", "observed": 1, "mean": "2 * b", "sigma": 0.3},
        "normal": {"type": "normal", "observed": 1, "mean": "b + s", "sigma": "0.1 * b"},
        "lognormal": {"type": "lognormal", "observed": 2, "median": "b", "sigma": 0.2},
        "binomial": {"type": "binomial", "observed": 4, "trials": 20, "probability": "b / 10"},
        "pair": {
            "type": "multivariate_normal",
            "observed": [0, 0],
            "mean": ["s", "b"],
            "covariance": COVARIANCE,
        },
    }
    parameters = {"s": {"value": 2, "min": 0}, "b": {"value": 3, "min": 0.1, "max": 9}}
    return compile_native_model(
        parameters, {"all": ["s + b", "40 * b"]}, [5, 120], auxiliary=auxiliary
    )


def test_each_kind_of_measurement_has_its_distribution(all_measurements_model):
    toys = sm.sample(all_measurements_model, toys=20_000, at={"b": 4})
    columns = {name: values[:, 0] for name, values in toys.auxiliary.items()}
    for name, distribution in {
        "direct": stats.norm(8, 0.3),
        "normal": stats.norm(6, 0.4),
        "lognormal": stats.lognorm(0.2, scale=4),
        "pair": stats.norm(2, 2),
    }.items():
        assert stats.kstest(columns[name], distribution.cdf).pvalue > 1e-3, name
    for values, distribution in [
        (toys.channels["region"][:, 0], stats.poisson(6)),
        (toys.channels["region"][:, 1], stats.poisson(160)),
        (columns["count"], stats.poisson(9)),
        (columns["binomial"], stats.binom(20, 0.4)),
    ]:
        outcomes = np.unique(values)
        assert (
            np.abs((values[:, None] <= outcomes).mean(0) - distribution.cdf(outcomes)).max() < 0.014
        )
    assert np.cov(toys.auxiliary["pair"].T) == pytest.approx(np.array(COVARIANCE), rel=0.06)


def test_toy_depends_only_on_seed_and_index(all_measurements_model):
    few, many, other = (
        sm.sample(all_measurements_model, toys=toys, seed=seed).auxiliary["normal"]
        for toys, seed in [(700, 1), (3000, 1), (700, 2)]
    )
    assert (few == many[:700]).all()
    assert not (few == other).any()


def test_with_data_accepts_sample(all_measurements_model):
    toy = all_measurements_model.with_data(all_measurements_model.sample({"s": 500}, seed=3))
    repeated = all_measurements_model.with_data(all_measurements_model.sample({"s": 500}, seed=3))
    assert toy.nll() == repeated.nll()
    assert sm.fit(toy).parameters["s"].value == pytest.approx(500, abs=2)
    assert toy.observed()["region"][0] == pytest.approx(503, abs=100)
    masked = all_measurements_model.with_masked(["region"])
    assert np.isnan(masked.with_data(masked.sample(seed=0)).observed()["region"]).all()


def test_command_prints_pseudo_data(cli, examples):
    result = cli("sample", examples / "h4l.json", "--toys", 2000, "--at", "s=0", "--json").json
    assert np.mean(result["channels"]["four_leptons"]) == pytest.approx(9.4, abs=0.3)
    assert np.mean(result["auxiliary"]["sideband"]) == pytest.approx(353.44, abs=2)
    assert "sideband" in cli("sample", examples / "h4l.json").out


def test_sampling_rejects_negative_mean():
    likelihood = compile_native_model({"s": {"value": 1}}, {"all": "s + 2"}, 3)
    with pytest.raises(sm.AnalysisError, match="expects -3"):
        sm.sample(likelihood, at={"s": -5})


def test_ensemble_of_two_counts(examples):
    """s = N - M/k is unbiased, with the variance s + b + b/k."""
    likelihood = sm.compile(sm.load(examples / "h4l.json"))
    result = sm.ensemble(likelihood, at={"s": 100}, toys=2000)
    s, variance = result.parameters["s"], 109.4 + 0.25
    assert abs(s.bias) < 4 * s.bias_error
    assert s.bias_error == pytest.approx((variance / 2000) ** 0.5, rel=0.1)
    assert s.variance == pytest.approx(variance, abs=4 * s.variance_error)
    assert s.variance_error == pytest.approx(variance * (2 / 2000) ** 0.5, rel=0.2)
    assert s.pull_width == pytest.approx(1, abs=4 * s.pull_width_error)
    assert s.variance == pytest.approx(result.estimates["s"].var(ddof=1))
    assert s.mean_square_error == pytest.approx(((result.estimates["s"] - 100) ** 2).mean())
    assert s.pull_mean == pytest.approx(result.pulls["s"].mean())
    assert list(result.parameters) == ["b", "s"]


def test_bound_biases_estimate():
    """max(x, 0) of a unit Gaussian has the mean 1/sqrt(2 pi) and the mean square 1/2."""
    measured = {"x": {"type": "normal", "observed": 0, "mean": "mu", "sigma": 1}}
    likelihood = compile_native_model({"mu": {"value": 0, "min": 0}}, auxiliary=measured)
    result = sm.ensemble(likelihood, toys=20_000, errors=False)
    mu = result.parameters["mu"]
    assert mu.bias == pytest.approx(0.39894, abs=4 * mu.bias_error)
    assert mu.mean_square_error == pytest.approx(0.5, abs=4 * mu.mean_square_error_error)
    assert (mu.at_bound, mu.pull_mean) == (pytest.approx(0.5, abs=0.02), None)
    assert "bound" in result.warnings[0]


def test_blind_model_has_ensemble():
    blind = compile_native_model({"s": {"value": 400, "min": 0}}, {"all": "s"})
    s = sm.ensemble(blind, toys=500, errors=False).parameters["s"]
    assert s.variance == pytest.approx(400, abs=4 * s.variance_error)


@pytest.fixture(scope="module")
def unbinned():
    """Signal and background have one shape, so that only the number of events matters."""
    flat = {"type": "formula", "formula": "1 + x"}
    channel = {
        "observables": {"x": {"min": 0, "max": 1}},
        "observed": {"events": {"x": np.linspace(0.1, 0.9, 7).tolist()}},
        "samples": {"s": {"yields": "s", "density": flat}, "b": {"yields": 5, "density": flat}},
    }
    hypotheses = {"background": {"fix": {"s": 0}}, "signal": {"fix": {"s": 5}}}
    return compile_native_model(
        {"s": {"value": 5, "min": 0}}, channels={"events": channel}, hypotheses=hypotheses
    )


def test_unbinned_pseudo_data(unbinned):
    result = sm.sample(unbinned, at={"s": 2000}, toys=2)
    events = result.to_dict()["channels"]["events"][1]["x"]
    assert stats.kstest(events, lambda x: (2 * x + x * x) / 3).pvalue > 1e-3
    assert result.tables()[0].rows[0][2] == len(events) == pytest.approx(2005, abs=200)


def test_toys_of_unbinned_model(unbinned):
    pair = {"null": "background", "alternative": "signal", "statistic": "count"}
    counted = sm.test(unbinned, **pair, toys=300)
    assert counted.p_value == pytest.approx(0.237817, abs=4 * counted.p_value_error)
    excluded = sm.cls(unbinned, mu=9, method="toys", toys=300)
    expected = stats.poisson.cdf(7, 14) / stats.poisson.cdf(7, 5)
    assert excluded.cls == pytest.approx(expected, abs=4 * excluded.cls_error)
    covered = sm.coverage(unbinned, upper="events - 5", toys=300)
    assert covered.coverage == pytest.approx(
        stats.poisson.sf(9, 10), abs=4 * covered.coverage_error
    )
