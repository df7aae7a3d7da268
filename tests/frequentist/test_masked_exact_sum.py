"""A single count beside a masked channel is summed exactly, as if that channel were deleted."""

import pytest
from scipy import stats

import specmodel as sm
from tests.helpers.paths import DATA_DIRECTORY

NORMSYS = {"k": {"type": "normsys", "hi": 1.2, "lo": 0.9}}


def create_binned_channel(modifiers):
    return {"observed": [20, 11], "samples": {"b": {"yields": [18, 14], "modifiers": modifiers}}}


MASKED_CHANNELS = {
    "staterror": create_binned_channel({"stat": {"type": "staterror", "errors": [2, 2]}}),
    "shapesys": create_binned_channel({"stat": {"type": "shapesys", "errors": [2, 2]}}),
    "shapefactor": create_binned_channel({"shape": {"type": "shapefactor"}}),
    "normsys": create_binned_channel(NORMSYS),
    "unbinned": {
        "observables": {"x": {"min": 0, "max": 1}},
        "observed": {"events": {"x": [0.2, 0.7]}},
        "samples": {"b": {"yields": "2 + mu", "density": {"type": "exponential", "rate": "k"}}},
    },
}


def compile_model(masked_channel, background=3):
    samples = {"s": {"yields": "3 * mu"}, "b": {"yields": background}}
    spec = {
        "specmodel": 1,
        "poi": ["mu"],
        "parameters": {"mu": {"value": 1, "min": 0}, "k": {"constraint": "unit_normal"}},
        "channels": {"SR": {"observed": 7, "samples": samples}, "VR": masked_channel},
    }
    return sm.compile(sm.load(spec))


@pytest.mark.parametrize("kind", MASKED_CHANNELS)
def test_masked_channel_leaves_poisson_sums(kind):
    likelihood, options = compile_model(MASKED_CHANNELS[kind]), {"method": "toys", "mask": ["VR"]}
    discovery = sm.significance(likelihood, **options)
    assert discovery.toys == 0
    assert discovery.p_value == pytest.approx(stats.poisson.sf(6, 3), rel=1e-10)
    expected_cls = stats.poisson.cdf(7, 9) / stats.poisson.cdf(7, 3)
    assert sm.cls(likelihood, mu=2.0, **options).cls == pytest.approx(expected_cls, rel=1e-10)
    goodness = sm.gof(likelihood, method="asymptotic", fix={"mu": 0}, mask=["VR"])
    deviance = 2 * (stats.poisson.logpmf(7, 7) - stats.poisson.logpmf(7, 3))
    assert goodness.dof == 1
    assert goodness.p_value == pytest.approx(stats.chi2.sf(deviance, 1), rel=1e-8)


@pytest.mark.parametrize("background", ["3 * 1.1**k", "3 + 0.1 * mu * k"])
def test_parameter_shared_with_count_still_needs_toys(background):
    likelihood = compile_model(MASKED_CHANNELS["normsys"], background)
    assert sm.significance(likelihood, method="toys", toys=200, mask=["VR"]).toys == 200


def test_toys_published_by_version_0_1_verify():
    assert sm.verify(sm.load(DATA_DIRECTORY / "masked-toys-0.1.0.json")).verified
