"""The default method of `interval`, and the pieces of Feldman-Cousins sets."""

import math

import numpy as np
import pytest
from scipy import special, stats

import specmodel as sm
from tests.helpers.random_models import compile_native_model


def compile_two_bins(counts, background, unit=1.0, start=1.0):
    """Equal bins, whose sum is a sufficient statistic: the exact interval is that of the sum."""
    parameters = {"s": {"value": start * unit, "min": 0}}
    return compile_native_model(
        parameters, {"all": [f"(s / {unit} + {background}) / 2"] * 2}, counts
    )


def compute_belt_length(count, background, cl):
    signals = np.linspace(0, count + 8 * math.sqrt(count + 1), 1500)
    counts, means = np.arange(2 * count + 2 * int(background) + 60), signals[:, None] + background
    best = np.maximum(counts, background)
    ratio = special.xlogy(counts, means) - means - special.xlogy(counts, best) + best
    has_higher_rank = ratio > ratio[:, [count]] + 1e-9
    return np.ptp(signals[(stats.poisson.pmf(counts, means) * has_higher_rank).sum(axis=1) < cl])


@pytest.mark.parametrize("seed", range(12))
def test_default_interval_is_at_most_ten_percent_short(seed):
    rng = np.random.default_rng(seed)
    background, cl = 10 ** rng.uniform(-2, 2), (0.6827, 0.9)[seed % 2]
    counts = rng.poisson((background + rng.uniform(0, 3) * math.sqrt(background + 1)) / 2, 2)
    result = sm.interval(compile_two_bins(counts.tolist(), background), cl=cl)
    assert result.upper - result.lower > 0.9 * compute_belt_length(counts.sum(), background, cl)


def test_high_counts_keep_profile_interval():
    likelihood = compile_two_bins([520, 560], 1000)
    result, profile = sm.interval(likelihood), sm.interval(likelihood, method="asymptotic")
    assert (result.method, profile.method, result.toys) == ("profile", "profile", None)
    assert result.spans == result.asymptotic.spans == profile.spans


def test_result_does_not_depend_on_workers_units_or_start():
    result = sm.interval(compile_two_bins([3, 4], 2), workers=1)
    scaled = sm.interval(compile_two_bins([3, 4], 2, unit=1e-6, start=300), workers=3)
    assert result.method == scaled.method == "feldman-cousins"
    assert np.array(scaled.spans) * 1e6 == pytest.approx(np.array(result.spans), rel=1e-4)


def test_mirror_solutions_of_single_count_are_separate_spans():
    likelihood = compile_native_model({"c": {"value": 1}}, {"x": "c**2 + 1e-9"}, 10)
    result = sm.interval(likelihood, cl=0.9)
    low, high = np.sqrt([5.50, 16.50])  # from Feldman and Cousins' table
    assert np.ravel(result.spans) == pytest.approx([-high, -low, low, high], abs=2e-3)


def test_likelihood_without_toys_keeps_profile_interval_and_warns():
    likelihood = sm.make_likelihood(
        lambda values, data: 0.5 * (data - values["mu"]) ** 2,
        {"mu": {"value": 0}},
        data=3.0,
        poi="mu",
    )
    result = sm.interval(likelihood)
    assert (result.method, result.upper) == ("profile", pytest.approx(4, abs=1e-5))
    assert "not calibrated" in result.warnings[-1]


def test_coverage_of_default_interval():
    likelihood, options = compile_two_bins([0, 0], 0.01), {"at": {"s": 0.8}, "toys": 400}
    # The profile interval for no events ends at 0.5, and so misses 45% of the time.
    assert sm.coverage(likelihood, **options).coverage < 0.6
    assert sm.coverage(likelihood, method="auto", **options).coverage > 0.68


def test_imprecise_interval_gets_more_toys_and_resumes_from_checkpoint(tmp_path):
    likelihood = compile_native_model(
        {"s": {"value": 1, "min": 0}}, {"all": ["s + 4", "0.3 * s + 5"]}, [1, 3]
    )
    first, resumed = (sm.interval(likelihood, checkpoint=tmp_path / "toys") for _ in range(2))
    assert first.toys > 5000 and first.upper_error < 0.035 * first.upper
    assert resumed.spans == first.spans


def test_frequency_interval_uses_one_calibrated_threshold():
    phases, signal = np.linspace(0.3, 1, 8), 0.3
    counts = np.random.default_rng(3).poisson(40 * (1 + signal * np.cos(20 * phases)))
    yields = [f"40 * (1 + {signal} * cos(w * {phase}))" for phase in phases]
    parameters = {"w": {"value": 10, "min": 5, "max": 60}}
    likelihood = compile_native_model(parameters, {"all": yields}, counts.tolist())
    result = sm.interval(likelihood, poi="w", cl=0.9)
    assert result.method == "feldman-cousins" and result.toys < 1000

    grid, rng = np.linspace(5, 60, 1101), np.random.default_rng(0)
    means = 40 * (1 + signal * np.cos(grid[:, None] * phases))

    def compute_statistics(data):
        nll = means.sum(axis=1) - data @ np.log(means).T
        return 2 * (nll - nll.min(axis=-1, keepdims=True))

    observed = compute_statistics(counts)
    accepted_count = sum(
        observed[i] <= np.quantile(compute_statistics(rng.poisson(means[i], (500, 8)))[:, i], 0.9)
        for i in np.flatnonzero(observed < 9)
    )
    length = sum(span.upper - span.lower for span in result.spans)
    assert 0.9 < length / (accepted_count * 0.05) < 1.5
