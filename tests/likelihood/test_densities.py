"""Each density against SciPy, finite differences and its own random events."""

import math
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

import specmodel as sm
from specmodel.errors import AnalysisError, SpecError
from specmodel.optimize.minimum import TOLERANCE
from tests.helpers.unbinned_models import (
    XY,
    X,
    compile_unbinned_model,
    create_exponential,
    create_formula,
    create_mixture,
    create_normal,
    create_product,
    simulate_unbinned_model,
)

POINTS = np.random.default_rng(0).gamma(2, 1.5, 200).tolist()
POINTS_IN_RANGE = np.array([x for x in POINTS if x <= 10])
EDGES, HEIGHTS = [-1, 2, 3, 7, 9], np.array([1 / 3, 4, 2 / 4, 3 / 2, 0])
CRYSTAL_BALL = {"type": "crystal_ball", "mean": "p", "sigma": "q"}


def evaluate_double_crystal_ball(x):
    z = (x - 4) / 0.7
    high = np.where(z < 2, np.exp(-z * z / 2), math.exp(-2) * np.maximum(z / 2, 1) ** -4)
    low = math.exp(-0.5 * 0.8**2) / (1 + 0.8 * np.maximum(-z - 0.8, 0))  # n = 1
    return np.where(z < -0.8, low, high)


def evaluate_reflected_kde(x):
    images = np.concatenate([POINTS_IN_RANGE, -POINTS_IN_RANGE, 20 - POINTS_IN_RANGE])
    return stats.norm.pdf(np.subtract.outer(x, images) / 0.4).sum(axis=-1)


def truncate_pdf(distribution):
    return lambda x: distribution.pdf(x) / (distribution.cdf(10) - distribution.cdf(0))


# A density, its parameters, and an independent implementation of its shape.
CASES = {
    "normal": (create_normal("p", "q"), {"p": 3, "q": 1.5}, stats.norm(3, 1.5).pdf),
    "far tail": (create_normal("p", "2 * q"), {"p": -25, "q": 1.5}, stats.norm(-25, 3).pdf),
    "exponential": (create_exponential("p"), {"p": 0.4}, lambda x: np.exp(-0.4 * x)),
    "rising": (create_exponential("p"), {"p": -0.3}, lambda x: np.exp(0.3 * x)),
    "level": (create_exponential("p"), {"p": 0}, np.ones_like),
    "uniform": ({"type": "uniform"}, {}, np.ones_like),
    "breit_wigner": (
        {"type": "breit_wigner", "mean": "p", "width": "q"},
        {"p": 6, "q": 0.8},
        stats.cauchy(6, 0.4).pdf,
    ),
    "crystal_ball": (
        CRYSTAL_BALL | {"alpha_low": "a", "n_low": "n"},
        {"p": 6, "q": 0.7, "a": 1.2, "n": 3},
        stats.crystalball(1.2, 3, 6, 0.7).pdf,
    ),
    "two tails": (
        CRYSTAL_BALL | {"alpha_low": "a", "n_low": "n", "alpha_high": 2, "n_high": "k"},
        {"p": 4, "q": 0.7, "a": 0.8, "n": 1, "k": 4},
        evaluate_double_crystal_ball,
    ),
    "bernstein": (
        {"type": "bernstein", "coefficients": [1, "p", "q"]},
        {"p": 3, "q": 0.5},
        lambda x: (1 - x / 10) ** 2 + 6 * x / 10 * (1 - x / 10) + 0.5 * (x / 10) ** 2,
    ),
    "histogram": (
        {"type": "histogram", "edges": EDGES, "contents": [1, "p", 2, 3]},
        {"p": 4},
        lambda x: HEIGHTS[np.digitize(x, EDGES) - 1],
    ),
    "kernel": (
        {"type": "kernel", "points": {"events": {"x": POINTS}}, "bandwidth": 0.4},
        {},
        evaluate_reflected_kde,
    ),
    "formula": (
        create_formula("x**p * exp(-x / q) * (2 + sin(q * x)) / sqrt(1 + x**2)"),
        {"p": 1.5, "q": 2},
        lambda x: x**1.5 * np.exp(-x / 2) * (2 + np.sin(2 * x)) / np.sqrt(1 + x**2),
    ),
    "sum": (
        create_mixture(["f"], create_normal("p", 0.5), create_formula("1 + q * x")),
        {"f": 0.3, "p": 5, "q": 0.2},
        lambda x: 0.3 * truncate_pdf(stats.norm(5, 0.5))(x) + 0.7 * (1 + 0.2 * x) / 20,
    ),
    "negative fraction": (
        create_mixture(["f"], create_normal(5, 1), {"type": "uniform"}),
        {"f": -0.2},
        lambda x: 0.12 - 0.2 * truncate_pdf(stats.norm(5, 1))(x),
    ),
    "product": (
        create_product(create_exponential("p"), create_formula("1 + erf((x - 2) / q)")),
        {"p": 0.5, "q": 1.1},
        lambda x: np.exp(-x / 2) * stats.norm(2, 1.1 / math.sqrt(2)).cdf(x),
    ),
}
CASES_2D = {
    "independent": (
        create_product(
            create_normal("p", 1, observable="x"), create_exponential("q", observable="y")
        ),
        lambda x, y: stats.norm(4, 1).pdf(x) * np.exp(-0.6 * y),
    ),
    "one left out": (
        create_normal("p", "q", observable="x"),
        lambda x, y: stats.norm(4, 0.6).pdf(x) + 0 * y,
    ),
    "joint": (
        create_formula("exp(-(x - p - y)**2 / (2 * q**2) - y**2)"),
        lambda x, y: np.exp(-((x - 4 - y) ** 2) / 0.72 - y**2),
    ),
    "conditional": (
        create_product(
            create_normal("p", "3 + q * y", observable="x"), create_normal(0, 1, observable="y")
        ),
        lambda x, y: truncate_pdf(stats.norm(4, 3 + 0.6 * y))(x) * stats.norm.pdf(y),
    ),
    "histogram": (
        {
            "type": "histogram",
            "observable": ["y", "x"],
            "edges": [[-2, 0, 3], [0, 5, 10]],
            "contents": [1, "p", "q", 2],
        },
        lambda x, y: np.where(y < 0, np.where(x < 5, 1, 4) / 2, np.where(x < 5, 0.6, 2) / 3),
    ),
}


def integrate_shape(shape, start=0, end=10):
    breaks = [x for x in (2, 3, 4, 7, 9) if start < x < end]
    return integrate.quad(shape, start, end, points=breaks, epsabs=0, epsrel=1e-11, limit=200)[0]


def create_case_model(case):
    density, parameters, shape = CASES[case]
    return simulate_unbinned_model({"a": ("n0", density)}, {"n0": 150} | parameters), shape


def assert_exact_derivatives(likelihood):
    point = likelihood.start

    def differentiate_numerically(function):
        return [
            (function(point + h) - function(point - h)) / 2e-6 for h in 1e-6 * np.eye(len(point))
        ]

    assert likelihood.gradient() == pytest.approx(
        differentiate_numerically(likelihood.nll), rel=1e-5, abs=1e-5
    )
    expected = np.array(differentiate_numerically(likelihood.gradient))
    assert likelihood.hessian() == pytest.approx(expected, rel=1e-5, abs=1e-5)


@pytest.mark.parametrize("case", CASES)
def test_values_and_likelihood(case):
    likelihood, shape = create_case_model(case)
    x, tolerance = likelihood.observed()["c"]["x"], 1e-4 if case == "kernel" else 1e-9
    expected = shape(x) / integrate_shape(shape)
    assert likelihood.spectrum("c").density("a", x) == pytest.approx(expected, rel=tolerance)
    assert likelihood.nll() == pytest.approx(150 - np.log(150 * expected).sum(), rel=tolerance)


@pytest.mark.parametrize("case", CASES)
def test_derivatives(case):
    assert_exact_derivatives(create_case_model(case)[0])


@pytest.mark.parametrize("case", CASES)
def test_random_events_follow_cdf(case):
    likelihood, shape = create_case_model(case)
    spectrum, grid = likelihood.spectrum("c"), np.linspace(0, 10, 20_001)
    heights = shape((grid[1:] + grid[:-1]) / 2)
    cdf = np.append(0, np.cumsum(heights)) / heights.sum()
    assert spectrum.cdf("x", grid[::400]) == pytest.approx(cdf[::400], abs=1e-5)
    drawn = spectrum.draw("a", 50_000, seed=3)["x"]
    assert stats.kstest(drawn, lambda x: np.interp(x, grid, cdf)).pvalue > 1e-3


@pytest.mark.parametrize("case", CASES)
def test_integrals_over_bins(case):
    density, parameters, shape = CASES[case]
    edges = [0, 0.5, 2.5, 4, 4.1, 6, 10]
    likelihood = compile_unbinned_model(
        {"a": ("n0", density)}, {"n0": 150} | parameters, edges=edges, observed=[3] * 6
    )
    expected = (
        150
        * np.array([integrate_shape(shape, *bounds) for bounds in pairwise(edges)])
        / integrate_shape(shape)
    )
    tolerance = 1e-4 if case == "kernel" else 1e-6
    assert likelihood.expected()["c"]["a"] == pytest.approx(expected, rel=tolerance, abs=1e-6)


@pytest.mark.parametrize("case", [case for case in CASES if CASES[case][1]])
def test_asimov_fit_recovers_true_values(case):
    likelihood, _ = create_case_model(case)
    asimov = likelihood.with_data(likelihood.asimov())
    gradient = asimov.gradient()
    assert abs(gradient @ np.linalg.solve(asimov.hessian(), gradient)) / 2 < TOLERANCE


@pytest.mark.parametrize("case", CASES_2D)
def test_two_observables(case):
    density, shape = CASES_2D[case]
    likelihood = simulate_unbinned_model({"a": ("n", density)}, {"n": 150, "p": 4, "q": 0.6}, XY)
    spectrum, events = likelihood.spectrum("c"), likelihood.observed()["c"]
    nodes, weights = np.polynomial.legendre.leggauss(12)
    x, y = (np.add.outer(np.arange(*bounds), (nodes + 1) / 2) for bounds in XY.values())
    cells = np.einsum("iajb,a,b->ij", shape(x[:, :, None, None], y), weights, weights) / 4
    expected = shape(**events) / cells.sum()
    assert spectrum.density("a", events) == pytest.approx(expected, rel=1e-8)
    marginal = cells.sum(axis=0) / cells.sum()
    assert spectrum.projection("a", "y", range(-2, 4)) == pytest.approx(marginal, abs=1e-7)
    assert_exact_derivatives(likelihood)

    drawn = spectrum.draw("a", 100_000, seed=2)
    counts = np.histogram2d(drawn["x"], drawn["y"], [range(11), range(-2, 4)])[0]
    means = 100_000 * cells / cells.sum()
    assert (
        stats.chi2.sf(((counts - means) ** 2 / means)[means > 10].sum(), np.sum(means > 10)) > 1e-3
    )


@given(st.floats(0.5, 9.5), st.floats(-6, -1))
def test_narrow_peak_is_never_missed(position, log_width):
    width = 10**log_width
    peak = create_formula(f"1 + {0.01 / width} * exp(-0.5 * ((x - {position}) / {width})**2)")
    density = compile_unbinned_model({"a": (1, peak)}, {}).spectrum("c").density("a", [position])
    assert density == pytest.approx(
        (1 + 0.01 / width) / (10 + 0.01 * math.sqrt(2 * math.pi)), rel=1e-7
    )


def test_narrow_peak_in_three_observables_is_found_and_drawn():
    peak = create_formula("1 + 1e8 * exp(-((x - 3.3)**2 + (y - 0.71)**2 + (z - x)**2) / 2e-4)")
    spectrum = compile_unbinned_model({"a": (1, peak)}, {}, XY | {"z": (0, 10)}).spectrum("c")
    inside = 1e8 * (2e-4 * math.pi) ** 1.5
    assert spectrum.density("a", {"x": 9, "y": 0, "z": 1}) == pytest.approx(
        1 / (500 + inside), rel=1e-4
    )
    near = np.abs(spectrum.draw("a", 20_000, seed=1)["y"] - 0.71) < 0.05
    assert near.mean() == pytest.approx((inside + 10) / (inside + 500), abs=0.012)


def test_many_independent_observables():
    names = {f"x{i}": (-5, 5) for i in range(8)}
    density = create_product(*(create_normal("p", 1, observable=name) for name in names))
    likelihood = simulate_unbinned_model({"a": ("n", density)}, {"p": 0.5, "n": 400}, names)
    events = np.array(list(likelihood.observed()["c"].values()))
    assert sm.fit(likelihood).parameters["p"].value == pytest.approx(events.mean(), abs=1e-4)
    with pytest.raises(AnalysisError, match="8 observables at once"):
        likelihood.asimov()


@pytest.mark.parametrize(
    ("density", "problem"),
    [
        (create_formula("1 - x / 8"), "is negative at x = "),
        (create_formula("1 - 2 * exp(-((x - 3.21) / 1e-2)**2)"), "is negative at x = 3.2"),
        (create_formula("log(x - 1)"), "is undefined at x = "),
        (create_formula("1 / (x - 3.14159)**2"), "cannot be normalised near x = 3.14"),
        (create_formula("0 * x"), "zero over its whole range"),
        (create_normal(1, 0), "widths and tails must be positive"),
        (create_normal(1, -1), "widths and tails must be positive"),
        (create_mixture([1.5], create_normal(5, 1), {"type": "uniform"}), "is negative at x = "),
        ({"type": "bernstein", "coefficients": [1, -3, 1]}, "is negative at x = "),
        ({"type": "histogram", "edges": [0, 5, 10], "contents": [2, -1]}, "is negative at x = "),
        ({"type": "histogram", "edges": [20, 30], "contents": [2]}, "zero over its whole range"),
    ],
)
def test_invalid_density_error_names_sample(density, problem):
    with pytest.raises(SpecError, match=f"sample 'odd'.*{problem}"):
        compile_unbinned_model({"odd": (5, density)}, {})


def test_fit_reaching_negative_density_ends_on_edge():
    events = {"x": np.linspace(0.01, 4, 60).tolist()}
    likelihood = compile_unbinned_model(
        {"line": ("n", create_formula("1 + p * x"))}, {"n": 60, "p": 0}, X, events
    )
    assert likelihood.nll({"p": -0.2}) == math.inf
    result = sm.fit(likelihood)
    assert result.parameters["p"].value == pytest.approx(-0.1, rel=1e-8)
    assert "zero density in sample 'line' of channel 'c' at x = 10." in result.warnings[0]
    cut = compile_unbinned_model(
        {"line": ("n", create_formula("max(0, 1 + p * x)"))}, {"n": 60, "p": 0}, X, events
    )
    assert -0.25 < sm.fit(cut).parameters["p"].value < -0.15


def test_event_with_zero_density_is_reported():
    half = {"type": "histogram", "edges": [0, 5], "contents": [1]}
    with pytest.raises(AnalysisError, match=r"an event at x = 7\.5"):
        sm.fit(compile_unbinned_model({"a": ("n", half)}, {"n": 2}, X, {"x": [1, 7.5]}))


def test_floating_edge_is_rejected_only_if_discontinuous():
    with pytest.raises(SpecError, match="sample 'a' jumps at a position that depends on t"):
        compile_unbinned_model({"a": (5, create_formula("step(x - t) * exp(t - x)"))}, {"t": 2.2})
    ramp = {"a": ("n", create_formula("0.1 + step(x - t) * (x - t)**2 * exp(t - x)"))}
    estimate = sm.fit(simulate_unbinned_model(ramp, {"t": 2.2, "n": 2000}, t=3)).parameters["t"]
    assert abs(estimate.value - 3) < 4 * estimate.error < 1


def test_errors_at_floating_end_point_of_infinite_slope():
    argus = create_formula("x * sqrt(max(0, 1 - (x / m)**2)) * exp(c * (1 - (x / m)**2))")
    samples = {"a": (1000, argus), "flat": (100, {"type": "uniform"})}
    model, pulls = simulate_unbinned_model(samples, {"m": 9, "c": -2}), []
    for seed in range(40):
        result = sm.fit(model.with_data(model.sample(seed=seed)), search="local").parameters["c"]
        pulls.append((result.value + 2) / result.error)
    assert np.std(pulls) == pytest.approx(1, abs=0.35)
