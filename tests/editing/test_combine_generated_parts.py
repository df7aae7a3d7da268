"""Parameters and bounds that a reader or an export generated do not couple combined models."""

import pytest

import specmodel as sm


def create_hs3(events):
    axis = {"name": "x", "min": -20, "max": 30}
    return {
        "metadata": {"hs3_version": "0.2"},
        "distributions": [
            {"name": "model", "type": "gaussian_dist", "x": "x", "mean": "m", "sigma": 1.0}
        ],
        "data": [
            {"name": "d", "type": "unbinned", "axes": [axis], "entries": [[x] for x in events]}
        ],
        "likelihoods": [{"name": "L", "distributions": ["model"], "data": ["d"]}],
        "parameter_points": [{"name": "default_values", "parameters": [{"name": "m", "value": 5}]}],
    }


@pytest.mark.parametrize("events", [[4, 5, 7], [4, 5, 7, 3, 3]])
def test_totals_of_distributions_that_are_not_extended_stay_separate(events):
    combined = sm.combine({"a": create_hs3([4, 5, 6]), "b": create_hs3(events)})
    values = {name: item.value for name, item in sm.fit(sm.compile(combined)).parameters.items()}
    mean = (15 + sum(events)) / (3 + len(events))
    expected = {"a_model_events": 3, "b_model_events": len(events), "m": mean}
    assert values == pytest.approx(expected, rel=1e-5)


def load_counting_model(signal, **bounds):
    samples = {
        "s": {"yields": signal, "modifiers": {"mu": {"type": "normfactor"}}},
        "b": {"yields": 50},
    }
    channels = {"SR": {"observed": 55, "samples": samples}}
    parameters = {"mu": {"value": 1} | bounds}
    return sm.load({"specmodel": 1, "poi": ["mu"], "parameters": parameters, "channels": channels})


@pytest.mark.parametrize("bounds", [{}, {"min": 0}])
def test_exported_workspaces_combine_as_their_sources(bounds, tmp_path):
    specs = {"a": load_counting_model(0.01, **bounds), "b": load_counting_model(0.5, **bounds)}
    paths = {name: tmp_path / f"{name}.json" for name in specs}
    for name, spec in specs.items():
        sm.convert(spec, paths[name], to="histfactory")
    combined = sm.combine(paths)
    assert combined.parameters["mu"].max == 10_000
    expected = sm.limit(sm.compile(sm.combine(specs)), method="asymptotic").limit
    assert sm.limit(sm.compile(combined), method="asymptotic").limit == pytest.approx(
        expected, rel=1e-6
    )


def test_declared_bounds_still_conflict():
    with pytest.raises(sm.SpecError, match=r"'max' is 10\.0 and 100\.0"):
        sm.combine({"a": load_counting_model(1, max=10), "b": load_counting_model(1, max=100)})
