"""File encodings, line numbers, size limits, user schemas and randomly mutated specs."""

import gzip
import io
import json
import math
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import specmodel as sm
from specmodel.expressions import FormulaError, parse_formula
from specmodel.formats import document
from tests.helpers.histfactory_models import create_workspace
from tests.helpers.spec_edits import FULL_SPEC_PATH, mutate_document

TEXT = FULL_SPEC_PATH.read_text().replace('"everything"', '"µ → é"')


def validate_content(tmp_path, content, **options):
    path = tmp_path / "spec.json"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return sm.validate(path, **options).problems


@pytest.mark.parametrize(
    "content",
    [
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.encode("utf-16-be"),
        TEXT.replace("\n", "\r\n").encode(),
        gzip.compress(TEXT.encode()),
    ],
    ids=["bom", "utf-16", "utf-16-be", "crlf", "gzip"],
)
def test_encoding_and_compression_do_not_change_spec(content, tmp_path, monkeypatch):
    (tmp_path / "spec").write_bytes(content)
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(content)))
    assert sm.load(tmp_path / "spec") == sm.load("-") == sm.load(json.loads(TEXT))
    assert sm.load(tmp_path / "spec").source.directory == tmp_path


@pytest.mark.parametrize(
    ("content", "code", "line"),
    [
        (b"", "unknown-format", None),
        (b"// A comment\n{}", "unknown-format", None),
        (b"[1, 2]", "unknown-format", 1),
        (b'{\n"name": "\xb5"}', "encoding", 2),
        (b'{\n"a": 1,\n}', "invalid-json", 3),
        (b'{"a": "\\ud800"}', "invalid-json", 1),
        (gzip.compress(TEXT.encode())[:-20], "unreadable", None),
        (gzip.compress(b" " * 2**26), "too-large", None),
        (b"[" * 100_000, "too-deep", 1),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unreadable_files_report_cause(content, code, line, tmp_path):
    (problem,) = validate_content(tmp_path, content)
    assert (problem.code, problem.line, problem.file) == (code, line, str(tmp_path / "spec.json"))


def test_missing_or_oversized_file_does_not_stop_others(tmp_path, monkeypatch, examples):
    monkeypatch.setattr(document, "MAX_BYTES", 1000)
    result = sm.validate(
        [tmp_path / "absent", tmp_path, FULL_SPEC_PATH, examples / "counting.json"]
    )
    assert [problem.code for problem in result.problems][::2] == ["unreadable", "too-large"]
    assert len(result.problems) == 3 and json.dumps(result.to_dict())


@pytest.mark.parametrize("line_ending", ["\n", "\r\n"])
def test_problems_report_line_numbers(line_ending, tmp_path):
    text = TEXT.replace('"lo": [48, 39]', '"lo": [48,\n"{[,"]').replace(
        '"trials": 100', '"trial": 99'
    )
    text = text.replace('"observed": 24,', '"observed": 24,\n"observed": 25,')
    findings = validate_content(tmp_path, text.replace("\n", line_ending))
    assert [problem.code for problem in findings] == ["wrong-type", "duplicate-key", "unknown-key"]
    for problem, token in zip(findings, ('"{[,"', "25", '"trial"'), strict=True):
        assert token in text.splitlines()[problem.line - 1]


def test_duplicate_keys_inside_lists(tmp_path):
    text = json.dumps(create_workspace()).replace('"lo": 0.85', '"lo": 0.85, "l\\u006f": 0.9')
    (problem,) = validate_content(tmp_path, text)
    assert problem.pointer == "/channels/0/samples/1/modifiers/2/data/lo"
    assert "sample 'top', modifier 'jes'" in problem.message


@pytest.mark.parametrize(
    "formula",
    ["9**9**9", '__import__("os")', "(" * 100_000, "(" * 9000, "-" * 9000 + "1", "1/0", ""],
    ids=lambda formula: formula[:16],
)
def test_malicious_formulas_are_rejected(formula):
    spec = {"specmodel": 1, "channels": {"a": {"samples": {"b": {"yields": formula}}}}}
    (problem,) = sm.validate(spec).problems
    assert (problem.code, problem.pointer) == ("invalid-formula", "/channels/a/samples/b/yields")


@pytest.mark.parametrize(
    "formula",
    ["-x**2", "2**-x", "x**y**2", "x - y - 1", "x / y / 2", "-x * -y", "atan2(x, y) + 1e-1 * pi"],
)
def test_formulas_have_usual_precedence(formula):
    values = {"x": 1.5, "y": 0.7}
    assert parse_formula(formula).evaluate(values) == eval(formula, vars(math) | values)


@settings(max_examples=300)
@given(
    st.lists(st.sampled_from([*"+-*/^(),.`[] xe09²٣", "**", "exp(", "min(", "1e999"]), max_size=12)
)
def test_any_text_parses_or_reports_position(pieces):
    try:
        formula = parse_formula("".join(pieces))
    except FormulaError as error:
        assert "at character" in str(error)
    else:
        assert isinstance(formula.evaluate(dict.fromkeys(formula.names, 0.5)), float)


def check_mutant(data):
    result = sm.validate(document.Document("mutant", json.dumps(data, indent=1), data))
    assert all(problem.line and problem.message for problem in result.problems)
    if result.valid:
        spec = sm.load(data)
        assert sm.digest(spec) == sm.digest(sm.load(spec.to_dict()))
        sm.compile(spec)
    else:
        with pytest.raises(sm.SpecError):
            sm.load(data)


ORIGINALS = [
    json.loads(TEXT),
    create_workspace({"name": "stat", "sigmas": [1, 2, 3], "fixed": False}),
]


@pytest.mark.parametrize("original", ORIGINALS, ids=["native", "workspace"])
@settings(max_examples=150)
@given(st.randoms(use_true_random=True))
def test_mutants_compile_or_get_located_errors(original, random):
    check_mutant(mutate_document(original, random.choice))


def test_user_schema(tmp_path):
    rule = {"required": ["description"], "description": "Say what each channel is."}
    rules = {
        "properties": {"channels": {"additionalProperties": {"$ref": "#/$defs/channel"}}},
        "$defs": {"channel": rule},
    }
    first, second = validate_content(tmp_path, TEXT, schema=rules)
    assert (second.code, second.pointer) == ("schema", "/channels/control")
    assert "signal_region" in TEXT.splitlines()[first.line - 1] and "Say what" in first.message


def test_user_schema_rejects_external_references(tmp_path):
    (tmp_path / "other.json").write_text("{}")
    for rules in ({"$ref": (tmp_path / "other.json").as_uri()}, {"type": 3}, {"$ref": "#"}):
        assert [problem.code for problem in validate_content(tmp_path, TEXT, schema=rules)] == [
            "invalid-schema"
        ]


@pytest.mark.parametrize("encode", [bytes, gzip.compress])
def test_small_file_reserves_little_memory(encode, examples, tmp_path):
    (path := tmp_path / "model").write_bytes(encode((examples / "h4l.json").read_bytes()))
    sm.load(path)
    tracemalloc.start()
    sm.load(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2e6
