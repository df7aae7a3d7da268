"""Counts the fits of random simulated models that end above the lowest of many random descents."""

import argparse
import time
from typing import NamedTuple

from benchmarks.random_histfactory import compile_random_model, find_reference_minimum
from specmodel.optimize.fitter import Fitter
from specmodel.optimize.profile import Profile

MAX_EXCESS = 1e-3  # in -ln L; a fit further above the reference has missed the lowest minimum
POI_VALUES = (0.0, 1.0, 3.0)  # of the conditional fits, by seed


class FitOutcome(NamedTuple):
    excess: float  # over the reference minimum
    seconds: float


def measure_fits(seed: int, start_count: int) -> dict[str, FitOutcome]:
    """Fit the model of `seed` in each way, against `start_count` descents from random starts."""
    likelihood, poi_value = compile_random_model(seed), POI_VALUES[seed % len(POI_VALUES)]
    lower, upper = (bound.copy() for bound in likelihood.bounds)
    lower[likelihood.index("mu")] = upper[likelihood.index("mu")] = poi_value
    free_reference = find_reference_minimum(likelihood, likelihood.bounds, start_count)
    conditional_reference = find_reference_minimum(likelihood, (lower, upper), start_count)
    profile = Profile(likelihood, ["mu"], Fitter())

    def fit_as_toy() -> float:
        data, start = likelihood.data.values[None], likelihood.start[None].copy()
        return likelihood.minimize_batch(data, start, likelihood.bounds, 1e-7, "lowest")[0].item()

    jobs = {
        "One descent": (lambda: Fitter(search="local").minimise(likelihood).value, free_reference),
        "Default fit": (lambda: Fitter().minimise(likelihood).value, free_reference),
        "Conditional fit": (lambda: profile.fit_at(poi_value).value, conditional_reference),
        "Fit of a toy": (fit_as_toy, free_reference),
    }
    outcomes = {}
    for name, (job, reference) in jobs.items():
        start_time = time.process_time()
        outcomes[name] = FitOutcome(job() - reference, time.process_time() - start_time)
    return outcomes


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.lowest_minimum", description=__doc__
    )
    parser.add_argument("--models", type=int, default=2000, help="the number of models")
    parser.add_argument("--first-seed", type=int, default=100_000, help="that of the first model")
    parser.add_argument("--starts", type=int, default=300, help="random starts for each reference")
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.models)
    results = {seed: measure_fits(seed, arguments.starts) for seed in seeds}
    print("| Fit | Misses | Median time | Mean time | First seeds missed |\n|---|--:|--:|--:|---|")
    for name in results[seeds[0]]:
        missed = [seed for seed in seeds if results[seed][name].excess > MAX_EXCESS]
        times = sorted(1000 * results[seed][name].seconds for seed in seeds)
        print(
            f"| {name} | {len(missed)} | {times[len(times) // 2]:.2g} ms "
            f"| {sum(times) / len(times):.2g} ms | {' '.join(map(str, missed[:5]))} |"
        )


if __name__ == "__main__":
    main()
