"""Compares the default `interval` and `gof` with large toy ensembles, on simulated models.

python -m benchmarks.interval_calibration --models 300 [--published DIRECTORY]
"""

import argparse
import math
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import specmodel as sm
from specmodel._utils.gaussian import invert_normal_tail

LEVELS = (0.6827, 0.6827, 0.9, 0.95)
UNBINNED_PERIOD = 30  # one model in this many is unbinned
REFERENCE_SEED = 1  # the default seed is 0, so the reference is independent
PUBLISHED_MODELS = (
    "sbottom/sbottom_1300_205_60.json",
    "1lbb/1lbb_700_250.json",
    "test-signal/stau.json",
    "test-signal/3l_offshell.json",
    "test-signal/compressed_ewk.json",
)


class Comparison(NamedTuple):
    """For `interval`, errors are fractions of the length that are missing; for `gof`, excess Z."""

    method: str
    default_error: float
    formula_error: float
    default_seconds: float
    formula_seconds: float


def is_unbinned(seed: int) -> bool:
    return seed % UNBINNED_PERIOD == UNBINNED_PERIOD - 1


def create_random_likelihood(seed: int) -> sm.Likelihood:
    """Return a model with 0.01 to 10,000 background events, and data drawn from it."""
    rng = np.random.default_rng(seed)
    background = 10 ** rng.uniform(-2, 4)
    signal = max(math.sqrt(background), 1.0) * rng.uniform(0.5, 3)
    create = _create_unbinned_spec if is_unbinned(seed) else _create_binned_spec
    spec = create(rng, signal, background)
    spec["parameters"]["mu"] = {"value": 1, "min": 0}
    likelihood = sm.compile(sm.load({"specmodel": 1, "poi": ["mu"], **spec}))
    truth = {"mu": rng.choice([0.0, 1.0, 2.0])}
    return likelihood.with_data(likelihood.sample(truth, seed=rng))


def _create_binned_spec(rng: np.random.Generator, signal: float, total: float) -> dict[str, Any]:
    bin_count = rng.choice([1, 2, 3, 5, 10, 20])
    signal_shape, shape = rng.dirichlet(np.full(bin_count, rng.choice([1.0, 5.0])), 2)
    yields, parameters = total * shape, {}
    modifiers: list[dict[str, Any]] = [{"mu": {"type": "normfactor"}}, {}]
    for index in range(rng.integers(4)):
        name, factor = f"systematic_{index}", 1 + rng.uniform(0.02, 0.4)
        parameters[name] = {"constraint": "unit_normal"}
        variation = {"type": "normsys", "hi": factor, "lo": 1 / factor}
        modifiers[int(rng.random() < 0.75)][name] = variation
    if rng.random() < 0.3:
        errors = yields * rng.uniform(0.05, 0.6)
        modifiers[1]["statistics"] = {"type": "shapesys", "errors": errors.tolist()}
    channels = {}
    if rng.random() < 0.3:
        parameters["norm"], modifiers[1]["norm"] = {"value": 1, "min": 0}, {"type": "normfactor"}
        control = {"yields": f"{total * 10 ** rng.uniform(0, 1.5)} * norm"}
        channels["control"] = {"observed": 0, "samples": {"background": control}}
    samples = {
        "signal": {"yields": (signal * signal_shape).tolist(), "modifiers": modifiers[0]},
        "background": {"yields": yields.tolist(), "modifiers": modifiers[1]},
    }
    channels["search"] = {"observed": [0] * bin_count, "samples": samples}
    return {"parameters": parameters, "channels": channels}


def _create_unbinned_spec(rng: np.random.Generator, signal: float, total: float) -> dict[str, Any]:
    peak = {"type": "normal", "mean": rng.uniform(0.2, 0.8), "sigma": rng.uniform(0.02, 0.1)}
    continuum = {"type": "exponential", "rate": "rate"}
    parameters = {
        "b": {"value": total, "min": 0, "fixed": bool(rng.random() < 0.3)},
        "rate": {"value": rng.uniform(0.5, 3), "min": -10, "max": 20, "fixed": total < 30},
    }
    channel = {
        "observables": {"x": {"min": 0, "max": 1}},
        "observed": {"events": {"x": [0.5]}},
        "samples": {
            "signal": {"yields": f"{signal} * mu", "density": peak},
            "background": {"yields": "b", "density": continuum},
        },
    }
    return {"parameters": parameters, "channels": {"search": channel}}


def run_timed(analysis: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[Any, float]:
    start = time.process_time()
    return analysis(*arguments, workers=1, **options), time.process_time() - start


def compare_interval(likelihood: sm.Likelihood, cl: float, toy_count: int) -> Comparison:
    sm.fit(likelihood)  # allocates the workspace, which neither timing should include
    formula, formula_seconds = run_timed(sm.interval, likelihood, cl=cl, method="profile")
    default, default_seconds = run_timed(sm.interval, likelihood, cl=cl)
    reference = sm.interval(
        likelihood, cl=cl, method="feldman-cousins", toys=toy_count, seed=REFERENCE_SEED, workers=1
    )
    lengths = [sum(b - a for a, b in result.spans) for result in (default, formula, reference)]
    errors = [1 - length / lengths[2] if length != lengths[2] else 0.0 for length in lengths[:2]]
    return Comparison(default.method, *errors, default_seconds, formula_seconds)


def compare_gof(likelihood: sm.Likelihood, toy_count: int) -> Comparison:
    default, default_seconds = run_timed(sm.gof, likelihood)
    formula, formula_seconds = default, default_seconds
    if default.asymptotic:
        formula, formula_seconds = run_timed(sm.gof, likelihood, method="asymptotic")
    reference = sm.gof(likelihood, method="toys", toys=toy_count, seed=REFERENCE_SEED, workers=1)
    z = [invert_normal_tail(min(r.p_value, 0.5)) for r in (default, formula, reference)]
    return Comparison(default.method, z[0] - z[2], z[1] - z[2], default_seconds, formula_seconds)


def iterate_comparisons(
    likelihood: sm.Likelihood, cl: float, toy_count: int
) -> Iterator[tuple[str, Comparison]]:
    yield "interval", compare_interval(likelihood, cl, toy_count)
    if likelihood.data.external:  # the default gof is the reference method
        return
    try:
        yield "gof", compare_gof(likelihood, toy_count)
    except sm.AnalysisError as error:
        if "nothing to test" not in str(error):
            raise


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=int, default=300)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--toys", type=int, default=5000, help="a fifth as many if unbinned")
    parser.add_argument("--published", type=Path, help="the directory of the published models")
    parser.add_argument("--binned-only", action="store_true", help="skip the unbinned seeds")
    arguments = parser.parse_args()
    groups: dict[tuple[str, str], list[Comparison]] = {}
    for seed in range(arguments.first_seed, arguments.first_seed + arguments.models):
        if arguments.binned_only and is_unbinned(seed):
            continue
        toy_count = arguments.toys // (5 if is_unbinned(seed) else 1)
        likelihood, cl = create_random_likelihood(seed), LEVELS[seed // 3 % len(LEVELS)]
        for analysis, comparison in iterate_comparisons(likelihood, cl, toy_count):
            groups.setdefault((analysis, comparison.method), []).append(comparison)
            print(seed, analysis, comparison.method, *np.round(comparison[1:], 4), flush=True)
    for path in PUBLISHED_MODELS if arguments.published else ():
        likelihood = sm.compile(sm.load(arguments.published / path))
        for analysis, comparison in iterate_comparisons(likelihood, LEVELS[0], arguments.toys):
            print(path, analysis, comparison.method, *np.round(comparison[1:], 4), flush=True)
    print("analysis, method, models, worst default, worst formula, median seconds, time ratio")
    for key, comparisons in sorted(groups.items()):
        default, formula, seconds, formula_seconds = np.transpose([c[1:] for c in comparisons])
        medians = np.median(seconds), np.median(seconds / formula_seconds)
        print(*key, len(comparisons), *np.round([default.max(), formula.max(), *medians], 4))


if __name__ == "__main__":
    main()
