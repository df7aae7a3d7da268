"""The JSON Schema of a spec, from its models. `python -m specmodel.schema` rewrites schemas/."""

import json
from pathlib import Path
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from specmodel.analyses.registry import ANALYSES, find_analysis
from specmodel.spec.model import FORMAT_VERSION, Spec

FILE_NAME = f"specmodel-{FORMAT_VERSION}.schema.json"


class _SchemaGenerator(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def tagged_union_schema(self, schema: Any) -> Any:
        # OpenAPI's `discriminator` is not part of JSON Schema.
        generated = super().tagged_union_schema(schema)
        generated.pop("discriminator", None)
        return generated


def generate_json_schema() -> dict[str, Any]:
    """Return the JSON Schema (2020-12) of per-field rules. `validate` checks cross-field rules."""
    options = {name: find_analysis(name).options for name in ANALYSES}
    models = [(model, "validation") for model in dict.fromkeys([Spec, *options.values()])]
    references, generated = models_json_schema(models, schema_generator=_SchemaGenerator)  # type: ignore[arg-type]
    definitions = generated["$defs"]
    definition_names = {
        model: ref["$ref"].rpartition("/")[2] for (model, _), ref in references.items()
    }
    entry = definitions["AnalysisEntry"]
    common_properties = dict.fromkeys(entry["properties"], True)
    entry["properties"]["type"] = {"enum": list(ANALYSES), "description": "The command."}
    entry["allOf"] = []
    for name, model in options.items():
        definitions[definition_names[model]]["properties"] |= common_properties
        type_condition = {"properties": {"type": {"const": name}}, "required": ["type"]}
        entry["allOf"].append({"if": type_condition, "then": references[model, "validation"]})
    root = definitions.pop(definition_names[Spec])
    return {"$schema": _SchemaGenerator.schema_dialect, **root, "$defs": definitions}


def format_json_schema() -> str:
    return json.dumps(generate_json_schema(), indent=2, ensure_ascii=False) + "\n"


if __name__ == "__main__":
    path = Path(__file__).parent.parent / "schemas" / FILE_NAME
    path.write_text(format_json_schema(), encoding="utf-8")
    print(f"wrote {path}")
