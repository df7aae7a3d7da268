"""A `--schema` may refer to files relative to it, and to nothing else."""

import json

import pytest

import specmodel as sm

SPEC = {"specmodel": 1, "channels": {"c": {"observed": 1, "samples": {"s": {"yields": 1}}}}}
RULE = {"required": ["metadata"]}


def get_schema_problems(directory, files):
    for name, content in files.items():
        (path := directory / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(content))
    problems = sm.validate(SPEC, schema=directory / next(iter(files))).problems
    return [problem for problem in problems if problem.severity == "error"]


@pytest.mark.parametrize(
    "files",
    [
        {"rules.json": {"$ref": "common.json"}, "common.json": RULE},
        {"rules.json": {"$ref": "./a%20b.json#/$defs/x"}, "a b.json": {"$defs": {"x": RULE}}},
        {
            "my rules/rules.json": {"allOf": [{"$ref": "../shared/a.json"}]},
            "shared/a.json": {"$ref": "b.json"},
            "shared/b.json": RULE,
        },
        {
            "rules.json": {"$id": "https://example.invalid/v1/rules", "$ref": "common.json"},
            "common.json": RULE,
        },
        {
            "rules.json": {"$schema": "http://json-schema.org/draft-07/schema#", "$ref": "a.json"},
            "a.json": RULE,
        },
        {"rules.json": {"$id": "urn:group:rules", "$ref": "#/$defs/x", "$defs": {"x": RULE}}},
    ],
)
def test_relative_reference_is_resolved(tmp_path, files):
    (problem,) = get_schema_problems(tmp_path, files)
    assert problem.code == "schema" and "'metadata' is a required" in problem.message


@pytest.mark.parametrize("reference", ["absent.json", "{path}", "file://{path}", "other:a.json"])
def test_other_references_are_rejected(tmp_path, reference):
    files = {"rules.json": {"$ref": reference.format(path=tmp_path / "a.json")}, "a.json": RULE}
    (problem,) = get_schema_problems(tmp_path, files)
    assert problem.code == "invalid-schema" and "nothing is fetched" in problem.message


def test_error_in_referenced_schema_names_its_file(tmp_path):
    files = {"rules.json": {"$ref": "a.json"}, "a.json": {"required": 1}}
    (problem,) = get_schema_problems(tmp_path, files)
    assert (problem.code, problem.file) == ("invalid-schema", str(tmp_path / "a.json"))
