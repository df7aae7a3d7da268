"""Plots show the result's own numbers, on the axes given, and keep users' text as text."""

import hashlib
import json
import runpy
import sys
from itertools import combinations
from subprocess import run
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats

import specmodel as sm
from specmodel.analyses.registry import ANALYSES
from specmodel.analyses.yields import compute_garwood_errors
from specmodel.plots.dispatch import create_views
from specmodel.plots.views import get_views, render_view


@pytest.fixture(scope="module")
def regions(examples):
    return sm.compile(sm.load(examples / "regions.json"))


def draw_plot(result, kind=None):
    ax = Figure(get_views(result)[kind].size if kind else None, layout="constrained").add_subplot()
    assert result.plot(ax, kind) is ax
    return ax


def get_svg_texts(view):
    return {
        "".join(element.itertext())
        for element in ElementTree.fromstring(render_view(view, "svg")).iter()
    }


def test_error_bars_are_garwood_intervals():
    counts = np.array([0, 1, 7.5, 1000])
    lower = np.nan_to_num(stats.chi2.ppf(stats.norm.cdf(-1), 2 * counts)) / 2
    upper = stats.chi2.ppf(stats.norm.cdf(1), 2 * counts + 2) / 2
    assert compute_garwood_errors(counts) == pytest.approx(
        np.array([counts - lower, upper - counts])
    )


def test_stack_reaches_total_and_ratio_divides_by_it(regions):
    result = sm.yields(regions)
    ax, channel = draw_plot(result, "postfit:search"), result.channels["search"]
    total = np.array(channel.postfit.total.bins)
    signal = ax.collections[len(channel.postfit.samples) - 1].get_paths()[0].vertices[:, 1]
    assert np.isclose(signal[:, None], total).any(axis=0).all()
    assert list(ax.containers[0][0].get_ydata()) == list(channel.observed)
    ratio = ax.figure.axes[1]
    assert list(ratio.containers[0][0].get_ydata()) == pytest.approx(channel.observed / total)
    assert (ratio.get_xlabel(), ax.get_ylabel()) == ("Dijet mass [GeV]", "Events / 50 GeV")


def test_cls_curve_crosses_at_limits(regions):
    result = sm.limit(regions, cl=0.9, method="asymptotic")
    median, observed = draw_plot(result).lines[:2]
    for line, limit in ((observed, result.limit), (median, result.limit_expected[2])):
        assert np.interp(limit, *line.get_data()) == pytest.approx(0.1, abs=0.003)


def test_exact_cls_curve_matches_poisson_sum(examples):
    spec_path = examples.parent / "tests/data/regressions/one-event.json"
    signals, cls_values = draw_plot(sm.limit(sm.compile(sm.load(spec_path)))).lines[1].get_data()
    expected = stats.poisson.cdf(1, signals + 0.05) / stats.poisson.cdf(1, 0.05)
    assert cls_values == pytest.approx(expected, abs=0.005)


def test_ranking_draws_impacts(regions):
    result = sm.impacts(regions)
    ax = draw_plot(result)
    assert [label.get_text() for label in ax.get_yticklabels()] == list(result.parameters)
    widths = [bar.get_width() for bar in ax.containers[2]]
    assert widths == [impact.postfit_up for impact in result.parameters.values()]


def test_correlations_match_fit(regions):
    names = ("mu", "top_norm", "b_tagging")
    result = sm.fit(regions, correlate=names)
    matrix = [[result.correlations[a][b] for b in names] for a in names]
    assert draw_plot(result, "correlations").collections[0].get_array().data == pytest.approx(
        np.array(matrix)
    )


@pytest.mark.parametrize(
    "command",
    [
        ("scan",),
        ("interval",),
        ("contour", "--poi", "s", "--poi", "b"),
        ("cls", "--mu", 20),
        ("significance",),
        ("significance", "--method", "toys", "--toys", 500),
        ("gof", "--fix", "s=10", "--method", "toys", "--toys", 500),
        ("cls", "--mu", 20, "--method", "toys", "--toys", 500),
        ("limit", "--method", "toys", "--toys", 500),
        ("test", "--null", "background", "--alternative", "higgs", "--toys", 500),
        ("coverage", "--along", "s=5,10,15", "--toys", 200),
        ("ensemble", "--toys", 200, "--plot-kind", "pull:s"),
        ("select",),
        ("posterior", "--draws", 300),
        ("posterior", "--draws", 300, "--plot-kind", "corner"),
        ("compare", "--null", "background", "--alternative", "higgs"),
        ("run",),
    ],
    ids=lambda words: " ".join(map(str, words)),
)
def test_commands_write_their_plots(command, cli, examples, tmp_path):
    result = cli(command[0], examples / "h4l.json", *command[1:], "--plot", tmp_path / "plot.png")
    assert result.status == 0, result.err
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_every_analysis_has_plot():
    assert get_views(sm.Result()) == {}  # imports every plot module
    for name in ANALYSES.keys() - {"sample"}:
        assert getattr(sm, name).__annotations__["return"] in create_views.registry, name


def test_invalid_plot_options_are_rejected(cli, examples, regions, tmp_path):
    path, plot = examples / "regions.json", tmp_path / "plot.png"
    assert "'pulls'?" in cli("fit", path, "--plot", plot, "--plot-kind", "puls").err
    assert ".png, .pdf or .svg" in cli("fit", path, "--plot", tmp_path / "plot.txt").err
    assert not list(tmp_path.iterdir())
    with pytest.raises(sm.UsageError, match="kind="):
        sm.fit(regions).plot("pulls")
    with pytest.raises(sm.AnalysisError, match="nothing to plot"):
        sm.inspect(path).plot()


def test_names_are_escaped(markup_spec):
    likelihood = sm.compile(sm.load(markup_spec))
    result = sm.fit(likelihood)
    assert {"$x^$", "_under", "<script>, post-fit"} <= get_svg_texts(get_views(result)["postfit"])
    assert {"[bold]", r"$\frac$", r"bell\x07"} <= get_svg_texts(get_views(result)["correlations"])
    assert r"Shift of $\frac$" in get_svg_texts(get_views(sm.impacts(likelihood))["ranking"])
    assert "<script>" not in sm.yields(likelihood)._repr_html_()
    assert "&lt;script&gt;" in sm.yields(likelihood)._repr_html_()


def test_labels_do_not_overlap_with_44_channels_and_300_parameters():
    samples = [
        {
            "signal": {"yields": f"{i + 1} * mu"},
            "background": {
                "yields": 10.0 * (i + 1),
                "modifiers": {
                    f"systematic_{j}": {"type": "normsys", "hi": 1.05, "lo": 0.95}
                    for j in range(i, 300, 44)
                },
            },
        }
        for i in range(44)
    ]
    channels = {f"region_{i}": {"observed": 12 * i, "samples": s} for i, s in enumerate(samples)}
    parameters = {f"systematic_{j}": {"constraint": "unit_normal"} for j in range(300)}
    spec = {"specmodel": 1, "channels": channels, "parameters": parameters | {"mu": {"value": 1}}}
    result = sm.fit(sm.compile(sm.load(spec)))
    assert "pulls:8" in result.plot_kinds()
    for kind, count in (("postfit", 44), ("pulls", 40)):
        figure = draw_plot(result, kind).figure
        figure.draw_without_rendering()
        axis = figure.axes[1].xaxis if kind == "postfit" else figure.axes[0].yaxis
        boxes = [label.get_window_extent() for label in axis.get_ticklabels()]
        assert len(boxes) == count and not any(a.overlaps(b) for a, b in combinations(boxes, 2))


def test_exclusion_contour_lies_where_cls_is_five_percent():
    """The signal depends on x + y alone, so the contour is a known straight line."""
    sample = {"name": "b", "data": [50.0], "modifiers": []}
    workspace = {
        "version": "1.0.0",
        "channels": [{"name": "c", "samples": [sample]}],
        "observations": [{"name": "c", "data": [50]}],
        "measurements": [{"name": "m", "config": {"poi": "mu", "parameters": []}}],
    }

    def create_patch(x, y):
        scale = {"name": "mu", "type": "normfactor", "data": None}
        signal = {"name": "s", "data": [x + y / 100], "modifiers": [scale]}
        add = {"op": "add", "path": "/channels/0/samples/-", "value": signal}
        return {"metadata": {"name": f"p_{x}_{y}", "values": [x, y]}, "patch": [add]}

    patches = [create_patch(x, y) for x in (9, 11, 13, 15) for y in (0, 200, 400)]
    digest = hashlib.sha256(json.dumps(workspace, sort_keys=True).encode()).hexdigest()
    metadata = {"digests": {"sha256": digest}, "labels": ["x", "y"]}
    points = sm.PatchSet(workspace, {"version": "1.0.0", "metadata": metadata, "patches": patches})
    limit = 9 * sm.limit(sm.compile(points.spec("p_9_0")), method="asymptotic").limit
    for analysis in (sm.cls, sm.limit):
        result = sm.run_patchset(analysis, points, workers=1, method="asymptotic")
        x, y = draw_plot(result).lines[0].get_data()
        assert x + y / 100 == pytest.approx(limit, rel=0.02)
    assert draw_plot(result, "limit").collections[0].get_array().size == 12


def test_overview_example_draws(examples, tmp_path, monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "agg")
    monkeypatch.setattr(sys, "argv", ["overview.py", str(tmp_path / "overview.png")])
    runpy.run_path(str(examples / "overview.py"))
    assert (tmp_path / "overview.png").read_bytes().startswith(b"\x89PNG")


def test_analysis_imports_no_matplotlib(examples):
    code = "import sys, specmodel as sm; sm.yields(sm.compile(sm.load(sys.argv[1])))._repr_html_()"
    check = "; sys.exit('matplotlib' in sys.modules)"
    assert run([sys.executable, "-c", code + check, examples / "h4l.json"]).returncode == 0
