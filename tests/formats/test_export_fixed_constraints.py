"""Exports keep the observed value and the width of a fixed parameter's constraint."""

import pytest

import specmodel as sm

SETTINGS = {
    "staterror": ([1, 4], {"auxdata": [1.1, 0.8], "sigmas": [0.3, 0.2]}),
    "shapesys": ([1, 4], {"auxdata": [90, 30], "factors": [80, 35]}),
    "lumi": (None, {"auxdata": [1.1], "sigmas": [0.05], "inits": [1]}),
    "normsys": ({"hi": 1.1, "lo": 0.9}, {"auxdata": [0.5]}),
}


@pytest.mark.parametrize("target", ["histfactory", "hs3"])
@pytest.mark.parametrize("kind", SETTINGS)
def test_round_trip_keeps_constraint_of_fixed_parameter(kind, target):
    data, setting = SETTINGS[kind]
    modifiers = [{"name": "mu", "type": "normfactor", "data": None}]
    modifiers.append({"name": kind, "type": kind, "data": data})
    config = {"poi": "mu", "parameters": [{"name": kind, "fixed": True, **setting}]}
    sample = {"name": "s", "data": [10, 20], "modifiers": modifiers}
    spec = sm.load(
        {
            "channels": [{"name": "c", "samples": [sample]}],
            "observations": [{"name": "c", "data": [12, 18]}],
            "measurements": [{"name": "m", "config": config}],
            "version": "1.0.0",
        }
    )
    exported = sm.convert(spec, to=target).data
    assert sm.compile(sm.load(exported)).nll({}) == pytest.approx(sm.compile(spec).nll({}))
    if target == "histfactory":
        written = {
            entry["name"]: entry for entry in exported["measurements"][0]["config"]["parameters"]
        }
        assert written[kind]["auxdata"] == setting["auxdata"]
