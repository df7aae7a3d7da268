"""Row names, summary rows and other parts of an event table that are not events."""

import pytest

from specmodel.formats.tables import TableError, read_table

MASSES = [125.5, 131.25, 118.0]


def read_masses(directory, text):
    (directory / "events.txt").write_text(text)
    table = read_table(directory / "events.txt", ["mass"])
    return table.columns["mass"].tolist(), table.warnings


@pytest.mark.parametrize("separator", [" ", ",", ";", "\t"])
@pytest.mark.parametrize("quote", ['"', ""])
@pytest.mark.parametrize("row_names", [("1", "2", "3"), ("7", "42", "9"), ("ev_a", "ev_b", "ev_c")])
@pytest.mark.parametrize("columns", [["mass"], ["mass", "run"], ["run", "mass"]])
def test_output_of_r_write_table(tmp_path, separator, quote, row_names, columns):
    rows = [[quote + name + quote for name in columns]]
    for row_name, mass in zip(row_names, MASSES, strict=True):
        values = {"mass": f"{mass:g}", "run": "4"}
        rows.append([quote + row_name + quote, *(values[name] for name in columns)])
    text = "".join(separator.join(row) + "\n" for row in rows)
    assert read_masses(tmp_path, text) == (MASSES, [])


@pytest.mark.parametrize(
    "text",
    [
        '"mass";"run"\n"1";125,5;4\n"2";131,25;4\n"3";118;NA\n',
        '"kind" "mass"\n"event 1" "a b" 125.5\n"event 2" "c" 131.25\n"event 3" "c" 118\n',
        "mass\nrun,mass\n1,125.5\n2,131.25\n3,118\n",
        "kind,mass\ntotal,125.5\ntotal,131.25\nsummer,118\n",
    ],
)
def test_similar_layouts_are_read(tmp_path, text):
    assert read_masses(tmp_path, text) == (MASSES, [])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("run,mass\n1,2\n2,3\nTotal,5\n", "row 4 is labelled 'Total'"),
        ("mass;note\n2,5;\n3;\n\n5,5; GRAND TOTAL:\n", "row 5 is labelled 'GRAND TOTAL:'"),
        ('run mass\n"Mean" 2.5\n1 2\n2 3\n', "row 2 is labelled 'Mean'"),
        ("run,mass\n1,2\nTotal events,1\n", "row 3 is labelled 'Total events'"),
        ("mass,run\n2,1\nTotal,1\n", "remove this 'Total' row"),
        ("1,2\n2,3\nrun,mass\n3,4\n", "rows 1 to 2 hold numbers above the header"),
        ("mass\n1,125\n2,131\n3,18\n", "may start with a row name"),
        ("mass run\n1.5 2 3\n2.5 4 5\n", "rows below it have more values"),
    ],
)
def test_ambiguous_rows_are_rejected(tmp_path, text, expected):
    with pytest.raises(TableError, match=expected):
        read_masses(tmp_path, text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [("mass\n1.5\n2\n3\n6.5\n", "the sum of the others"), ("run,mass\n", "it has no rows")],
)
def test_suspect_tables_are_reported(tmp_path, text, expected):
    (warning,) = read_masses(tmp_path, text)[1]
    assert expected in warning
