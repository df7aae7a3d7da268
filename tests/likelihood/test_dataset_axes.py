"""`with_data` refuses a data set whose bins or ranges are not the model's."""

import json

import numpy as np
import pytest

import specmodel as sm


def compile_channel(channel):
    parameters = {"n": {"value": 20, "min": 0}}
    return sm.compile(
        sm.load({"specmodel": 1, "parameters": parameters, "channels": {"SR": channel}})
    )


def compile_binned(**axes):
    return compile_channel({"observed": [5, 9], "samples": {"s": {"yields": ["n", "n"]}}} | axes)


def compile_unbinned(lower, upper):
    return compile_channel(
        {
            "observables": {"x": {"min": lower, "max": upper}},
            "observed": {"events": {"x": [4.0, 5.0]}},
            "samples": {"s": {"yields": "n", "density": {"type": "uniform"}}},
        }
    )


SOURCES = {
    "sample": lambda model: model.sample({}, seed=1),
    "asimov": lambda model: model.asimov({}),
    "sample result": lambda model: sm.sample(model, toys=2).get_dataset(1),
    "json": lambda model: json.loads(json.dumps(model.get_dataset().to_dict())),
}


@pytest.mark.parametrize("create_data", SOURCES.values(), ids=SOURCES)
def test_other_axes_are_rejected(create_data):
    with pytest.raises(sm.UsageError, match="edge 1 at 5 in the data, but at 1 in the model"):
        compile_binned(edges=[0, 1, 9]).with_data(create_data(compile_binned(edges=[0, 5, 9])))
    with pytest.raises(sm.UsageError, match="bin 'mu' at index 0 in the data, but 1"):
        compile_binned(labels=["e", "mu"]).with_data(
            create_data(compile_binned(labels=["mu", "e"]))
        )
    with pytest.raises(sm.UsageError, match="'x' from 3 to 7 in the data, but from 0 to 10"):
        compile_unbinned(0, 10).with_data(create_data(compile_unbinned(3, 7)))


@pytest.mark.parametrize(
    "axes", [{}, {"edges": np.float32([0, 0.1, 0.3]).tolist()}, {"labels": ["low", "high"]}]
)
def test_rounded_or_missing_axes_are_accepted(axes):
    model = compile_binned(edges=[0, 0.1, 0.3], labels=["0", "1"])
    assert model.with_data(compile_binned(**axes).asimov({})).observed()["SR"].tolist() == [20, 20]


def test_wider_range_is_accepted_if_its_events_are_inside():
    model = compile_unbinned(3, 7).with_data(compile_unbinned(0, 10).get_dataset())
    assert model.observed()["SR"]["x"].tolist() == [4, 5]


def test_deleting_axes_matches_bins_by_index():
    dataset = compile_binned(edges=[0, 1000, 9000]).asimov({})
    del dataset.axes["SR"]
    assert compile_binned(edges=[0, 1, 9]).with_data(dataset).observed()["SR"].tolist() == [20, 20]
