"""Confidence contours against the statistic in closed form, on a dense grid."""

import json

import numpy as np
import pytest
from matplotlib.path import Path
from scipy.optimize import brentq
from scipy.special import xlogy

import specmodel as sm
from tests.helpers.paths import DATA_DIRECTORY


def compile_normal_model(parameters, means, observed, sigmas):
    auxiliary = {
        f"m{index}": {"type": "normal", "mean": mean, "observed": value, "sigma": sigma}
        for index, (mean, value, sigma) in enumerate(zip(means, observed, sigmas, strict=True))
    }
    spec = {"specmodel": 1, "poi": ["x", "y"], "parameters": parameters, "auxiliary": auxiliary}
    return sm.compile(sm.load(spec))


def assert_encloses_level_set(result, compute_deviance, lower, upper):
    """Only grid points with a statistic within 3% of the threshold may be misclassified."""
    grid = np.stack(np.meshgrid(*np.linspace(lower, upper, 402)[1:-1].T), -1).reshape(-1, 2)
    statistic = compute_deviance(*grid.T) - compute_deviance(*result.value)
    is_inside = np.zeros(len(grid), dtype=bool)
    for line in np.split(np.array(result.points), np.cumsum(result.lines)[:-1]):
        is_inside ^= Path(line).contains_points(grid)
    assert is_inside.sum() > 100
    assert statistic[is_inside].max() < 1.03 * result.threshold
    assert statistic[~is_inside].min(initial=np.inf) > 0.97 * result.threshold


def test_contour_includes_corner_on_bound(examples):
    path = DATA_DIRECTORY / "regressions/contour-on-bound.json"
    counts = np.array(json.loads(path.read_text())["channels"]["c"]["observed"])

    def compute_deviance(x, y):
        means = np.multiply.outer(x, [10, 3, 1]) + np.multiply.outer(y, [2, 12, 1]) + [20, 15, 30]
        return 2 * (means - xlogy(counts, means)).sum(axis=-1)

    result = sm.contour(sm.compile(sm.load(path)), cl=0.68)
    level = compute_deviance(*result.value) + result.threshold
    corner = (0, brentq(lambda y: compute_deviance(0, y) - level, 1, 2))
    assert np.abs(np.array(result.points) - corner).max(axis=1).min() < 1e-6
    assert_encloses_level_set(result, compute_deviance, (0, 1), (1, 2.4))


@pytest.mark.parametrize("seed", range(20))
def test_contour_of_correlated_normal_in_random_box(seed):
    rng = np.random.default_rng(seed)
    (a, b), observed = rng.uniform(-0.9, 0.9, 2).tolist(), rng.normal(0, 2, 2).tolist()
    lower, upper = (-rng.uniform(0.1, 3, 2)).tolist(), rng.uniform(0.1, 3, 2).tolist()
    parameters = {n: {"value": 0, "min": lower[i], "max": upper[i]} for i, n in enumerate("xy")}
    means = [f"x + {a} * y", f"y + {b} * x"]
    result = sm.contour(compile_normal_model(parameters, means, observed, [1, 1]), cl=0.9)

    def compute_deviance(x, y):
        return (x + a * y - observed[0]) ** 2 + (y + b * x - observed[1]) ** 2

    assert_encloses_level_set(result, compute_deviance, lower, upper)


@pytest.mark.parametrize("search", ["local", "global"])
@pytest.mark.parametrize("sigma", [0.3, 0.03])
@pytest.mark.parametrize("formula", ["x * y", "y - (x - 1)**2"])
def test_contour_follows_curved_valley(formula, sigma, search):
    parameters = {name: {"value": 1, "min": 0, "max": 6} for name in "xy"}
    likelihood = compile_normal_model(parameters, [formula, "x"], [1, 1.2], [sigma, 0.6])

    def compute_deviance(x, y):
        mean = x * y if formula == "x * y" else y - (x - 1) ** 2
        return ((mean - 1) / sigma) ** 2 + ((x - 1.2) / 0.6) ** 2

    result = sm.contour(likelihood, cl=0.95, search=search)
    assert_encloses_level_set(result, compute_deviance, (0, 0), (6, 6))


@pytest.mark.parametrize(
    ("formulas", "observed", "sigmas", "line_count"),
    [
        (["x**2 + y**2", "x"], [2, 0.3], [0.3, 3], 2),
        (["x**2", "y - x"], [2, 0.3], [0.5, 0.4], 2),
        (["x + y", "x**3 + x"], [0, 0.3], [0.01, 2], 1),
    ],
)
def test_contour_with_holes_islands_or_strong_correlation(formulas, observed, sigmas, line_count):
    parameters = {name: {"value": 1, "min": -2, "max": 2} for name in "xy"}
    means = [formulas[0], f"{formulas[1]} + 0 * x * y"]
    result = sm.contour(compile_normal_model(parameters, means, observed, sigmas), cl=0.95)

    def compute_deviance(x, y):
        terms = zip(formulas, observed, sigmas, strict=True)
        return sum(((eval(f, {"x": x, "y": y}) - value) / sigma) ** 2 for f, value, sigma in terms)

    assert len(result.lines) == line_count
    assert_encloses_level_set(result, compute_deviance, (-2, -2), (2, 2))
