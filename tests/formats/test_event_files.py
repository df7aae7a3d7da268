"""Reading event tables from text, NumPy and ROOT files."""

import json

import numpy as np
import pytest

import specmodel as sm
from specmodel.errors import SpecError
from specmodel.formats.tables import TableError, read_columns
from tests.helpers.unbinned_models import create_normal, create_unbinned_spec

MASSES = [1.5, 2.25, -3.0]


@pytest.mark.parametrize(
    "text",
    [
        "run,mass\n1,1.5\n2,2.25\n3,-3\n",
        "\ufeffmass,run\r\n1.5,1\r\n2.25,2\r\n-3e0,3",
        'note,"mass"\n"a, b","1.5"\n#2,2.25\n,-3\n',
        "run;Mass\n1;1,5\n2;2,25\n3;\N{MINUS SIGN}3\n",
        "run\t mass \n1\t1.5\n\n2\t2.25\n\t\n3\t-3\n",
        "# run  mass\n 1  1.5\n 2  2.25\n 3  -3\n",
        "mass\n1,5\n2,25\n-3\n",
        "The mass of each event\n\nmass\n1.5\n2.25\n-3\n",
        "mass of events\nrun,mass,\n1,1.5,\n2,2.25,\n,,\nrun,mass,\n3,-3,\n",
    ],
)
def test_text_format_variants_give_same_values(tmp_path, text):
    (path := tmp_path / "events.CSV").write_bytes(text.encode())
    assert read_columns(path, ["mass"])["mass"].tolist() == MASSES


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("run,mas\n1,2\n", "no column 'mass'. Did you mean 'mas'"),
        ("run,mass\n1,2\n2,heavy\n", "row 3, column 'mass': 'heavy' is not a finite number"),
        ("run,mass\n1,2\n\n2,nan\n", "row 4, column 'mass': 'nan'"),
        ("run,mass\n1,\n", "row 2, column 'mass': it is empty"),
        ("run,mass\n1,1,5\n", "row 2 has 3 values, but the header has 2 columns"),
        ("mass,run\n1\n", "row 2 has 1 value"),
        ("run;mass\n1;1,250\n", "'1,250' is ambiguous"),
        ("run;mass\n1;1,25\n2;3.5\n", "'1,25' is ambiguous"),
        ("mass,mass\n1,2\n", "2 columns are called 'mass'"),
        ("1.5\n2.5\n", "it has no header"),
        ("", "it is empty"),
        ("mass\n\xe9\n", "not UTF-8"),
    ],
)
def test_error_reports_location(tmp_path, text, message):
    (path := tmp_path / "events.csv").write_bytes(text.encode("latin-1"))
    with pytest.raises(TableError, match=f"events.csv: .*{message}"):
        read_columns(path, ["mass"])


def test_numpy_files(tmp_path):
    np.save(tmp_path / "plain.npy", np.array(MASSES, np.float32))
    np.save(tmp_path / "records.npy", np.rec.fromarrays([[1, 2, 3], MASSES], names="run,mass"))
    np.savez_compressed(tmp_path / "named.npz", mass=MASSES, other=[1])
    for name in ("plain.npy", "records.npy", "named.npz"):
        assert read_columns(tmp_path / name, ["mass"])["mass"].tolist() == MASSES
    np.save(tmp_path / "matrix.npy", np.eye(2))
    np.save(tmp_path / "gap.npy", [1, np.nan])
    np.save(tmp_path / "pickle.npy", np.array([{}], object))
    np.savez(tmp_path / "pickle.npz", mass=np.array([{}], object))
    problems = {
        "matrix.npy": "no names",
        "gap.npy": "row 1",
        "pickle.npy": "of numbers",
        "pickle.npz": "pickle",
    }
    for name, message in problems.items():
        with pytest.raises(TableError, match=f": .*{message}"):
            read_columns(tmp_path / name, ["mass"])


def test_root_files(tmp_path):
    uproot, path = pytest.importorskip("uproot"), tmp_path / "events.root"
    with uproot.recreate(path) as file:
        file.mktree("data", {"mass": float}).extend({"mass": MASSES})
    assert read_columns(path, ["mass"])["mass"].tolist() == MASSES
    with uproot.update(path) as file:
        file.mktree("other", {"mass": float}).extend({"mass": [9.0]})
    assert read_columns(path, ["mass"], "other")["mass"].tolist() == [9]
    with pytest.raises(TableError, match="set 'tree' to one of its trees: 'data', 'other'"):
        read_columns(path, ["mass"])
    path.write_bytes(b"not a ROOT file")
    with pytest.raises(TableError, match="uproot cannot read it"):
        read_columns(path, ["mass"])


def write_spec(directory, observed, density=None, **channel):
    spec = create_unbinned_spec(
        {"a": (3, density or create_normal(1, 1))}, {}, observed=observed, **channel
    )
    (path := directory / "model.json").write_text(json.dumps(spec))
    return path


def test_spec_keeps_columns_that_it_uses(tmp_path):
    (table := tmp_path / "events.csv").write_text("secret,m\n7,1.5\n7,2.25\n7,-3\n")
    path = write_spec(tmp_path, {"file": "events.csv", "columns": {"x": "m"}})
    spec = sm.load(path)
    observed = {"events": {"x": MASSES}, "read_from": "events.csv"}
    assert spec.to_dict()["channels"]["c"]["observed"] == observed
    assert "1 of 3 events lie outside" in sm.compile(spec).structure.warnings[0]
    table.write_text("secret,m\n7,1.5\n7,2.26\n7,-3\n")
    assert sm.digest(sm.load(path)) != sm.digest(spec)
    assert sm.digest(sm.load(write_spec(tmp_path, {"events": {"x": MASSES}}))) == sm.digest(spec)


def test_kernel_estimate_reads_weighted_points(tmp_path):
    (tmp_path / "simulated.csv").write_text("x,w\n3,1\n7,3\n")
    kernel = {
        "type": "kernel",
        "points": {"file": "simulated.csv"},
        "weight": "w",
        "bandwidth": 0.2,
    }
    spectrum = sm.compile(sm.load(write_spec(tmp_path, None, kernel))).spectrum("c")
    assert spectrum.projection("a", "x", [0, 5, 10]) == pytest.approx([0.25, 0.75])


def test_missing_file_is_one_problem_unless_channel_is_blind(tmp_path):
    with pytest.raises(SpecError, match=r"absent\.csv: there is no such file") as raised:
        sm.load(write_spec(tmp_path, {"file": "absent.csv"}))
    assert [problem.pointer for problem in raised.value.problems] == ["/channels/c/observed/file"]
    assert sm.load(write_spec(tmp_path, {"file": "absent.csv"}, blind=True)).channels["c"].blind
