"""Fits that end where a density touches zero, against SciPy with explicit constraints."""

import json
import math
from dataclasses import dataclass

import numpy as np
import pytest
from scipy import optimize, stats

import specmodel as sm
from specmodel.optimize.fitter import Fitter
from specmodel.toys.batch import ToyBatch

EDGE_WARNING = "bound of zero density"
ANGULAR_TERMS = {
    None: "0.75*(1-k^2) + 0.25*(1-k^2)*(2*l^2-1)",
    "FL": "k^2*(2-2*l^2) - 0.75*(1-k^2) - 0.25*(1-k^2)*(2*l^2-1)",
    "AFB": "4/3*(1-k^2)*l",
    "S3": "(1-k^2)*(1-l^2)*cos(2*p)",
    "S4": "4*sqrt(1-k^2)*k*sqrt(1-l^2)*l*cos(p)",
    "S5": "2*sqrt(1-k^2)*k*sqrt(1-l^2)*cos(p)",
    "S8": "4*sqrt(1-k^2)*k*sqrt(1-l^2)*l*sin(p)",
}


@dataclass
class LinearFamily:
    """The density terms[None] + sum(parameter * term), whose terms but the first integrate to 0."""

    terms: dict
    ranges: dict
    truth: dict
    event_count: int
    grid_size: int

    def compute_terms(self, points):
        names = dict(zip(self.ranges, points, strict=True), sqrt=np.sqrt, cos=np.cos, sin=np.sin)
        return np.array(
            [eval(term.replace("^", "**"), names) + 0 * points[0] for term in self.terms.values()]
        )

    def simulate(self, seed):
        rng, (low, high) = np.random.default_rng(seed), np.array(list(self.ranges.values())).T
        points = rng.uniform(low, high, (40 * self.event_count, len(low))).T
        density = np.array([1, *self.truth.values()]) @ self.compute_terms(points)
        is_accepted = rng.random(len(density)) * 1.1 * density.max() < density
        return points[:, is_accepted][:, : self.event_count]

    def compile(self, events):
        formula = "+".join(f"{name or 1}*({term})" for name, term in self.terms.items())
        parameters = {name: {"value": 0.5 * (name == "FL")} for name in self.truth}
        sample = {"yields": events.shape[1], "density": {"type": "formula", "formula": formula}}
        return compile_channel(parameters, self.ranges, events, {"s": sample})

    def fit_with_scipy(self, events, fixed=None):
        """Add the most violated points of a fine grid to SLSQP's constraints until none is left."""
        axes = [
            low + (high - low) * np.sin(np.linspace(1e-3, math.pi / 2 - 1e-3, self.grid_size)) ** 2
            for low, high in self.ranges.values()
        ]
        if len(axes) < 3:
            axes = [
                np.append(axis, ends) for axis, ends in zip(axes, self.ranges.values(), strict=True)
            ]
        grid = self.compute_terms(np.array(np.meshgrid(*axes)).reshape(len(axes), -1))
        grid = grid / np.linalg.norm(grid, axis=0).clip(1e-300)
        terms, rows = self.compute_terms(events), np.arange(0, grid.shape[1], grid.shape[1] // 97)
        point, fixed = np.array(list(self.truth.values())), fixed or {}

        def compute_nll(values):
            density = (terms[0] + values @ terms[1:]).clip(1e-9)
            return -np.log(density).sum(), -terms[1:] @ (1 / density)

        for _ in range(60):
            result = optimize.minimize(
                compute_nll,
                point,
                jac=True,
                method="SLSQP",
                bounds=[(fixed.get(name),) * 2 for name in self.truth],
                constraints=optimize.LinearConstraint(grid[1:, rows].T, -grid[0, rows]),
                options={"ftol": 1e-12, "maxiter": 300},
            )
            margins = grid[0] + (point := result.x) @ grid[1:]
            if margins.min() > -1e-8:
                return point, result.fun
            rows = np.append(rows, np.argpartition(margins, 8)[:8])
        raise AssertionError("the reference did not converge")

    def compute_nll(self, events, values):
        return -np.log(np.array([1, *values]) @ self.compute_terms(events)).sum()


FAMILIES = {
    "polynomial": LinearFamily(
        {None: "1", "a": "x", "b": "3*x^2-1", "c": "5*x^3-3*x"},
        {"x": (-1, 1)},
        {"a": 0.3, "b": 0.8, "c": 0.0},
        20,
        20_001,
    ),
    "two angles": LinearFamily(
        {name: ANGULAR_TERMS[name] for name in (None, "FL", "AFB")},
        {"k": (-1, 1), "l": (-1, 1)},
        {"FL": 0.7, "AFB": 0.2},
        40,
        301,
    ),
    "three angles": LinearFamily(
        ANGULAR_TERMS,
        {"k": (-1, 1), "l": (-1, 1), "p": (-math.pi, math.pi)},
        {"FL": 0.7, "AFB": 0.05, "S3": 0.0, "S4": -0.15, "S5": -0.3, "S8": 0.0},
        150,
        71,
    ),
}


def compile_channel(parameters, ranges, events, samples):
    channel = {
        "observables": {name: {"min": low, "max": high} for name, (low, high) in ranges.items()},
        "observed": {"events": dict(zip(ranges, np.asarray(events).tolist(), strict=True))},
        "samples": samples,
    }
    spec = {"specmodel": 1, "parameters": parameters, "channels": {"c": channel}}
    return sm.compile(sm.load(json.loads(json.dumps(spec | {"poi": [next(iter(parameters))]}))))


def compile_peak(events, mean=5.0, **parameters):
    peak = {"type": "normal", "mean": mean, "sigma": 0.4}
    samples = {
        "peak": {"yields": "s", "density": peak},
        "flat": {"yields": "b", "density": {"type": "uniform"}},
    }
    parameters = {"s": {"value": 1}, "b": {"value": 12, "min": 0}} | parameters
    return compile_channel(parameters, {"x": (0, 10)}, [events], samples)


def fit_peak_with_scipy(events, signal=None):
    """Return (s, b) and -ln L, with the intensity at the peak's center as the constraint."""
    peak, height = stats.norm.pdf(events, 5, 0.4), stats.norm.pdf(0, 0, 0.4)
    result = optimize.minimize(
        lambda v: v.sum() - np.log((v[0] * peak + v[1] / 10).clip(1e-12)).sum(),
        [signal or 0.0, len(events) - 10 * height * min(signal or 0, 0)],
        method="SLSQP",
        bounds=[(signal, signal), (0, None)],
        constraints=optimize.LinearConstraint([[height, 0.1]], 0),
        options={"ftol": 1e-13},
    )
    return result.x, result.fun


def is_on_edge(result):
    return any(EDGE_WARNING in warning for warning in result.warnings)


@pytest.mark.parametrize(
    ("name", "seeds", "tolerance"),
    [("polynomial", range(16), 1e-5), ("two angles", range(4), 1e-5), ("three angles", [5], 1e-3)],
)
def test_formula_fit_matches_constrained_scipy_fit(name, seeds, tolerance):
    family, edge_count = FAMILIES[name], 0
    for seed in seeds:
        events = family.simulate(seed)
        likelihood = family.compile(events)
        result, (expected, expected_nll) = sm.fit(likelihood), family.fit_with_scipy(events)
        values = [result.parameters[parameter].value for parameter in family.truth]
        # The reference is constrained on a grid alone, so it can be slightly lower.
        assert -1e-6 < family.compute_nll(events, values) - expected_nll < tolerance
        assert values == pytest.approx(expected, abs=math.sqrt(tolerance) / 5)
        assert likelihood.nll(result.point) == pytest.approx(result.nll)
        edge_count += is_on_edge(result)
    assert edge_count >= len(seeds) / 4


@pytest.mark.parametrize("minimizer", ["newton", "minuit"])
def test_negative_yield_stops_where_intensity_is_zero(minimizer):
    edge_count = 0
    for seed in range(12):
        events = np.random.default_rng(seed).uniform(0, 10, 8)
        result = sm.fit(compile_peak(events), minimizer=minimizer)
        (s, b), expected_nll = fit_peak_with_scipy(events)
        assert result.nll == pytest.approx(expected_nll, abs=1e-6)
        assert result.parameters["s"].value == pytest.approx(s, abs=2e-3)
        assert is_on_edge(result) == (s * stats.norm.pdf(0, 0, 0.4) + b / 10 < 1e-7)
        assert not any("flat along" in warning for warning in result.warnings)
        edge_count += is_on_edge(result)
    assert 3 <= edge_count <= 9


GAP_EVENTS = np.array([0.3, 0.9, 1.4, 2.2, 2.9, 3.6, 6.5, 7.1, 7.7, 8.4, 9.0, 9.6])


@pytest.mark.parametrize("minimizer", ["newton", "minuit"])
def test_interval_follows_the_edge(minimizer):
    result = sm.interval(compile_peak(GAP_EVENTS), minimizer=minimizer, method="profile")
    for end in (result.lower, result.upper):
        rise = fit_peak_with_scipy(GAP_EVENTS, end)[1] - fit_peak_with_scipy(GAP_EVENTS)[1]
        assert rise == pytest.approx(0.5, abs=1e-4)


def test_interval_ends_at_the_edge_when_nothing_else_floats():
    likelihood = compile_peak(GAP_EVENTS).with_fixed({"b": 12})
    result = sm.interval(likelihood, method="profile")
    assert result.lower == pytest.approx(-1.2 / stats.norm.pdf(0, 0, 0.4), rel=1e-5)


def test_toys_follow_the_rule_of_the_observed_data():
    likelihood, fitter = compile_peak(GAP_EVENTS), Fitter()
    truth, edge_count = likelihood.create_point({"s": -1.0}), 0
    for seed in range(12):
        toy = likelihood.with_terms(likelihood.draw_terms(truth, np.random.default_rng(seed)))
        fits = ToyBatch(toy, fitter, toy.data.values[None], truth).fit_all(truth)
        (s, b), expected_nll = fit_peak_with_scipy(toy.events("c").columns["x"])
        assert fits.values[0] + toy.constant == pytest.approx(expected_nll, abs=1e-6)
        edge_count += s * stats.norm.pdf(0, 0, 0.4) + b / 10 < 1e-7
    assert edge_count >= 3


def test_deficit_outside_the_model_does_not_hide_a_peak():
    events = np.append(GAP_EVENTS, [8.0, 8.1, 8.15, 8.2, 8.25, 8.3])
    result = sm.fit(compile_peak(events, "m", m={"value": 5, "min": 1, "max": 9}))
    assert result.parameters["m"].value == pytest.approx(8.15, abs=0.1)
    assert not is_on_edge(result)


def test_floating_position_of_a_deficit():
    likelihood = compile_peak(GAP_EVENTS, "m", m={"value": 4.6, "min": 4, "max": 6})
    result, height = sm.fit(likelihood), stats.norm.pdf(0, 0, 0.4)

    def compute_profile(mean):  # on the edge s = -b / (10 height), and s + b is the event count
        b = 12 / (1 - 0.1 / height)
        return 12 - np.log(b / 10 * (1 - stats.norm.pdf(GAP_EVENTS, mean, 0.4) / height)).sum()

    expected = optimize.minimize_scalar(compute_profile, bounds=(4, 6))
    assert result.nll == pytest.approx(expected.fun, abs=1e-7)
    assert result.parameters["m"].value == pytest.approx(expected.x, abs=2e-3)


@pytest.mark.parametrize("observable_count", [1, 5])
def test_negative_fraction_stops_at_the_edge(observable_count):
    peak = {"type": "normal", "observable": "x", "mean": 5, "sigma": 0.4}
    densities = [peak, {"type": "uniform", "observable": "x"}]
    sample = {"yields": 12, "density": {"type": "sum", "fractions": ["f"], "densities": densities}}
    ranges = dict.fromkeys("xyzuv"[:observable_count], (0, 10))
    events = [GAP_EVENTS] * observable_count
    result = sm.fit(compile_channel({"f": {"value": 0.2}}, ranges, events, {"s": sample}))
    # With over four observables, each fraction must be non-negative itself.
    expected = 1 / (1 - 10 * stats.norm.pdf(0, 0, 0.4)) if observable_count == 1 else 0.0
    assert result.parameters["f"].value == pytest.approx(expected, abs=1e-8)
    assert is_on_edge(result)
