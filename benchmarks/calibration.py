"""Compares the default `limit`, `cls` and `significance` with many toys or an exact sum.

    python -m benchmarks.calibration --models 300
    python -m benchmarks.calibration --models 0 --published FOLDER

The random models have 0.01 to 10,000 background events. The reference is `--method toys` with
another seed, which draws new ensembles at each tested value and interpolates nothing.
"""

import argparse
import json
import math
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import specmodel as sm
from specmodel._utils.gaussian import invert_log_normal_tail

#: Model i is of kind i modulo their number.
KINDS = (
    *("known", "lognormal", "sideband", "shapes", "sparse") * 2,
    *("lognormal", "sideband", "shapes", "known bins", "unbinned"),
)
MIN_LIMIT_RATIO, MAX_Z_EXCESS = 0.9, 0.2
REFERENCE_SEED = 1
PUBLISHED_MODELS = {
    "sbottom": "sbottom/sbottom_1300_205_60.json",
    "stau": "test-signal/stau.json",
    "1Lbb": "1lbb/1lbb_700_250.json",
    "3l_offshell": "test-signal/3l_offshell.json",
}


class Comparison(NamedTuple):
    """For a limit, the ratios to the reference; for a Z, the differences from it."""

    quantity: str
    method: str
    default: float
    asymptotic: float

    @property
    def is_limit(self) -> bool:
        return "limit" in self.quantity

    def is_too_strong(self, value: float) -> bool:
        return value < MIN_LIMIT_RATIO if self.is_limit else value > MAX_Z_EXCESS


def draw_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def create_normsys(fraction: float) -> dict[str, Any]:
    return {"type": "normsys", "hi": 1 + fraction, "lo": 1 / (1 + fraction)}


def create_binned_spec(kind: str, total: float, rng: np.random.Generator) -> dict[str, Any]:
    bin_range = {"shapes": (2, 7), "sparse": (5, 21), "known bins": (2, 5)}.get(kind, (1, 2))
    bin_count = int(rng.integers(*bin_range))
    background = total * rng.dirichlet(np.ones(bin_count))
    signal: dict[str, Any] = {"mu": {"type": "normfactor"}}
    modifiers: dict[str, Any] = {}
    if kind in ("lognormal", "shapes"):
        modifiers["norm"] = create_normsys(draw_log_uniform(rng, 0.003, 0.6))
    if kind == "shapes":
        shift = background * draw_log_uniform(rng, 0.01, 0.3) * rng.uniform(-1, 1, bin_count)
        high, low = background + shift, background - rng.uniform(-0.5, 1.2) * shift
        modifiers["shape"] = {"type": "histosys", "hi": high.tolist(), "lo": low.tolist()}
    if kind in ("sideband", "sparse"):
        errors = np.sqrt(background / draw_log_uniform(rng, 0.3, 30))
        modifiers["count"] = {"type": "shapesys", "errors": errors.clip(0, background).tolist()}
    if modifiers and rng.random() < 0.5:
        signal["efficiency"] = create_normsys(draw_log_uniform(rng, 0.02, 0.3))
    constrained = {"norm", "shape", "efficiency"} & {*signal, *modifiers}
    samples = {
        "signal": {"yields": rng.dirichlet(np.ones(bin_count)).tolist(), "modifiers": signal},
        "background": {"yields": background.tolist(), "modifiers": modifiers},
    }
    return {
        "parameters": {name: {"constraint": "unit_normal"} for name in sorted(constrained)},
        "channels": {"search": {"observed": [0] * bin_count, "samples": samples}},
    }


def create_unbinned_spec(total: float, rng: np.random.Generator) -> dict[str, Any]:
    peak = {"type": "normal", "mean": rng.uniform(2, 8), "sigma": draw_log_uniform(rng, 0.2, 1.5)}
    samples = {
        "signal": {"yields": "mu", "density": peak},
        "background": {"yields": "b", "density": {"type": "exponential", "rate": 0.2}},
    }
    channel = {"observables": {"x": {"min": 0, "max": 10}}, "observed": {"events": {"x": []}}}
    return {
        "parameters": {"b": {"value": total, "min": 0, "fixed": total < 10}},
        "channels": {"search": channel | {"samples": samples}},
    }


def create_model(index: int) -> sm.Likelihood:
    """Return random model number `index`, with pseudo-data that have a signal half of the time."""
    rng, kind = np.random.default_rng([2027, index]), KINDS[index % len(KINDS)]
    total = draw_log_uniform(rng, 0.01, 1000 if kind == "unbinned" else 10_000)
    if kind == "unbinned":
        spec = create_unbinned_spec(total, rng)
    else:
        spec = create_binned_spec(kind, total, rng)
    spec["parameters"]["mu"] = {"value": 1, "min": 0}
    likelihood = sm.compile(sm.load({"specmodel": 1, "poi": ["mu"], **spec}))
    median = sm.limit(likelihood, asimov=True, method="asymptotic").limit
    signal = median * rng.uniform(0, 2) * (rng.random() < 0.5)
    counts = likelihood.sample({"mu": signal}, seed=rng).channels
    return likelihood.with_data(counts)


def convert_to_z(probability: float) -> float:
    """Z is 0 from a probability of a half up, and at most about 30, since a float underflows."""
    return invert_log_normal_tail(math.log(max(probability, 1e-200))) if probability < 0.5 else 0.0


def compare_methods(
    likelihood: sm.Likelihood, toy_count: int, mu_factor: float = 1.0
) -> list[Comparison]:
    """CLs is tested at `mu_factor` times the limit. References that are bounds are left out."""
    reference: dict[str, Any] = {"method": "toys", "seed": REFERENCE_SEED, "workers": 1}
    comparisons = []

    def add(quantity: str, default: Any, expected: Any, get_value: Any) -> None:
        values = np.array([get_value(default), get_value(default.asymptotic)])
        target = get_value(expected)
        deviations = values / target if "limit" in quantity else values - target
        comparisons.append(Comparison(quantity, default.method, *deviations.tolist()))

    limit = sm.limit(likelihood, workers=1)
    expected_limit = sm.limit(likelihood, toys=toy_count, **reference)
    if not expected_limit.is_bound:
        add("limit", limit, expected_limit, lambda result: result.limit)
    add("median limit", limit, expected_limit, lambda result: result.limit_expected[2])
    mu = mu_factor * limit.limit
    cls = sm.cls(likelihood, mu=mu, workers=1)
    expected_cls = sm.cls(likelihood, mu=mu, toys=2 * toy_count, **reference)
    if not expected_cls.is_bound:
        add("Z of CLs", cls, expected_cls, lambda result: convert_to_z(result.cls))
    if (significance := sm.significance(likelihood, workers=1)).q0:
        expected = sm.significance(likelihood, toys=4 * toy_count, **reference)
        if not expected.is_bound:
            add("Z", significance, expected, lambda result: result.z)
    return comparisons


def compare_random_model(index: int, toy_count: int) -> list[Comparison]:
    is_unbinned = KINDS[index % len(KINDS)] == "unbinned"
    mu_factor = np.random.default_rng(index).uniform(0.6, 1.6)
    return compare_methods(create_model(index), toy_count // (8 if is_unbinned else 1), mu_factor)


def print_summary(comparisons: list[Comparison]) -> None:
    print("| Quantity | Compared | Exact, toys, formula | Strongest | Too strong | Formula alone |")
    print("|---|--:|--:|--:|--:|--:|")
    for quantity in dict.fromkeys(comparison.quantity for comparison in comparisons):
        rows = [comparison for comparison in comparisons if comparison.quantity == quantity]
        methods = [row.method for row in rows]
        counts = ", ".join(str(methods.count(name)) for name in ("exact", "toys", "asymptotic"))
        strongest = (min if rows[0].is_limit else max)(row.default for row in rows)
        default_count = sum(row.is_too_strong(row.default) for row in rows)
        formula_count = sum(row.is_too_strong(row.asymptotic) for row in rows)
        cells = (quantity, len(rows), counts, f"{strongest:.3f}", default_count, formula_count)
        print("|", " | ".join(map(str, cells)), "|")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.calibration", description=__doc__)
    parser.add_argument("--models", type=int, default=300, help="the number of random models")
    parser.add_argument("--first", type=int, default=0, help="the index of the first one")
    parser.add_argument("--toys", type=int, default=4000, help="in each reference ensemble")
    parser.add_argument("--published", type=Path, help="the directory of the published models")
    arguments = parser.parse_args()
    comparisons = []
    for index in range(arguments.first, arguments.first + arguments.models):
        start = time.process_time()
        comparisons += (rows := compare_random_model(index, arguments.toys))
        seconds = round(time.process_time() - start, 2)
        print(json.dumps([index, KINDS[index % len(KINDS)], seconds, rows]), flush=True)
    for name, path in PUBLISHED_MODELS.items() if arguments.published else ():
        likelihood = sm.compile(sm.load(arguments.published / path))
        comparisons += (rows := compare_methods(likelihood, arguments.toys))
        print(json.dumps([name, rows]), flush=True)
    print_summary(comparisons)


if __name__ == "__main__":
    main()
