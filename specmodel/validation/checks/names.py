"""Checks of names: each is declared once, and none depends on itself."""

import graphlib
from collections.abc import Iterator

from specmodel._utils.findings import Finding, JsonPath, create_finding, format_repr, suggest_remedy
from specmodel.expressions import find_constants, quote
from specmodel.validation.checks.validation_context import ValidationContext


def check_name_clashes(context: ValidationContext) -> Iterator[Finding]:
    spec = context.spec
    for name in spec.definitions:
        if name in context.parameters or name in context.bin_set_uses:
            message = "a parameter has this name too; rename one."
            yield create_finding("name-clash", ("definitions", name), message)
    for name, (first, *_) in context.bin_set_uses.items():
        if name in spec.parameters:
            message = (
                f"a {first.modifier.type} defines its own parameters, "
                f"so {format_repr(name)} cannot also be declared; rename one, "
                f"or adjust a bin as {format_repr(name + '[0]')}."
            )
            yield create_finding("name-clash", first.path, message)
    for name in spec.parameters:
        set_name = name.rpartition("[")[0]
        if set_name in context.bin_set_uses and not (
            name in context.per_bin_names or context.is_hidden_by_error(name)
        ):
            message = f"there is no such bin.{_describe_bin_names(context, set_name)}"
            yield create_finding("undeclared-name", ("parameters", name), message)


def check_references(context: ValidationContext) -> Iterator[Finding]:
    parameters, definitions = context.parameters, context.spec.definitions
    for path, formula in context.formulas:
        for name in context.list_formula_names(path, formula):
            if name not in definitions:
                yield from check_parameter_declared(context, path, name, is_in_formula=True)
        for name in find_constants(formula):
            if name in parameters or name in definitions:
                message = f"{name} in a formula is the constant; write {quote(name)} for your name."
                yield create_finding("name-clash", path, message)
    for site in context.all_sites:
        if not site.effects.varied_parameters <= parameters.keys():
            for variation in site.effects.rates + site.effects.shapes + site.effects.bin_rates:
                yield from check_parameter_declared(
                    context, (*site.path, "modifiers", variation.key), variation.parameter
                )


def check_parameter_declared(
    context: ValidationContext, path: JsonPath, name: str, is_in_formula: bool = False
) -> Iterator[Finding]:
    """Yield a finding at `path` unless `name` is a declared parameter."""
    if name in context.parameters or context.is_hidden_by_error(name):
        return
    set_name = name if name in context.bin_set_uses else name.rpartition("[")[0]
    if set_name in context.bin_set_uses:
        remedy = _describe_bin_names(context, set_name)
    elif name in context.spec.definitions:
        remedy = " It is a definition, but a parameter is required here."
    else:
        declared = [*context.spec.parameters, *(context.spec.definitions if is_in_formula else ())]
        remedy = suggest_remedy(name, declared, "Add it to 'parameters'.")
        to_quote = [
            candidate
            for candidate in declared
            if candidate.startswith(name) and quote(candidate) != candidate
        ]
        if is_in_formula and to_quote:
            remedy += f" In a formula, write {format_repr(to_quote[0])} as {quote(to_quote[0])}."
    yield create_finding(
        "undeclared-name", path, f"{format_repr(name)} is not a declared parameter.{remedy}"
    )


def _describe_bin_names(context: ValidationContext, set_name: str) -> str:
    lists = (names for (_, name), names in (context.components or {}).items() if name == set_name)
    last = max(len({name for names in lists for name in names}) - 1, 0)
    return (
        f" {format_repr(set_name)} has a parameter for each bin, "
        f"from {set_name}[0] to {set_name}[{last}]."
    )


def check_definition_cycles(context: ValidationContext) -> Iterator[Finding]:
    try:
        context.sort_definitions()
    except graphlib.CycleError as error:
        cycle = error.args[1][::-1]
        chain = " uses ".join(map(format_repr, cycle[:10])) + " and so on" * (len(cycle) > 10)
        message = f"it depends on itself: {chain}. Break the cycle."
        yield create_finding("cyclic-definition", ("definitions", cycle[0]), message)


def check_not_empty(context: ValidationContext) -> Iterator[Finding]:
    spec = context.spec
    has_constraint = any(parameter.constraint for parameter in spec.parameters.values())
    if not (spec.channels or spec.auxiliary or has_constraint or context.invalid_parts):
        yield create_finding(
            "missing-key", (), "the spec has no measurement; add 'channels' or 'auxiliary'."
        )
