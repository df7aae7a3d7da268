"""Densities whose values under- or overflow in the range, against SciPy in logarithms."""

import functools
from typing import NamedTuple

import numpy as np
import pytest
from scipy import integrate, optimize, special, stats

import specmodel as sm
from tests.helpers.unbinned_models import (
    compile_unbinned_model,
    create_exponential,
    create_formula,
    create_normal,
    create_product,
)

EVENT_COUNT = 300


class Case(NamedTuple):
    density: dict
    true_value: float  # of the parameter p
    low: float
    high: float
    compute_log_shape: object  # of x and p


def make_normal_case(distance, unit=1.0):
    """The range starts `distance` standard deviations above the mean, or ends that far below."""
    low, high = sorted(2 * unit * (distance + np.array([0, 12]) / distance))
    return Case(create_normal(0, "p"), 2 * unit, low, high, lambda x, p: -0.5 * (x / p) ** 2)


def make_breit_wigner_case(unit):
    density = {"type": "breit_wigner", "mean": 4 * unit, "width": "p"}
    return Case(density, unit, 0, 10 * unit, lambda x, p: stats.cauchy.logpdf(x, 4 * unit, p / 2))


def make_crystal_ball(**arguments):
    return {"type": "crystal_ball", "mean": 0, "sigma": 1, "alpha_low": 1, "n_low": 3} | arguments


def compute_log_power_tail(z, alpha, n):
    return -n * np.log1p(alpha * (z - alpha) / n)


CASES = {
    **{f"normal {z} sigma": make_normal_case(z) for z in (25, -25, 39, -60, 1000, -10_000)},
    "normal in tiny units": make_normal_case(30, 1e-40),
    "normal in huge units": make_normal_case(-30, 1e40),
    "normal, free mean": Case(
        create_normal("p", 1), 50, 100, 100.3, lambda x, p: -0.5 * (x - p) ** 2
    ),
    "crystal ball core": make_normal_case(50)._replace(density=make_crystal_ball(sigma="p")),
    "crystal ball low tail": Case(
        make_crystal_ball(n_low="p", alpha_low=2), 300, -5200, -5000,
        lambda x, p: compute_log_power_tail(-x, 2, p),
    ),
    "crystal ball high tail": Case(
        make_crystal_ball(n_high="p", alpha_high=45), 5, 46, 50,
        lambda x, p: compute_log_power_tail(x, 45, p),
    ),
    "steep exponential": Case(create_exponential("p"), 50, 1000, 1000.2, lambda x, p: -p * x),
    "rising exponential": Case(create_exponential("-p"), 5e30, 1e-28, 1.02e-28, lambda x, p: p * x),
    "breit_wigner in tiny units": make_breit_wigner_case(1e-45),
    "breit_wigner in huge units": make_breit_wigner_case(1e45),
    "formula underflows": make_normal_case(60)._replace(
        density=create_formula("exp(-0.5 * (x / p)**2)")
    ),
    "formula overflows": Case(create_formula("exp(p * x)"), 2, 1000, 1005, lambda x, p: p * x),
    "formula is a power": Case(
        create_formula("x**-p"), 150, 1000, 1060, lambda x, p: -p * np.log(x)
    ),
    "formula is infinity times zero": Case(
        create_formula("x**p * exp(-x)"), 900, 800, 1000, lambda x, p: p * np.log(x) - x
    ),
    "formula is a sum": Case(
        create_formula("exp(-x) + exp(p * (1000 - x) - 1000)"), 4, 1000, 1006,
        lambda x, p: np.logaddexp(-x, p * (1000 - x) - 1000),
    ),
    "formula is a Fermi tail": Case(
        create_formula("1 / (1 + exp(p * x))"), 1, 900, 908, lambda x, p: -np.logaddexp(0, p * x)
    ),
    "polynomial in tiny units": Case(
        create_formula("x**4 + p**4"), 5e-31, 0, 1e-30, lambda x, p: np.log(x**4 + p**4)
    ),
    "product of distant normals": Case(
        create_product(create_normal(-40, 1), create_normal("p", 1)), 40, -41, 41,
        lambda x, p: -0.5 * (x + 40) ** 2 - 0.5 * (x - p) ** 2,
    ),
}  # fmt: skip


def compute_log_integrals(case, p, bin_count):
    """By Gauss-Legendre rules on 200 panels."""
    edges, (nodes, weights) = np.linspace(case.low, case.high, 201), special.roots_legendre(12)
    x = edges[:-1, None] + np.diff(edges)[:, None] * (nodes + 1) / 2
    log_terms = case.compute_log_shape(x, p) + np.log(weights * (edges[1] - edges[0]) / 2)
    return special.logsumexp(log_terms.reshape(bin_count, -1), axis=1)


def compute_fractions(case, bin_count):
    return special.softmax(compute_log_integrals(case, case.true_value, bin_count))


def compute_cdf(case):
    grid = np.linspace(case.low, case.high, 20_001)
    log_shape = case.compute_log_shape(grid, case.true_value)
    cdf = integrate.cumulative_trapezoid(np.exp(log_shape - log_shape.max()), initial=0)
    return grid, cdf / cdf[-1]


@functools.cache
def simulate_events(name):
    grid, cdf = compute_cdf(CASES[name])
    return np.interp(np.random.default_rng(1).random(EVENT_COUNT), cdf, grid)


def compile_case(name, start_factor=1.0, **channel):
    case = CASES[name]
    p = tuple(case.true_value * np.array([start_factor, 0.5, 1.5]))
    samples, events = {"s": (EVENT_COUNT, case.density)}, {"x": simulate_events(name).tolist()}
    return compile_unbinned_model(
        samples, {"p": p}, {"x": (case.low, case.high)}, events, **channel
    )


def fit_with_scipy(compute_nll, true_value):
    """The best value and its error."""
    options = {"xatol": 1e-9}
    best = true_value * optimize.minimize_scalar(
        lambda factor: compute_nll(factor * true_value), bounds=(0.5, 1.5), options=options
    ).x  # fmt: skip
    step = 1e-3 * best
    for _ in range(2):
        second_difference = (
            compute_nll(best + step) + compute_nll(best - step) - 2 * compute_nll(best)
        )
        error = step / np.sqrt(second_difference)
        step = error / 20
    return best, error


@pytest.mark.parametrize("bin_count", [None, 20])
@pytest.mark.parametrize("name", CASES)
def test_fit_matches_scipy(name, bin_count):
    case, events = CASES[name], simulate_events(name)
    edges = np.linspace(case.low, case.high, (bin_count or 1) + 1)

    def compute_nll(p):
        log_integrals = compute_log_integrals(case, p, len(edges) - 1)
        if bin_count:
            return -np.histogram(events, edges)[0] @ special.log_softmax(log_integrals)
        return -(case.compute_log_shape(events, p) - log_integrals[0]).sum()

    value, error = fit_with_scipy(compute_nll, case.true_value)
    binning = {"edges": edges.tolist()} if bin_count else {}
    estimate = sm.fit(compile_case(name, 1.1, **binning)).parameters["p"]
    assert estimate.value == pytest.approx(value, abs=3e-3 * error)
    assert estimate.error == pytest.approx(error, rel=3e-3, abs=0)


@pytest.mark.parametrize("name", CASES)
def test_toys_and_asimov_data_follow_density(name):
    case, likelihood = CASES[name], compile_case(name)
    grid, cdf = compute_cdf(case)
    events = likelihood.spectrum("c").draw("s", 20_000, seed=2)["x"]
    assert stats.kstest(events, lambda x: np.interp(x, grid, cdf)).pvalue > 1e-3
    estimate = sm.fit(likelihood.with_data(likelihood.asimov())).parameters["p"]
    assert estimate.value == pytest.approx(case.true_value, abs=1e-3 * estimate.error)
    fractions = likelihood.spectrum("c").projection("s", "x", np.linspace(case.low, case.high, 21))
    assert fractions == pytest.approx(compute_fractions(case, 20), rel=1e-6, abs=1e-12)


@pytest.mark.parametrize("distance", [3, 8.4, 8.6, 25, -40, 300])
def test_normal_matches_truncnorm_with_exact_derivatives(distance):
    low, high = sorted([distance, distance + 5 / distance])
    events = stats.truncnorm(low, high).rvs(50, random_state=3)
    samples, parameters = {"s": (50, create_normal("m", "w"))}, {"m": 0, "w": 1}
    likelihood = compile_unbinned_model(
        samples, parameters, {"x": (low, high)}, {"x": events.tolist()}
    )
    expected = 50 - (np.log(50) + stats.truncnorm(low, high).logpdf(events)).sum()
    assert likelihood.nll() == pytest.approx(expected, abs=1e-8)
    point, steps = likelihood.start, 1e-3 * np.eye(2)
    for function, derivative in (
        (likelihood.nll, likelihood.gradient()),
        (likelihood.gradient, likelihood.hessian()),
    ):
        near, far = (
            np.array([function(point + h) - function(point - h) for h in k * steps]) for k in (1, 2)
        )
        differences = (8 * near - far) / 12e-3
        assert derivative == pytest.approx(differences, rel=1e-4, abs=1e-5)


def test_breit_wigner_toys_far_from_peak():
    density = {"type": "breit_wigner", "mean": "p", "width": 1e-14}
    likelihood = compile_unbinned_model({"s": (1, density)}, {"p": 0}, {"x": (10, 20)}, {"x": []})
    events = likelihood.spectrum("c").draw("s", 20_000, seed=2)["x"]
    assert stats.kstest(events, lambda x: 2 - 20 / x).pvalue > 1e-3


@pytest.mark.parametrize("binning", [{}, {"edges": np.linspace(120, 120.4, 21).tolist()}])
def test_formula_needs_scaling_only_far_from_its_start(binning):
    events = {"x": stats.truncnorm(60, 60.2, scale=2).rvs(300, random_state=1).tolist()}
    actual, expected = (
        sm.fit(
            compile_unbinned_model(
                {"s": (300, density)}, {"p": (50, 0)}, {"x": (120, 120.4)}, events, **binning
            )
        ).parameters["p"]
        for density in (create_formula("exp(-0.5 * (x / p)**2)"), create_normal(0, "p"))
    )
    assert (actual.value, actual.error) == pytest.approx((expected.value, expected.error), rel=1e-4)
