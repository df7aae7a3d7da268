"""Feldman-Cousins intervals, and the coverage of intervals and of users' rules."""

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from scipy import special, stats

import specmodel as sm
from tests.helpers.random_models import compile_file, compile_native_model

FELDMAN_COUSINS_OPTIONS = {"method": "feldman-cousins", "cl": 0.9}


def compile_counting_model(observed, background, signal="s", **bounds):
    parameters = {"s": {"value": 1, "min": 0, **bounds}}
    return compile_native_model(parameters, {"signal": signal, "background": background}, observed)


def compute_belt_interval(observed, background, cl, signals):
    """Return the Feldman-Cousins interval from a confidence belt on the grid `signals`."""
    counts, means = np.arange(120), signals[:, None] + background
    best = np.clip(counts, background, signals[-1] + background)
    ratio = special.xlogy(counts, means) - means - special.xlogy(counts, best) + best
    has_higher_rank = ratio > ratio[:, [observed]] + 1e-9
    accepted = signals[(stats.poisson.pmf(counts, means) * has_higher_rank).sum(axis=1) < cl]
    return accepted[0], accepted[-1]


@pytest.mark.parametrize(
    ("background", "observed", "expected_interval"),
    [
        (0, 0, (0, 2.44)),
        (0, 1, (0.11, 4.36)),
        (0, 10, (5.50, 16.50)),
        (3, 2, (0, 3.03)),
        (3, 6, (0.15, 8.47)),
        (5, 7, (0, 7.53)),
    ],
)
def test_feldman_cousins_matches_published_table(background, observed, expected_interval):
    result = sm.interval(compile_counting_model(observed, background), **FELDMAN_COUSINS_OPTIONS)
    assert (result.lower, result.upper) == pytest.approx(expected_interval, abs=0.01)
    assert result.toys == 0


@example(4, 9.0, 0.9, 30)
@example(4, 9.0, 0.99, 30)
@given(
    st.integers(0, 12),
    st.sampled_from([0.3, 2.0, 4.5, 9.0]),
    st.sampled_from([0.68, 0.9, 0.99]),
    st.sampled_from([6, 30]),
)
def test_feldman_cousins_matches_grid_construction(observed, background, cl, upper_bound):
    result = sm.interval(
        compile_counting_model(observed, background, max=upper_bound),
        **FELDMAN_COUSINS_OPTIONS | {"cl": cl},
    )
    # The last accepted range can be narrower than the grid step, so test a point inside it too.
    grid = np.union1d(np.linspace(0, upper_bound, 3001), max(result.upper - 1e-4, 0))
    expected = compute_belt_interval(observed, background, cl, grid)
    assert (result.lower, result.upper) == pytest.approx(expected, abs=0.011)


def test_mean_may_be_any_monotonic_function():
    squared = sm.interval(compile_counting_model(6, 3, "s**2"), **FELDMAN_COUSINS_OPTIONS)
    falling = sm.interval(
        compile_counting_model(6, 3, "100 - s", max=100), **FELDMAN_COUSINS_OPTIONS
    )
    assert (squared.lower**2, squared.upper**2) == pytest.approx((0.15, 8.47), abs=0.01)
    assert (100 - falling.upper, 100 - falling.lower) == pytest.approx((0.15, 8.47), abs=0.01)


@pytest.mark.parametrize(
    ("x", "expected_interval"), [(-1.0, (0, 0.81)), (0.5, (0, 2.14)), (2.0, (0.58, 3.64))]
)
def test_gaussian_at_boundary_with_nuisance_parameter(x, expected_interval):
    """The belt is that of a unit Gaussian, since the two errors add to 1 in quadrature."""
    auxiliary = {
        "on": {"type": "normal", "observed": x, "mean": "s + b", "sigma": 0.8},
        "off": {"type": "normal", "observed": 0, "mean": "b", "sigma": 0.6},
    }
    likelihood = compile_native_model(
        {"s": {"value": 1, "min": 0}, "b": {"value": 0}}, auxiliary=auxiliary
    )
    result = sm.interval(likelihood, **FELDMAN_COUSINS_OPTIONS)
    assert result.lower == pytest.approx(expected_interval[0], abs=4 * result.lower_error + 0.005)
    assert result.upper == pytest.approx(expected_interval[1], abs=4 * result.upper_error + 0.005)
    assert 0 < result.upper_error < 0.03


def test_toys_find_endpoint_at_p_value_discontinuity():
    likelihood = compile_native_model(
        {"s": {"value": 1, "min": 0}}, {"all": ["s / 2 + 1.5"] * 2}, [2, 4]
    )
    result = sm.interval(likelihood, **FELDMAN_COUSINS_OPTIONS, toys=40_000)
    assert (result.lower, result.upper) == pytest.approx((0.15, 8.47), abs=0.08)


def test_too_few_toys_for_level_are_rejected(examples):
    with pytest.raises(sm.UsageError, match="at least 50000"):
        sm.interval(compile_file(examples / "h4l.json"), method="feldman-cousins", cl=0.9999)


def test_coverage_of_n_plus_sqrt_n(examples):
    results = sm.run(examples / "poisson.json").results
    for name, expected in [("up_to_3", 0.6143), ("up_to_10", 0.7341)]:
        assert results[name].coverage == pytest.approx(
            expected, abs=4 * results[name].coverage_error
        )
    scan, counts = results["fixed_theta"], np.arange(80)
    assert scan.coverage == pytest.approx(0.0952, abs=1e-4)
    for point in scan.points:
        theta = point.at["theta"]
        expected_coverage = stats.poisson.pmf(counts, theta)[theta < counts + np.sqrt(counts)].sum()
        assert point.coverage == pytest.approx(expected_coverage)
    assert 0.6827 <= results["feldman_cousins"].coverage < 0.7


def test_gaussian_interval(examples):
    formula_result = sm.run(examples / "gaussian.json", toys=3000).results["one_sigma"]
    wilks = sm.coverage(
        compile_file(examples / "gaussian.json"), along={"mu": np.array([-3.0, 50.0])}
    )
    for point in (*formula_result.points, *wilks.points):
        assert point.coverage == pytest.approx(0.6827, abs=4 * point.coverage_error)


def test_wilks_set_of_signal_and_background(cli, examples):
    arguments = ["--poi", "s", "--poi", "b", "--at", "s=15.6", "--at", "b=9.4", "--toys", 200_000]
    result = cli("coverage", examples / "h4l.json", *arguments, "--json").json
    assert result["coverage"] == pytest.approx(0.6823, abs=4 * result["coverage_error"])
    assert result["coverage_error"] == pytest.approx((0.6823 * 0.3177 / 200_000) ** 0.5, rel=0.01)


def test_rule_and_distribution_from_python(examples):
    """With theta exponential, N = 0 has probability 1/2."""
    result = sm.coverage(
        compile_file(examples / "poisson.json"),
        rule=lambda toy, truth: toy.observed()["N"][0] == 0 and truth["theta"] > 0,
        distribution=lambda rng, count: {"theta": rng.exponential(size=count)},
        toys=3000,
    )
    assert result.coverage == pytest.approx(0.5, abs=4 * result.coverage_error)


def test_wilks_intervals_over_distribution(examples):
    result = sm.coverage(
        compile_file(examples / "gaussian.json"), uniform={"mu": (-50, 50)}, toys=1500, cl=0.9
    )
    assert result.coverage == pytest.approx(0.9, abs=4 * result.coverage_error)


def test_feldman_cousins_is_exact_at_boundary_where_wilks_overcovers():
    measured = {"x": {"type": "normal", "observed": 0, "mean": "s", "sigma": 1}}
    likelihood = compile_native_model({"s": {"value": 0, "min": 0}}, auxiliary=measured)
    unified = sm.coverage(likelihood, method="feldman-cousins", toys=300, inner_toys=300)
    wilks = sm.coverage(likelihood)
    assert unified.coverage == pytest.approx(0.6827, abs=4 * unified.coverage_error)
    assert wilks.coverage == pytest.approx(stats.norm.cdf(1), abs=4 * wilks.coverage_error)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"upper": "n + 1"}, "Did you mean 'N'"),
        ({"upper": "N +"}, "at character 4"),
        ({"upper": "N", "method": "feldman-cousins"}, "only one of"),
        ({"points": 5}, "two ends"),
        ({"along": {"theta": [-1, 2]}}, "outside its range"),
        ({"at": {"theta": 1}, "uniform": {"theta": [0, 2]}}, "more than one"),
        ({"rule": lambda toy, truth: (0.0, 1.0)}, "True or False"),
        ({"distribution": lambda rng, count: {"theta": 1.0}}, "`count` values"),
    ],
)
def test_invalid_options_are_rejected(examples, options, message):
    with pytest.raises(sm.SpecmodelError, match=message):
        sm.coverage(compile_file(examples / "poisson.json"), **options)
