"""Yields and the goodness of fit of unbinned channels."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats

import specmodel as sm


def compile_normal_model(events, yields="n", fitted=False, **others):
    """A normal density in each observable, of a mean that is zero or, in x, fitted."""
    parts = [
        {"type": "normal", "observable": name, "mean": "m" if name == "x" else 0, "sigma": 1}
        for name in events
    ]
    density = parts[0] if len(parts) == 1 else {"type": "product", "densities": parts}
    channel = {
        "observables": {name: {"min": -8, "max": 8, "unit": "cm"} for name in events},
        "observed": {"events": {name: list(values) for name, values in events.items()}},
        "samples": {"all": {"yields": yields, "density": density}},
    }
    parameters = {"n": {"value": 50, "min": 0}, "m": {"value": 0, "fixed": not fitted}}
    spec = {"specmodel": 1, "parameters": parameters, "channels": {"c": channel} | others}
    return sm.compile(sm.load(spec))


X, Y = np.random.default_rng(6).normal(size=(2, 100))


def test_yields_are_density_in_bins():
    result = sm.yields(
        compile_normal_model({"x": X, "y": Y}, fitted=True), bins=16, propagation="slope"
    )
    channel, edges = result.channels["c"], np.arange(-8, 9)
    assert channel.observed == tuple(np.histogram(X, edges)[0])
    assert channel.projections["y"].observed == tuple(np.histogram(Y, edges)[0])
    fractions, derivatives = (
        np.diff(stats.norm.cdf(edges, X.mean())),
        np.diff(stats.norm.pdf(edges, X.mean())),
    )
    assert channel.postfit.total.bins == pytest.approx(100 * fractions, abs=1e-3)
    assert channel.postfit.total.bin_errors == pytest.approx(
        10 * np.hypot(fractions, derivatives), abs=1e-3
    )
    ax = result.plot(Figure().add_subplot())
    x, height = ax.lines[0].get_data()
    assert height == pytest.approx(100 * stats.norm.pdf(x, X.mean()), abs=0.01)
    assert ax.get_ylabel() == "Events / 1 cm" and "postfit:c:y" in result.plot_kinds()


def test_kolmogorov_smirnov_of_known_density():
    result, reference = sm.gof(compile_normal_model({"x": X}), toys=300), stats.kstest(X, "norm")
    assert (result.test, result.statistic) == (
        "Kolmogorov-Smirnov",
        pytest.approx(reference.statistic),
    )
    assert result.p_value == pytest.approx(reference.pvalue, abs=4 * result.p_value_error)
    with pytest.raises(sm.AnalysisError, match="--method toys"):
        sm.gof(compile_normal_model({"x": X}), method="asymptotic")


def test_toys_are_refitted():
    result = sm.gof(compile_normal_model({"x": X}, fitted=True), toys=300)
    reference = stats.goodness_of_fit(
        stats.norm, X, known_params={"scale": 1}, statistic="ks", rng=1
    )
    assert result.statistic == pytest.approx(reference.statistic, abs=1e-5)
    assert result.distribution.values.mean() == pytest.approx(
        reference.null_distribution.mean(), rel=0.06
    )


@pytest.mark.parametrize(
    "events, keywords, failing_component",
    [
        ({"x": X, "y": Y + 1}, {}, "c: y"),
        ({"x": X}, {"yields": 40}, "saturated"),
        ({"x": X}, {"binned": {"observed": 30, "samples": {"b": {"yields": 5}}}}, "saturated"),
    ],
)
def test_combined_gof_identifies_failing_component(events, keywords, failing_component):
    result = sm.gof(compile_normal_model(events, **keywords), toys=100)
    assert result.test == "combined" and result.p_value < 0.04
    assert min(result.parts, key=lambda name: result.parts[name].p_value) == failing_component
