"""Datacard input that has no effect is refused or reported."""

import pytest

import specmodel as sm

HEADER = "bin a\nobservation 12\nbin a a\nprocess s b\nprocess 0 1\nrate 3 8\n"
SHAPES = "shapes * * t.csv $CHANNEL:$PROCESS\n"
TEMPLATES = [
    ["channel", "process", "systematic", "bin", "sum_w", "sum_ww"],
    *(
        ["a", process, "nominal", label, str(total * fraction), "1"]
        for process, total in [("s", 3), ("b", 8), ("data_obs", 12)]
        for label, fraction in [("low", 0.25), ("high", 0.75)]
    ),
]


def load_card(directory, text, rows=TEMPLATES, separator=",", **options):
    (directory / "t.csv").write_text("\n".join(map(separator.join, rows)))
    (directory / "card.txt").write_text(text)
    return sm.load(directory / "card.txt", **options)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (HEADER + "n lnN 1.2 - 0.9/1.1", "3 values for 2 columns"),
        (HEADER + "n lnN 1.2 - 1.3 on top", "3 values for 2 columns"),
        (HEADER + "n[nofloat] lnN 1.2 -", "the parameter floats"),
        (HEADER + "k rateParam a b 1\nk param 1 0.1 0.3", "'0.3' after the width"),
        (HEADER + "k rateParam a b 1 [0,5]\nk param 1 0.1", "sets [0.6,1.4]"),
        (HEADER + "k param 1 0.1\nk rateParam a b 1 [0,5]", "sets [0.6,1.4]"),
        (HEADER + "* autoMCStats 0", "its bins have no templates"),
        (SHAPES + "shapes B * t.csv a:s\n" + HEADER, "there is no process 'B'"),
        (SHAPES + "shapes * A t.csv a:s\n" + HEADER, "there is no bin 'A'"),
    ],
)
def test_unused_input_is_reported(tmp_path, text, expected):
    (warning,) = load_card(tmp_path, text).source.warnings
    assert expected in warning


@pytest.mark.parametrize("comment", ["20% on the signal", "- the luminosity", "# 1.3"])
def test_trailing_comment_is_not_reported(tmp_path, comment):
    assert not load_card(tmp_path, f"{HEADER}n lnN 1.2 - {comment}").source.warnings


@pytest.mark.parametrize(
    "line",
    ["k rateParam * b 1 [0,5]", "x extArg 1 [const]", "nuisance edit freeze n", "g group = n"],
)
def test_directive_above_rate_line_is_rejected(tmp_path, line):
    with pytest.raises(sm.SpecError, match="before the 'rate' line"):
        load_card(tmp_path, f"{line}\n{HEADER}n lnN 1.2 -")


def test_two_constraints_with_one_name_are_rejected(tmp_path):
    with pytest.raises(sm.SpecError, match="line 7 has another constraint named 'c'"):
        load_card(tmp_path, HEADER + "c constr @0-1 r 1\nc constr @0-2 r 1")


def test_mass_is_reported_only_if_unused(tmp_path):
    assert "--mass 125 is not used" in load_card(tmp_path, HEADER, mass=125).source.warnings[0]
    assert not load_card(tmp_path, HEADER + "k rateParam a b @0/100 MH", mass=125).source.warnings


def test_templates_with_reordered_bins_are_reported(tmp_path):
    rows = [TEMPLATES[0], TEMPLATES[2], TEMPLATES[1], *TEMPLATES[3:]]
    assert "paired by index" in load_card(tmp_path, SHAPES + HEADER, rows).source.warnings[0]


@pytest.mark.parametrize(
    ("rows", "separator"),
    [
        (TEMPLATES, ";"),
        (TEMPLATES, "\t"),
        ([["Templates by bin"], [], *TEMPLATES], ","),
        ([row[::-1] for row in TEMPLATES], ","),
        ([[*row, ""] for row in TEMPLATES], ","),
    ],
)
def test_layout_of_csv_templates_does_not_change_model(tmp_path, rows, separator):
    expected = sm.digest(load_card(tmp_path, SHAPES + HEADER))
    assert sm.digest(load_card(tmp_path, SHAPES + HEADER, rows, separator)) == expected
