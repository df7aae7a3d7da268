"""Warnings about the parts of ROOT templates that Combine ignores or assumes."""

import numpy as np
import pytest

import specmodel as sm

hist, uproot = pytest.importorskip("hist"), pytest.importorskip("uproot")

CARD = """shapes * * templates.root $PROCESS
bin SR
observation -1
bin SR SR
process sig bkg
process 0 1
rate -1 -1
"""


def load_card(directory, background, extra_lines=""):
    edges = np.array([0.0, 1.0, 2.0])
    with uproot.recreate(directory / "templates.root") as file:
        file["sig"], file["data_obs"] = (np.array([1.0, 2.0]), edges), (np.array([3.0, 4.0]), edges)
        file["bkg"] = background
    (directory / "card.txt").write_text(CARD + extra_lines)
    return sm.load(directory / "card.txt")


def test_underflow_and_overflow_are_reported(tmp_path):
    background = (
        hist.Hist.new.Regular(2, 0, 2).Weight().fill([-1, 0.5, 1.5, 9], weight=[1, 2, 3, 4])
    )
    spec = load_card(tmp_path, background)
    assert spec.channels["SR"].samples["bkg"].yields == (2, 3)
    (warning,) = sm.fit(sm.compile(spec), fix={"r": 1}).warnings
    assert "'bkg' in bin 'SR' has 5 of 10 events in underflow or overflow" in warning


def test_missing_sumw2_is_reported_only_with_bin_errors(tmp_path):
    background = (np.array([2.5, 3.25]), np.array([0.0, 1.0, 2.0]))
    assert not load_card(tmp_path, background).source.warnings
    (warning,) = load_card(tmp_path, background, "SR autoMCStats 0").source.warnings
    assert "'bkg' in bin 'SR' has non-integer contents and no Sumw2" in warning
