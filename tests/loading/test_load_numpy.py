"""`load` takes NumPy values and tuples wherever JSON has lists and scalars."""

import json

import numpy as np
import pytest

import specmodel as sm
from tests.helpers.paths import REPOSITORY_ROOT


def convert_values(value, sequence_type):
    if isinstance(value, dict):
        return {np.str_(key): convert_values(item, sequence_type) for key, item in value.items()}
    if not isinstance(value, list):
        return value if value is None else np.array(value)[()]
    items = [convert_values(item, sequence_type) for item in value]
    if sequence_type is tuple:
        return tuple(items)
    if {type(item) for item in value} in ({int}, {float}, {int, float}, {str}):
        return np.array(value)
    return np.fromiter(items, dtype=object)


@pytest.mark.parametrize("sequence_type", [tuple, np.ndarray])
@pytest.mark.parametrize(
    ("name", "target"),
    [
        ("regions", "specmodel"),
        ("simplified", "specmodel"),
        ("diphoton", "specmodel"),
        ("regions", "histfactory"),
        ("regions", "hs3"),
    ],
)
def test_numpy_values_give_digest_of_lists(name, target, sequence_type):
    converted = sm.convert(
        REPOSITORY_ROOT / "examples" / f"{name}.json", to=target, approximate=True
    )
    data = json.loads(json.dumps(converted.data))
    assert sm.digest(sm.load(convert_values(data, sequence_type))) == sm.digest(sm.load(data))


def create_spec(observed):
    channel = {"observed": observed, "samples": {"b": {"yields": ["b", "b"]}}}
    return {"specmodel": 1, "parameters": {"b": {"value": 1}}, "channels": {"SR": channel}}


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.longdouble, ">f8"])
def test_any_real_dtype_is_accepted(dtype):
    observed = np.array([3, 4], dtype=dtype)
    data, expected = create_spec(observed), sm.load(create_spec([3, 4]))
    assert sm.load(data) == expected
    assert data["channels"]["SR"]["observed"] is observed
    patch = [{"op": "replace", "path": "/channels/SR/observed", "value": observed}]
    assert sm.load(create_spec([0, 0]), patch=patch) == expected


@pytest.mark.parametrize(
    "observed",
    [
        np.ma.array([3.0, 4.0], mask=[False, True]),
        np.array([3, np.nan]),
        np.array([3, 4j]),
        np.array([True, False]),
        np.array([3, 4], dtype="datetime64[ns]"),
    ],
)
def test_arrays_that_are_not_counts_are_reported(observed):
    with pytest.raises(sm.SpecError, match="/channels/SR/observed"):
        sm.load(create_spec(observed))


def test_data_that_contain_themselves_are_reported():
    data = create_spec([3, 4])
    data["metadata"] = data
    with pytest.raises(sm.SpecError, match="contain themselves"):
        sm.load(data)
