"""The digest is RFC 8785 of the model, and of nothing else."""

import hashlib
import json

import pytest
import rfc8785
from hypothesis import example, given, settings
from hypothesis import strategies as st

import specmodel as sm
from specmodel.spec.digest import encode_canonical
from tests.helpers.spec_edits import FULL_SPEC_PATH, REGION_POINTER, TOP_POINTER, edit_full_spec

NUMBERS = st.floats(allow_nan=False, allow_infinity=False)
POWERS = [m * 10.0**n for n in range(-9, 24) for m in (1, -1.25, 1 / 3)]


@settings(max_examples=200)
@example([0.0, -0.0, 5e-324, 2.0**53, 100.0, *POWERS])
@given(st.lists(NUMBERS, min_size=2))
def test_numbers_are_canonical(numbers):
    assert encode_canonical(tuple(numbers)) == rfc8785.dumps(numbers)
    assert [encode_canonical(number) for number in numbers] == [
        rfc8785.dumps(number) for number in numbers
    ]


@settings(max_examples=100)
@example({"\U0001f600": "\x7f\u2028", "\ufb33": '1.0,"\\\x1f\b'})
@given(st.dictionaries(st.text(), st.text() | NUMBERS))
def test_keys_and_text_are_canonical(members):
    assert encode_canonical(members) == rfc8785.dumps(members)


def test_digest_matches_documented_algorithm(examples):
    data = json.loads((examples / "counting.json").read_text())
    model = {key: data[key] for key in ("specmodel", "parameters", "channels", "hypotheses")}
    expected = hashlib.sha256(rfc8785.dumps(model | {"poi": "s"})).hexdigest()
    assert sm.digest(sm.load(data)) == expected


@pytest.mark.parametrize(
    ("path", "value", "is_unchanged"),
    [
        (f"{REGION_POINTER}/observed", [53.0, 4.4e1], True),
        ("/channels/control/observed", [24], True),
        ("/definitions/twice", " 2.0*rate", True),
        (f"{TOP_POINTER}/modifiers/scale/interpolation", "code4", True),
        (f"{TOP_POINTER}/description", "Top quarks.", True),
        ("/name", "other", True),
        ("/metadata", {"licence": "CC0"}, True),
        ("/analyses", {}, True),
        (f"{REGION_POINTER}/observed", [44, 53], False),
        (f"{REGION_POINTER}/blind", True, False),
        (f"{TOP_POINTER}/floor", 0, False),
        (f"{TOP_POINTER}/modifiers/scale/hi", 1.1000000000000003, False),
        (f"{TOP_POINTER}/modifiers/scale/interpolation", "code1", False),
        ("/definitions/twice", "3 * rate", False),
        ("/parameters/slope/min", 0, False),
        ("/parameters/mu/prior/max", 30, False),
    ],
)
def test_digest_changes_only_with_model_content(path, value, is_unchanged):
    assert (
        sm.digest(sm.load(edit_full_spec((path, value)))) == sm.digest(sm.load(FULL_SPEC_PATH))
    ) == is_unchanged


def test_digest_ignores_key_order_and_blind_counts():
    blind = (f"{REGION_POINTER}/blind", True)
    reversed_data = json.loads(
        json.dumps(edit_full_spec(blind)), object_pairs_hook=lambda p: dict(p[::-1])
    )
    other_counts = edit_full_spec(blind, (f"{REGION_POINTER}/observed", [1, 2]))
    assert sm.digest(sm.load(reversed_data)) == sm.digest(sm.load(other_counts))
