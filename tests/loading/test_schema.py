"""The shipped JSON Schema is current, and agrees with the models."""

import json

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import specmodel as sm
from specmodel.schema import FILE_NAME, generate_json_schema
from tests.helpers.paths import REPOSITORY_ROOT
from tests.helpers.spec_edits import edit_full_spec, mutate_document

SHIPPED_SCHEMA = json.loads((REPOSITORY_ROOT / "schemas" / FILE_NAME).read_text("utf-8"))
VALIDATOR = jsonschema.Draft202012Validator(SHIPPED_SCHEMA)
STRUCTURAL_ERROR_CODES = {"missing-key", "unknown-key", "unknown-choice", "wrong-type"}


def test_schema_is_current():
    VALIDATOR.check_schema(SHIPPED_SCHEMA)
    assert generate_json_schema() == SHIPPED_SCHEMA, "run: python -m specmodel.schema"


def test_every_field_is_described():
    for name, definition in {"Spec": SHIPPED_SCHEMA, **SHIPPED_SCHEMA["$defs"]}.items():
        for key, field in definition.get("properties", {}).items():
            assert key == "type" or field is True or "description" in field, (name, key)


def test_examples_satisfy_schema(examples):
    specs = [json.loads(path.read_text("utf-8")) for path in examples.glob("*.json")]
    for spec in [edit_full_spec(), *(spec for spec in specs if "specmodel" in spec)]:
        VALIDATOR.validate(spec)


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("/specmodel", 2),
        ("/analyses/range/cl", 2),
        ("/analyses/range/mu", 1),
        ("/auxiliary/tag/trials", 0),
        ("/channels/control/observed", [-1]),
        ("/channels/control/observed", []),
    ],
)
def test_schema_enforces_field_constraints(path, value):
    assert not VALIDATOR.is_valid(edit_full_spec((path, value)))


@settings(max_examples=120)
@given(st.randoms(use_true_random=True))
def test_schema_agrees_with_validate(random):
    data = mutate_document(edit_full_spec(), random.choice)
    errors = [problem for problem in sm.validate(data).problems if problem.severity == "error"]
    if not VALIDATOR.is_valid(data):
        assert errors
    else:
        structural_errors = [
            problem
            for problem in errors
            if problem.code in STRUCTURAL_ERROR_CODES and problem.pointer
        ]
        assert all("too large" in problem.message for problem in structural_errors)
