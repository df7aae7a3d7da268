"""Bin errors, binning checks and warnings of specs built from histograms."""

import numpy as np
import pytest

import specmodel as sm

hist = pytest.importorskip("hist")


def compute_limit(spec):
    return sm.limit(sm.compile(spec), method="asymptotic").limit


def build_spec(scale, *, signal_error=0.1, factor="mu", **options):
    yields = scale * np.array([0.3, 0.7])
    variances = (signal_error * yields) ** 2
    samples = {
        "scaled": sm.Template(yields, variances=variances, factors=factor),
        "top": sm.Template([60.0, 30.0], variances=[144.0, 81.0]),
        "other": sm.Template([20.0, 10.0], variances=[4.0, 4.0]),
    }
    return sm.from_histograms({"SR": samples}, {"SR": [82, 41]}, poi=factor, **options)


@pytest.mark.parametrize("bin_errors", ["staterror", "shapesys"])
def test_limit_in_events_is_independent_of_signal_normalization(bin_errors):
    limits = [n * compute_limit(build_spec(n, bin_errors=bin_errors)) for n in (0.01, 10, 1e4)]
    assert limits == pytest.approx([limits[0]] * 3, rel=1e-4)


def test_sample_groups_keep_separate_relative_errors():
    parameters = sm.compile(build_spec(1000)).structure.parameters
    assert parameters["staterror_SR[0]"].width == pytest.approx(148**0.5 / 80)
    assert parameters["staterror_SR_mu[0]"].width == pytest.approx(0.1)
    assert compute_limit(build_spec(1, signal_error=0.3)) > 1.05 * compute_limit(build_spec(1))


@pytest.mark.parametrize("target", ["histfactory", "hs3"])
def test_several_staterrors_in_channel_can_be_exported(target):
    spec = build_spec(10)
    converted = sm.load(sm.convert(spec, to=target).data)
    assert compute_limit(converted) == pytest.approx(compute_limit(spec), rel=1e-6)


@pytest.mark.parametrize(
    ("settings", "set_count"),
    [
        ({}, 2),
        ({"fixed": True}, 1),
        ({"fixed": True, "value": 0.01}, 2),
        ({"constraint": {"type": "normal", "observed": 1, "sigma": 0.02}}, 1),
    ],
)
def test_only_factor_known_to_be_near_one_shares_staterror(settings, set_count):
    samples = {
        "top": sm.Template([60.0], variances=[9.0], factors="k"),
        "other": sm.Template([20.0], variances=[4.0]),
    }
    spec = sm.from_histograms({"SR": samples}, parameters={"k": settings})
    assert len(sm.compile(spec).names) == 1 + set_count


def assign_contents(values):
    histogram = hist.Hist.new.Regular(len(values), 0, 1).Double()
    histogram[...] = values
    return histogram


def test_assigned_contents_are_not_counts(tmp_path):
    uproot = pytest.importorskip("uproot")
    with uproot.recreate(tmp_path / "top.root") as file:
        file["top"] = assign_contents([2.5, 1.0])
    with uproot.open(tmp_path / "top.root") as file:
        stored = file["top"]
    for histogram in (assign_contents([2.5, 1.0]), stored):
        spec = sm.from_histograms({"SR": {"top": histogram, "other": assign_contents([4, 9])}})
        samples, (warning,) = spec.channels["SR"].samples, spec.source.warnings
        assert not samples["top"].modifiers
        assert samples["other"].modifiers["staterror_SR"].errors == (2, 3)
        assert "'top' are taken as exact" in warning and "'other' are taken as counts" in warning
        exact = sm.from_histograms({"SR": {"top": sm.Template(histogram, variances=False)}})
        assert not exact.source.warnings


def create_histogram(*axes):
    return hist.Hist(*axes, storage=hist.storage.Weight())


def create_named_axes(*names):
    return create_histogram(*(hist.axis.Regular(2, 0, 1, name=name) for name in names))


def pair_with_edges(*edges):
    return np.ones(len(edges) - 1), np.array(edges, dtype=float)


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (pair_with_edges(0, 1, np.inf), pair_with_edges(0, 2, np.inf), "2 in place of 1"),
        (pair_with_edges(0, 1, np.inf), pair_with_edges(0, 1, 9), "9 in place of inf"),
        (pair_with_edges(0, 1, 9), pair_with_edges(0, 1, np.inf), "inf in place of 9"),
        (pair_with_edges(-np.inf, 0, np.inf), pair_with_edges(-np.inf, 1, np.inf), "1 in place"),
        (pair_with_edges(0, 1, 1e30), pair_with_edges(0, 2, 1e30), "2 in place of 1"),
        (pair_with_edges(1e7, 1e7 + 1), pair_with_edges(1e7 + 1, 1e7 + 2), "in place of"),
        (create_named_axes("x", "y"), create_named_axes("y", "x"), "'y' is axis 0 here"),
        (
            create_histogram(hist.axis.StrCategory(["ee", "mm"])),
            create_histogram(hist.axis.StrCategory(["mm", "ee"])),
            "category 'mm' in place of 'ee'",
        ),
        (create_histogram(hist.axis.IntCategory([0, 1])), pair_with_edges(0, 1, 2), "categories"),
        (
            np.histogram2d([0, 1], [0, 1], 2),
            np.histogramdd(np.array([[0, 0], [1, 2]]), 2),
            "1 in place",
        ),
    ],
)
def test_differing_binnings_are_rejected(first, second, message):
    variation = sm.Template(first, shapes={"jes": (first, second)})
    for samples in ({"a": first, "b": second}, {"a": variation}):
        with pytest.raises(sm.UsageError, match=f"binning is not that of sample 'a': .*{message}"):
            sm.from_histograms({"SR": samples})


def test_edges_agree_to_single_precision():
    edges = np.array([-0.3, 1e-17, 0.1, 1234.567, np.inf])
    rounded = np.float32(edges * [1, 0, 1, 1, 1])
    spec = sm.from_histograms(
        {"SR": {"a": pair_with_edges(*edges), "b": pair_with_edges(*rounded)}}
    )
    assert spec.channels["SR"].bin_count == 4


def test_underflow_and_overflow_are_reported():
    axis = hist.axis.Regular(1, 0, 1)
    signal = sm.Template(create_histogram(axis).fill([-1, 0.5, 2], weight=[1, 5, 2]), factors="mu")
    data = create_histogram(axis).fill([0.5, 0.5, 3])
    spec = sm.from_histograms({"SR": {"signal": signal}}, {"SR": data}, poi="mu")
    (warning,) = sm.fit(sm.compile(spec)).warnings
    assert "1 of 3 in the data; 3 of 8 in sample 'signal'" in warning
