"""The table of limits in docs/spec.md states the caps that the code enforces."""

import re
from typing import Annotated

from pydantic import PydanticUserError, TypeAdapter
from pydantic_core import PydanticOmit

from specmodel.analyses.registry import ANALYSES, find_analysis
from specmodel.formats import document, tables
from specmodel.jobs.select_events import EventOptions
from specmodel.loading import patches
from tests.helpers.paths import REPOSITORY_ROOT

SPEC_PAGE = (REPOSITORY_ROOT / "docs" / "spec.md").read_text()
SECTION = SPEC_PAGE.partition("## Files and limits")[2].partition("\n## ")[0]


def find_maxima(schema):
    if isinstance(schema, dict):
        yield from [schema["maximum"]] if "maximum" in schema else []
        schema = list(schema.values())
    for child in schema if isinstance(schema, list) else ():
        yield from find_maxima(child)


def get_enforced_caps():
    models = [(name, find_analysis(name).options) for name in ANALYSES]
    for command, model in [*models, ("select", EventOptions)]:
        for option, field in model.model_fields.items():
            try:
                annotation = Annotated[field.annotation, *field.metadata, None]
                schema = TypeAdapter(annotation).json_schema()
            except PydanticUserError, PydanticOmit:  # An executor has no JSON form.
                continue
            # A maximum of 1 is the range of a probability.
            yield from ((command, option, cap) for cap in find_maxima(schema) if cap != 1)


def get_documented_caps():
    for line in re.findall(r"(?m)^\| (`.*) \| (`.*) \| ([\d,]+) \|$", SECTION):
        options, commands = (re.findall(r"`(\w+)`", cell) for cell in line[:2])
        cap = int(line[2].replace(",", ""))
        yield from ((command, option, cap) for command in commands for option in options)


def test_table_lists_exactly_caps_on_options():
    assert set(get_documented_caps()) == set(get_enforced_caps())


def test_table_lists_caps_on_files():
    for row in (
        f"| A file | {document.MAX_BYTES // 2**30} GiB |",
        f"| Nesting of JSON | {document.MAX_DEPTH} levels |",
        f"| Data copied by a patch's `copy` operations | {patches.MAX_COPIED_BYTES // 2**20} MiB |",
        f"| An event file | {tables.MAX_ROW_COUNT:,} rows |",
    ):
        assert row in SECTION
