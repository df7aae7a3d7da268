"""The default method of `gof`, its tests of dependence, and measurements of masked channels."""

import numpy as np
import pytest
from scipy import special, stats

import specmodel as sm
from tests.helpers.random_models import compile_native_model


def compute_deviance(counts, means):
    return 2 * (means - counts + special.xlogy(counts, counts / means)).sum(axis=-1)


def compile_uniform_model(events):
    columns = dict(zip("xyz", events.tolist(), strict=False))
    channel = {
        "observables": {name: {"min": -1, "max": 1} for name in columns},
        "observed": {"events": columns},
        "samples": {
            "all": {
                "yields": "n",
                "density": {"type": "formula", "formula": "1 + 0 * (" + " + ".join(columns) + ")"},
            }
        },
    }
    parameters = {"n": {"value": 50, "min": 0}}
    return sm.compile(
        sm.load({"specmodel": 1, "parameters": parameters, "channels": {"c": channel}})
    )


@pytest.mark.parametrize("seed", range(10))
def test_default_z_is_overstated_by_at_most_a_fifth(seed):
    rng = np.random.default_rng(seed)
    means = 10 ** rng.uniform(-1, 3) * rng.uniform(0.5, 1.5, (2, 10, 100)[seed % 3])
    toys = rng.poisson(means, (10_000, len(means)))
    deviances = compute_deviance(toys, means)
    observed = deviances.argsort()[9500]
    likelihood = compile_native_model(
        {"n": {"value": 1, "fixed": True}},
        {"all": [f"{mean} * n" for mean in means]},
        toys[observed].tolist(),
        poi=[],
    )
    result, expected = sm.gof(likelihood), np.mean(deviances >= deviances[observed] - 1e-9)
    assert stats.norm.isf(result.p_value) < stats.norm.isf(expected) + 0.2
    assert result.asymptotic.p_value == pytest.approx(
        stats.chi2.sf(deviances[observed], len(means))
    )


def test_high_counts_keep_formula():
    yields = {"all": ["1000 * n"] * 4}
    result = sm.gof(compile_native_model({"n": {"value": 1}}, yields, [950, 1010, 1040, 990]))
    assert (result.method, result.toys) == ("asymptotic", None)


@pytest.mark.parametrize("observable_count, part", [(2, "c: x, y"), (3, "c: x, y, z")])
def test_dependence_with_uniform_projections_is_rejected(observable_count, part):
    rng = np.random.default_rng(3)
    events = rng.uniform(-1, 1, (observable_count, 1600))
    events = events[:, rng.uniform(0, 2, 1600) < 1 + events.prod(axis=0)]
    result = sm.gof(compile_uniform_model(events), toys=100)
    assert result.parts[part].statistic > 3.5 and result.p_value < 0.1
    assert min(result.parts, key=lambda name: result.parts[name].p_value) == part


def test_independent_observables_are_accepted():
    events = np.random.default_rng(4).uniform(-1, 1, (2, 500))
    assert sm.gof(compile_uniform_model(events), toys=100).parts["c: x, y"].p_value > 0.05


@pytest.mark.parametrize("method", ["asymptotic", "toys"])
def test_measurements_of_masked_channel_are_left_out(method):
    def measure(mean, observed):
        return {"type": "normal", "observed": observed, "mean": mean, "sigma": 2}

    reduced = {
        "specmodel": 1,
        "parameters": {"a": {"value": 50}},
        "channels": {"open": {"observed": [45, 60], "samples": {"all": {"yields": ["a", "a"]}}}},
        "auxiliary": {"a_measurement": measure("a", 50)},
    }
    full = reduced | {
        "parameters": reduced["parameters"] | {"b": {"value": 20}},
        "channels": reduced["channels"]
        | {"masked": {"observed": 70, "samples": {"all": {"yields": "a + b"}}}},
        "auxiliary": reduced["auxiliary"] | {"first": measure("b", 10), "second": measure("b", 30)},
    }
    result = sm.gof(sm.compile(sm.load(full)), mask=["masked"], method=method)
    expected = sm.gof(sm.compile(sm.load(reduced)), method="asymptotic")
    assert (result.statistic, result.dof) == (pytest.approx(expected.statistic), 2)
    assert result.p_value == pytest.approx(expected.p_value, abs=4 * (result.p_value_error or 1e-6))
