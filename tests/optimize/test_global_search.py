"""The global search on simulated models with one-sided and large variations."""

import json

import numpy as np
import pytest

import specmodel as sm
from benchmarks.lowest_minimum import MAX_EXCESS, measure_fits
from benchmarks.random_histfactory import RandomModelGenerator, compile_random_model
from specmodel.optimize.fitter import Fitter
from tests.helpers.random_models import compile_native_model

# Restarts along single parameters do not find the lowest minimum of these models.
DIFFICULT_SEEDS = [190, 666, 705, 745, 1865, 2608, 2961, 4064, 4065]


def count_evaluations(likelihood, search):
    with likelihood._open_session() as session:
        data, start = likelihood.data.values[None], likelihood.start[None].copy()
        outcomes = session.minimize_rows(
            data, start, likelihood.bounds, tolerance=1e-10, search=search
        )
    return outcomes["evaluation_count"].item()


def test_free_and_conditional_fits_reach_lowest_of_random_descents():
    results = {seed: measure_fits(seed, 300) for seed in [*DIFFICULT_SEEDS, *range(30)]}

    def find_missed_seeds(name):
        return [seed for seed, result in results.items() if result[name].excess > MAX_EXCESS]

    assert find_missed_seeds("Default fit") == find_missed_seeds("Conditional fit") == []
    assert set(find_missed_seeds("One descent")) >= set(DIFFICULT_SEEDS)


@pytest.mark.parametrize("seed", DIFFICULT_SEEDS[:5])
def test_minima_do_not_depend_on_names_order_or_units(seed):
    text = json.dumps(RandomModelGenerator(seed).draw_spec())
    for index in reversed(range(20)):  # reverses the sorted order of systematics and samples
        text = text.replace(f'"alpha_{index}"', f'"z{99 - index}"')
        text = text.replace(f'"sample_{index}"', f'"s{99 - index}"')
    spec = json.loads(text)
    spec["parameters"]["mu"] = {key: 1e6 * value for key, value in spec["parameters"]["mu"].items()}
    spec["parameters"]["unit"] = {"value": 1e-6, "fixed": True}
    for channel in spec["channels"].values():
        channel["samples"]["s99"]["modifiers"]["unit"] = {"type": "normfactor"}

    def find_minimum_values(likelihood):
        minimum = Fitter().minimise(likelihood)
        return sorted(likelihood.nll(point) for point in (minimum.point, *minimum.other_minima))

    expected = find_minimum_values(compile_random_model(seed))
    assert find_minimum_values(sm.compile(sm.load(spec))) == pytest.approx(expected, abs=1e-6)


def test_search_does_not_depend_on_earlier_fits():
    likelihood = compile_random_model(705)
    first = Fitter().minimise(likelihood)
    Fitter().minimise(likelihood, first.point + 0.1)
    np.testing.assert_array_equal(Fitter().minimise(likelihood).point, first.point)


def test_small_symmetric_variations_need_no_restart():
    modifiers = {name: {"type": "normsys", "hi": 1.05, "lo": 0.95} for name in "ab"}
    likelihood = compile_native_model(
        {"mu": {"value": 1.0, "min": 0.0}} | {name: {"constraint": "unit_normal"} for name in "ab"},
        {
            "signal": {"yields": [10.0, 2.0], "modifiers": {"mu": {"type": "normfactor"}}},
            "background": {"yields": [50.0, 80.0], "modifiers": modifiers},
        },
        [66, 87],
    )
    assert count_evaluations(likelihood, "all") == count_evaluations(likelihood, "local")
