"""Printing, copying and pickling of results."""

import copy
import gc
import json
import pickle
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from matplotlib.figure import Figure

import specmodel as sm
from tests.helpers.patchset_models import BLIND_SPEC, BLIND_VALUE, UNBLINDED_SPEC, create_patchset

ANALYSIS_OPTIONS = {
    "fit": {},
    "interval": {},
    "scan": {"points": 5},
    "significance": {},
    "cls": {},
    "limit": {},
    "coverage": {"toys": 20, "rule": lambda toy, truth: True},
    "ensemble": {"toys": 20},
    "yields": {},
    "impacts": {},
    "gof": {},
    "posterior": {"draws": 100, "precision": 0.2},
    "select": {},
}


def get_plotted_lines(result, kind=None):
    figure = Figure()
    result.plot(figure.add_subplot(), kind)
    return str([line.get_xydata().tolist() for ax in figure.axes for line in ax.lines])


def assert_same_plots(duplicate, result):
    assert duplicate.to_dict() == result.to_dict()
    assert duplicate.plot_kinds() == result.plot_kinds() != []
    for kind in result.plot_kinds():
        assert get_plotted_lines(duplicate, kind) == get_plotted_lines(result, kind), kind


def contains_blind_value(result):
    content, count = pickle.dumps(result), int(BLIND_VALUE)
    encodings = [struct.pack(code, BLIND_VALUE) for code in ("<d", ">d")]
    encodings += [b"J" + struct.pack("<i", count), str(count).encode()]
    return any(encoding in content for encoding in encodings)


@pytest.fixture(scope="module")
def likelihood():
    return sm.compile(sm.load(UNBLINDED_SPEC))


@pytest.mark.parametrize("name", ANALYSIS_OPTIONS)
def test_pickled_result_has_same_plots(name, likelihood):
    result = getattr(sm, name)(likelihood, **ANALYSIS_OPTIONS[name])
    assert_same_plots(pickle.loads(pickle.dumps(result)), result)
    assert len(repr(result)) < 130
    assert repr(result).startswith(f"<{type(result).__name__}")


def test_deep_copy_has_same_plots(likelihood):
    result = sm.limit(likelihood, method="asymptotic")
    assert_same_plots(copy.deepcopy(result), result)


def test_result_of_executor_pickles(likelihood):
    with ThreadPoolExecutor(1) as executor:
        result = sm.cls(likelihood, method="toys", toys=20, executor=executor)
    assert pickle.loads(pickle.dumps(result)).to_dict() == result.to_dict()


def test_pickled_result_plots_in_new_process(likelihood):
    script = (
        "import pickle, sys; from matplotlib.figure import Figure\n"
        "ax = pickle.load(sys.stdin.buffer).plot(Figure().add_subplot())\n"
        "print([line.get_xydata().tolist() for line in ax.lines])\n"
        "assert 'specmodel.plots.posterior' not in sys.modules"
    )
    result = sm.limit(likelihood, method="asymptotic")
    output = subprocess.check_output([sys.executable, "-c", script], input=pickle.dumps(result))
    assert output.decode().strip() == get_plotted_lines(result)


def test_pickles_hold_no_blind_data(examples):
    assert contains_blind_value(sm.load(BLIND_SPEC))
    assert not contains_blind_value(sm.run(BLIND_SPEC))
    points = sm.run_patchset(sm.limit, create_patchset(BLIND_SPEC), method="asymptotic")
    assert not contains_blind_value(points)
    assert_same_plots(pickle.loads(pickle.dumps(points)).results["m3"], points.results["m3"])


def test_patch_set_points_plot_without_keeping_their_models():
    def count_likelihoods():
        gc.collect()
        return sum(type(item) is sm.Likelihood for item in gc.get_objects())

    patchset, initial_count = create_patchset(UNBLINDED_SPEC), count_likelihoods()
    points = sm.run_patchset(sm.limit, patchset, method="asymptotic")
    runs = sm.run_patchset(sm.run, patchset)
    assert count_likelihoods() <= initial_count
    expected = sm.limit(sm.compile(patchset.spec("m20")), method="asymptotic")
    assert_same_plots(points.results["m20"], expected)
    assert_same_plots(pickle.loads(pickle.dumps(points)).results["m20"], expected)
    assert "best_fit:postfit" in runs.results["m3"].plot_kinds()


def test_point_of_changed_likelihood_does_not_plot_original():
    points = sm.run_patchset(
        lambda model: sm.limit(model.with_fixed({"k": 1}), method="asymptotic"),
        create_patchset(UNBLINDED_SPEC),
    )
    with pytest.raises(sm.AnalysisError, match="needs the result's likelihood"):
        get_plotted_lines(points.results["m3"])


def test_print_gives_output_of_command(cli, tmp_path):
    path = tmp_path / "blind.json"
    path.write_text(json.dumps(BLIND_SPEC))
    command, result = cli("limit", path), sm.limit(sm.compile(sm.load(path)), method="asymptotic")
    assert "warning: Blind" in command.err
    assert f"{result}\n" == command.out + command.err
