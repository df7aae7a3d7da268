"""On random models, masking equals deleting, and `with_data` equals the same data inline."""

import pytest

import specmodel as sm
from tests.helpers.dataset_models import compile_spec, make_random_spec, write_inline

ANALYSES = {
    "fit": {},
    "interval": {"method": "profile"},
    "significance": {"method": "asymptotic"},
    "cls": {"mu": 2.0, "method": "asymptotic"},
    "limit": {"method": "asymptotic"},
    "scan": {"points": 3},
    "contour": {"poi": ["mu", "k"], "points": 8},
    "impacts": {"workers": 1},
    "yields": {"bins": 3},
    "gof": {"method": None, "toys": 20, "workers": 1},
}
#: The random numbers of a toy depend on the number of terms, masked ones included.
SAMPLED_KEYS = ("/p_value", "/p_value_error", "/statistic", "/statistic_error", "/is_bound")
MODELS = [(seed, False) for seed in range(3)] + [(3, True)]


def flatten_result(value, path=""):
    if isinstance(value, list):
        value = dict(enumerate(value))
    if not isinstance(value, dict):
        return {path: value}
    parts = (
        flatten_result(item, f"{path}/{key}") for key, item in value.items() if key != "provenance"
    )
    return {key: item for part in parts for key, item in part.items()}


def assert_close(actual, expected):
    """Numbers agree as closely as two fits do; text and flags are equal."""
    assert actual == {
        key: pytest.approx(value, rel=1e-4, abs=1e-5) if isinstance(value, float) else value
        for key, value in expected.items()
    }


def run_analysis(name, likelihood, **options):
    return flatten_result(
        getattr(sm, name)(likelihood, **ANALYSES.get(name, {}) | options).to_dict()
    )


@pytest.mark.parametrize("analysis", ANALYSES)
@pytest.mark.parametrize(("seed", "unbinned"), MODELS)
def test_masking_equals_deleting(seed, unbinned, analysis):
    spec = make_random_spec(seed, unbinned=unbinned)
    likelihood, channel = compile_spec(spec), ("first", "second", "third")[seed % 3]
    del spec["channels"][channel]
    expected = run_analysis(analysis, compile_spec(spec))
    actual = run_analysis(analysis, likelihood.with_masked([channel]))
    assert actual == run_analysis(analysis, likelihood, mask=[channel])
    actual = {key: value for key, value in actual.items() if f"/{channel}/" not in key}
    if analysis == "gof" and unbinned:
        for key in [key for key in expected if key in SAMPLED_KEYS or "p_value" in key]:
            del expected[key], actual[key]
    assert_close(actual, expected)


@pytest.mark.parametrize("analysis", ANALYSES)
@pytest.mark.parametrize(("seed", "unbinned"), MODELS)
def test_with_data_equals_inline_data(seed, unbinned, analysis):
    spec = make_random_spec(seed, unbinned=unbinned)
    data = compile_spec(spec).sample({"mu": 1.5}, seed=seed)
    if seed % 2:  # a channel without data of its own takes them too
        del spec["channels"]["first"]["observed"]
    expected = run_analysis(analysis, compile_spec(write_inline(spec, data)))
    actual = run_analysis(analysis, compile_spec(spec).with_data(data))
    assert_close(actual, expected)


@pytest.mark.parametrize(
    ("analysis", "options"),
    [
        ("significance", {"method": "toys"}),
        ("cls", {"method": "toys"}),
        ("test", {"null": "null", "alternative": "signal"}),
    ],
)
def test_with_data_equals_inline_data_in_toy_tests(analysis, options):
    spec = make_random_spec(4)
    data, options = compile_spec(spec).sample(seed=1), options | {"toys": 100, "workers": 1}
    expected = run_analysis(analysis, compile_spec(write_inline(spec, data)), **options)
    actual = run_analysis(analysis, compile_spec(spec).with_data(data), **options)
    assert_close(actual, expected)
