"""Integer arithmetic and key cycles. The reference values are those of ROOT 6.40."""

import numpy as np
import pytest

import specmodel as sm
from specmodel.formats.root_formula import find_integer_mismatch
from specmodel.formats.root_keys import group_cycles
from specmodel.formats.tables import read_table

COUNTING_CARD = "bin a\nobservation 9\nbin a a\nprocess s b\nprocess 0 1\nrate 1 1\nx extArg 3\n"
TEMPLATE_CARD = """shapes * * t.root {pattern}
bin a
observation -1
bin a a
process s b
process 0 1
rate -1 -1
"""


def load_card(directory, text, **options):
    (directory / "card.txt").write_text(text)
    return sm.load(directory / "card.txt", **options)


@pytest.mark.parametrize(
    ("formula", "root_value"),
    [
        ("1/2", 0),
        ("(1+2)/2", 1),
        ("7/-2", -3),
        ("abs(3)/2", 1),
        ("min(3,5)/2", 1),
        ("TMath::Max(3,1)/2", 1),
        ("@0^(1/2)", 0),
        ("@0+12/4/2", 1),
    ],
)
def test_inexact_integer_division_is_rejected(tmp_path, formula, root_value):
    with pytest.raises(sm.SpecError, match=f"division .* whole number {root_value};"):
        load_card(tmp_path, f"{COUNTING_CARD}k rateParam a b {formula} x")


@pytest.mark.parametrize(
    ("formula", "root_value"),
    [
        ("@0*1/2", 1.5),
        ("fabs(3)/2", 1.5),
        ("3^2/2", 4.5),
        ("@0^1/2", 1.5),
        ("TMath::Power(3,1)/2", 1.5),
        ("(1+2.)/2", 1.5),
        ("(1+3)/2", 2),
        ("010.5", 10.5),
    ],
)
def test_other_arithmetic_equals_root(tmp_path, formula, root_value):
    spec = load_card(tmp_path, f"{COUNTING_CARD}k rateParam a b {formula} x")
    assert sm.compile(spec).expected({})["a"]["b"] == pytest.approx([root_value], rel=1e-15)


@pytest.mark.parametrize(("formula", "cause"), [("010", "octal"), ("100000*100000", "overflows")])
def test_other_integer_mismatches_are_found(formula, cause):
    assert cause in find_integer_mismatch(formula)


def test_first_listed_cycle_is_selected_in_either_order():
    assert group_cycles(["h;2", "g;1", "h;1"])["h"] == ["h;2", "h;1"]
    assert group_cycles(["h;1", "h;2"]) == {"h": ["h;1", "h;2"], "h;1": ["h;1"], "h;2": ["h;2"]}


@pytest.mark.parametrize("directory", ["", "outer/inner/"])
def test_histogram_in_two_cycles_is_reported(tmp_path, directory):
    with pytest.importorskip("uproot").recreate(tmp_path / "t.root") as file:
        for name, content in [("data_obs", 9.0), ("s", 1.0), ("b", 5.0), ("b", 7.0)]:
            file[directory + name] = np.array([content]), np.arange(2.0)
    card = TEMPLATE_CARD.format(pattern=directory + "$PROCESS")
    spec = load_card(tmp_path, card)
    assert spec.channels["a"].samples["b"].yields == 5
    assert f"'{directory}b;1'" in spec.source.warnings[0]
    explicit = load_card(tmp_path, f"shapes b a t.root {directory}b;2\n{card}")
    assert (explicit.channels["a"].samples["b"].yields, explicit.source.warnings) == (7, ())


def test_tree_in_two_cycles_is_reported(tmp_path):
    with pytest.importorskip("uproot").recreate(tmp_path / "t.root") as file:
        for mass in (1.0, 2.0):
            file.mktree("events", {"mass": float}).extend({"mass": [mass]})
    table = read_table(tmp_path / "t.root", ["mass"])
    assert table.columns["mass"].tolist() == [1] and "'events;1' is read" in table.warnings[0]
    explicit = read_table(tmp_path / "t.root", ["mass"], "events;2")
    assert (explicit.columns["mass"].tolist(), explicit.warnings) == ([2], [])
