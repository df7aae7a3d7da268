"""Every operation through both evaluators, against `math`, finite differences and its bounds."""

import itertools
import math

import numpy as np
import pytest
from scipy import special, stats

import specmodel as sm
from specmodel.expressions import FUNCTIONS, OPERATIONS, parse_formula
from specmodel.formats.root_formula import translate_from_root, translate_to_root
from tests.helpers.unbinned_models import create_formula, create_unbinned_spec

REFERENCES = {
    "add": lambda x, y: x + y,
    "sub": lambda x, y: x - y,
    "mul": lambda x, y: x * y,
    "div": lambda x, y: x / y,
    "neg": lambda x: -x,
    "abs": abs,
    "min": min,
    "max": max,
    "step": lambda x: float(x >= 0),
    "scaled_erfc": lambda u, s: special.erfcx(s + u) * math.exp(-u * (u + 2 * s)),
    "detached_max": max,
    "detached_log_abs": lambda x: math.log(abs(x)),
}
TEMPLATES = {
    "add": "{} + {}",
    "sub": "{} - {}",
    "mul": "{} * {}",
    "div": "{} / {}",
    "neg": "-{}",
    **{name: f"{name}({', '.join(['{}'] * entry.arity)})" for name, entry in FUNCTIONS.items()},
}
OFFSET = 50.0  # keeps a mean or a density positive


def get_reference(name):
    return REFERENCES.get(name) or getattr(math, name)


def compile_binned(text, a, b):
    """A count of 0 with the mean OFFSET + text, so that the NLL is that mean."""
    spec = {
        "specmodel": 1,
        "parameters": {"a": {"value": a}, "b": {"value": b}},
        "channels": {"c": {"observed": 0, "samples": {"s": {"yields": f"{OFFSET} + ({text})"}}}},
    }
    return sm.compile(sm.load(spec))


def compile_unbinned(text, a, b):
    """One event at x = 0.75 of the density OFFSET + step(x - 0.5) * text, on [0, 1].

    Each operand is multiplied by a function of x that equals 1, so it is evaluated per event.
    """
    text = text.replace("`a`", "(a * step(x))").replace("`b`", "(b * step(x))")
    density = create_formula(f"{OFFSET} + step(x - 0.5) * ({text})")
    spec = create_unbinned_spec({"s": (1, density)}, {"a": a, "b": b}, {"x": (0, 1)}, {"x": [0.75]})
    for parameter in spec["parameters"].values():
        parameter["fixed"] = True  # a free one must not make the density jump
    return sm.compile(sm.load(spec))


def expand_binned(text, a, b):
    likelihood = compile_binned(text, a, b)
    return likelihood.nll() - OFFSET, likelihood.gradient(), likelihood.hessian()


def expand_unbinned(text, a, b):
    """Inverts NLL = 1 - log(OFFSET + f) + log(OFFSET + f / 2) for f and its derivatives."""
    likelihood = compile_unbinned(text, a, b)
    ratio = math.exp(1 - likelihood.nll())
    value = OFFSET * (ratio - 1) / (1 - ratio / 2)
    first = 1 / (2 * OFFSET + value) - 1 / (OFFSET + value)
    second = 1 / (OFFSET + value) ** 2 - 1 / (2 * OFFSET + value) ** 2
    gradient = likelihood.gradient() / first
    return value, gradient, (likelihood.hessian() - second * np.outer(gradient, gradient)) / first


def differentiate_numerically(function, point, step=1e-4):
    return np.array(
        [(function(point + h) - function(point - h)) / (2 * step) for h in step * np.eye(2)]
    )


@pytest.mark.parametrize("expand", [expand_binned, expand_unbinned])
@pytest.mark.parametrize("name", TEMPLATES)
def test_evaluators_match_math_and_finite_differences(name, expand):
    text = TEMPLATES[name].format("`a`", "`b`")

    def compute_reference(point):
        return get_reference(name)(*point[: OPERATIONS[name].arity])

    def compute_gradient(point):
        return differentiate_numerically(compute_reference, point)

    is_positive_only = name in ("log", "log10", "sqrt", "pow")
    for point in np.array([(0.3, 1.7), (0.6 if is_positive_only else -0.6, -0.8)]):
        value, gradient, hessian = expand(text, *point.tolist())
        assert value == pytest.approx(compute_reference(point), abs=1e-11)
        assert gradient == pytest.approx(compute_gradient(point), rel=1e-6, abs=1e-9)
        expected_hessian = differentiate_numerically(compute_gradient, point)
        assert hessian == pytest.approx(expected_hessian, rel=1e-5, abs=1e-6)


@pytest.mark.parametrize(
    ("text", "a", "b", "value", "by_a", "by_a_a"),
    [
        ("`a` ** `b`", 0, 0, 1, 0, 0),
        ("`a` ** `b`", 0, 1, 0, 1, 0),
        ("`a` ** `b`", 0, 2, 0, 0, 2),
        ("`a` ** `b`", 0, 2.5, 0, 0, 0),
        ("`a` ** `b`", -2, 0, 1, 0, 0),
        ("`a` ** `b`", -2, 2, 4, -4, 2),
        ("`a` ** `b`", -2, 3, -8, 12, -12),
        ("`a` ** `b`", -2, -1, -0.5, -0.25, -0.25),
        ("`a` ** 0 + `b`", 0, 0, 1, 0, 0),
        ("`a` ** 3 + `b`", -2, 0, -8, 12, -12),
        ("abs(`a`) + `b`", 0, 0, 0, 1, 0),
        ("step(`a`) + `b`", 0, 0, 1, 0, 0),
        ("min(`a`, `b`)", 1, 1, 1, 1, 0),
        ("max(`a`, `b`)", 1, 1, 1, 1, 0),
        ("max(`b`, `a`)", 1, 1, 1, 0, 0),
        ("atan2(`a`, `b`)", 0, 0, 0, 0, 0),
        ("atan2(`a`, `b`)", 0, -1, math.pi, -1, 0),
        ("atan2(-`a`, `b`)", 0, -1, -math.pi, 1, 0),
        ("1 / (1 + exp(`a` * `b`))", 2, 500, 0, 0, 0),
    ],
)
def test_evaluators_agree_at_special_points(text, a, b, value, by_a, by_a_a):
    assert parse_formula(text).evaluate({"a": float(a), "b": float(b)}) == value
    binned, unbinned = expand_binned(text, a, b), expand_unbinned(text, a, b)
    assert (binned[0], binned[1][0], binned[2][0, 0]) == pytest.approx((value, by_a, by_a_a))
    for actual, expected in zip(unbinned, binned, strict=True):
        assert actual == pytest.approx(expected, rel=1e-10, abs=1e-10)


@pytest.mark.parametrize("text", ["min(1, sqrt(a))", "max(1, sqrt(a))", "a ** 0.5"])
def test_undefined_operand_gives_undefined_value(text):
    assert math.isnan(parse_formula(text).evaluate({"a": -1.0}))
    assert not math.isfinite(compile_binned(text, 1, 0).nll({"a": -1}))


def sample_intervals(rng, count):
    endpoints = [-1e3, -7, -2, -1, -0.5, 0, 0.5, 1, 2, 3, 7, 1e3, *rng.normal(0, 2, 12)]
    pairs = np.sort(rng.choice(endpoints, (count, 2)), axis=1)
    pairs[::4, 1] = pairs[::4, 0]
    return list(map(tuple, pairs.tolist()))


@pytest.mark.parametrize("name", OPERATIONS)
def test_bounds_enclose_sampled_values(name):
    operation, rng = OPERATIONS[name], np.random.default_rng(0)
    for box in rng.permutation(sample_intervals(rng, 300)).reshape(-1, 2, 2).tolist():
        box = [tuple(interval) for interval in box[: operation.arity]]
        if name == "scaled_erfc":
            box = [tuple(sorted(map(abs, interval))) for interval in box]
        low, high = operation.bound_result(*box)
        grids = (
            [*ends, *rng.uniform(*ends, 3).tolist(), min(max(0.0, ends[0]), ends[1])]
            for ends in box
        )
        for point in itertools.product(*grids):
            if math.isfinite(value := operation.evaluate_point(*point)):
                assert value == pytest.approx(min(max(value, low), high), rel=1e-12), (box, point)


@pytest.mark.parametrize("name", TEMPLATES)
def test_compiled_bounds_equal_python_bounds(name):
    ranges = {"x": (0.2, 0.9), "y": (-0.7, 1.6)}
    text = f"exp({TEMPLATES[name].format('x', 'y')} + x * y)"
    spec = create_unbinned_spec(
        {"s": (1, create_formula(text.replace("/ y", "/ (y + 1)")))}, {}, ranges, {"x": [], "y": []}
    )
    spectrum = sm.compile(sm.load(spec)).spectrum("c")
    division = spectrum.partition_range(spectrum.model.samples["s"].integrals[0], (0, 1))
    parsed = parse_formula(spec["channels"]["c"]["samples"]["s"]["density"]["formula"])
    for ends, box in zip(division.ends[:20].tolist(), division.boxes, strict=False):
        expected = parsed.bound(dict(zip("xy", map(tuple, ends), strict=True)))[1]
        assert box["upper_bound"] == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("name", TEMPLATES)
def test_root_export_round_trip(name):
    text, values = TEMPLATES[name].format("a", "b"), {"a": 0.3, "b": 1.7}
    exported = translate_to_root(text, str)
    if name == "step":
        assert exported == "(a >= 0.0)"
    else:
        assert parse_formula(translate_from_root(exported)).evaluate(values) == parse_formula(
            text
        ).evaluate(values)


@pytest.mark.parametrize("s", [0, 0.5, 5.9, 6, 30, 1e5])
def test_scaled_erfc_matches_scipy(s):
    for u in np.array([0, 0.1, 1, 10]) / (1 + s):
        expected = REFERENCES["scaled_erfc"](u, s)
        assert OPERATIONS["scaled_erfc"].evaluate_point(u, s) == pytest.approx(
            expected, rel=1e-13, abs=0
        )


@pytest.mark.parametrize("exponent", [2, 3])
@pytest.mark.parametrize("source", ["fixed", "definition", "option"])
@pytest.mark.parametrize("edges", [None, list(range(11))])
def test_density_with_fixed_power_of_negative_base(exponent, source, edges):
    events = np.append(stats.beta(0.6, 0.5, scale=10).rvs(200, random_state=1), 5.0)
    binning = {"edges": edges} if edges else {}

    def build_spec(power):
        samples = {"s": ("total", create_formula(f"c + (x - 5)**{power}"))}
        parameters = {"c": (200, 130 * (exponent - 2), 1e4), "total": (200, 0)}
        return create_unbinned_spec(samples, parameters, events={"x": events.tolist()}, **binning)

    spec, options = build_spec("n"), {}
    if source == "definition":
        spec["parameters"]["half"] = {"value": exponent / 2, "fixed": True}
        spec["definitions"] = {"n": "2 * half"}
    else:
        spec["parameters"]["n"] = {"value": exponent, "fixed": True}
    if source == "option":
        spec["parameters"]["n"], options = (
            {"value": 2, "min": 0, "max": 5},
            {"fix": {"n": exponent}},
        )
    actual, expected = (
        sm.fit(sm.compile(sm.load(spec)), **options),
        sm.fit(sm.compile(sm.load(build_spec(exponent)))),
    )
    assert actual.nll == pytest.approx(expected.nll, abs=1e-7)
    assert actual.parameters["c"].error == pytest.approx(expected.parameters["c"].error, rel=1e-3)
