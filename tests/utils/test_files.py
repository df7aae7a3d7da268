"""Atomic writing and readable JSON."""

import json
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from specmodel._utils.files import LINE_WIDTH, format_json, write_atomically
from specmodel.errors import SpecmodelError

NUMBERS = st.floats(allow_nan=False, allow_infinity=False) | st.integers()
DATA = st.recursive(
    st.none() | st.booleans() | st.text() | NUMBERS | st.lists(NUMBERS, max_size=60),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
)


@given(DATA)
def test_json_round_trip(data):
    assert json.loads(format_json(data)) == data


def test_json_packs_numeric_arrays():
    lines = format_json({"a": {"yields": [25.0, 1.5]}, "b": [0.123456] * 100}).splitlines()
    assert lines[1] == '  "a": {"yields": [25, 1.5]},'
    assert len(lines) < 20
    assert max(map(len, lines)) <= LINE_WIDTH


def test_json_is_strict():
    with pytest.raises(ValueError, match="not JSON compliant"):
        format_json([float("nan")])


def test_interrupted_write_leaves_old_file(tmp_path, monkeypatch):
    def raise_interrupt(descriptor):
        raise KeyboardInterrupt

    path = tmp_path / "out.json"
    write_atomically(path, "old")
    monkeypatch.setattr(os, "fsync", raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        write_atomically(path, "new")
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


def test_write_keeps_links_and_permissions(tmp_path):
    path, link = tmp_path / "real", tmp_path / "link"
    path.touch(mode=0o600)
    link.symlink_to(path)
    write_atomically(link, "new")
    assert link.is_symlink()
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", 0o600)


@pytest.mark.parametrize("name", ["absent/out.json", "."])
def test_unwritable_path_is_named(tmp_path, name):
    with pytest.raises(SpecmodelError, match="cannot write"):
        write_atomically(tmp_path / name, "text")
