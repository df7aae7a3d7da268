"""Converts HS3 functions and interpolations to formulas."""

import math
from typing import Protocol

from specmodel._utils.findings import format_repr
from specmodel.expressions.rate_interpolation import format_rate_factor
from specmodel.formats.hs3.entry import JsonNode

#: Native interpolation codes, by ROOT's code and by the standard's (type, in, out).
INTERPOLATIONS = {
    "normsys": {
        **dict.fromkeys([4, 5, ("mult", "poly6", "exp")], "code4"),
        **dict.fromkeys([1, ("mult", "exp", None), ("mult", "exp", "exp")], "code1"),
    },
    "histosys": {
        **dict.fromkeys([4, ("add", "poly6", "poly1")], "code4p"),
        **dict.fromkeys([2, 3, ("add", "poly2", "poly1")], "code2"),
        **dict.fromkeys([0, ("add", "poly1", None), ("add", "poly1", "poly1")], "code0"),
    },
}


class OperandFormatter(Protocol):
    """Resolves the names that an HS3 function refers to."""

    def format_operand(self, reference: JsonNode, /) -> str: ...

    def translate_expression(self, entry: JsonNode, /) -> str: ...


def read_interpolation(entry: JsonNode, kind: str) -> str:
    """Return the native interpolation code that `entry` specifies for a `kind` modifier."""
    if isinstance(entry.value, dict):
        key: object = (entry.type, entry["in"].text, entry["out"].text if entry["out"] else None)
    else:
        key = entry.number if entry else 4
    if key not in INTERPOLATIONS[kind]:
        entry.raise_unsupported(f"a {kind} with the interpolation {format_repr(entry.value)}")
    return INTERPOLATIONS[kind][key]


def format_function(model: OperandFormatter, function: JsonNode) -> str:
    """Return `function` as a formula that uses the file's variable names."""
    kind = function.type

    def format_operands(key: str) -> list[str]:
        return list(map(model.format_operand, function[key]))

    if kind in ("generic", "generic_function"):
        return model.translate_expression(function)
    if kind in ("sum", "product"):
        terms = format_operands("summands") if kind == "sum" else format_operands("factors")
        return (" + " if kind == "sum" else " * ").join(terms) or str(int(kind == "product"))
    if kind == "weighted_sum":
        samples = format_operands("samples")
        if len(samples) != len(coefficients := format_operands("coefficients")):
            function.raise_unsupported("a weighted sum without a coefficient for each term")
        return " + ".join(map("{} * {}".format, coefficients, samples, strict=False))
    if kind == "polynomial":
        return format_polynomial(model, function)
    if kind == "interpolation0d":
        nominal, names = function["nom"].number, format_operands("vars")
        interpolation_entries = list(function["interpolations"]) or list(
            function["interpolationCodes"]
        )
        if len(interpolation_entries) not in (1, len(names)) and names:
            function.raise_unsupported("an interpolation0d that does not state each interpolation")
        interpolations = [
            read_interpolation(entry, "normsys") for entry in interpolation_entries
        ] * len(names)
        highs, lows = (_read_ratios(function[key], len(names), nominal) for key in ("high", "low"))
        return " * ".join(
            [
                repr(nominal),
                *map(format_rate_factor, names, highs, lows, interpolations, strict=False),
            ]
        )
    if kind == "CMS::process_normalization":
        logs = zip(
            function["logKappa"].read_numbers(len(format_operands("thetaList"))),
            format_operands("thetaList"),
            strict=True,
        )
        factors = [f"exp({log!r} * {name})" for log, name in logs]
        pairs, names = _read_pairs(function["logAsymmKappa"]), format_operands("asymmThetaList")
        if len(pairs) != len(names) or any(abs(log) > 100 for pair in pairs for log in pair):
            function["logAsymmKappa"].raise_error(
                "give a pair of logarithms for each.", "wrong-length"
            )
        for name, (low, high) in zip(names, pairs, strict=True):
            factors.append(format_rate_factor(name, math.exp(high), math.exp(low), "combine"))
        return " * ".join(
            [repr(function["nominalValue"].number), *factors, *format_operands("otherFactorList")]
        )
    function.raise_unsupported(f"a function of type {format_repr(kind)}")


def format_polynomial(model: OperandFormatter, entry: JsonNode) -> str:
    x = model.format_operand(entry["x"])
    terms = enumerate(map(model.format_operand, entry["coefficients"]))
    return " + ".join(
        coefficient + f" * {x}**{power}" * (power > 0) for power, coefficient in terms
    )


def _read_ratios(values: JsonNode, length: int, nominal: float) -> list[float]:
    if not all(1e-100 * nominal < value < 1e100 * nominal for value in values.read_numbers(length)):
        values.raise_error("the variations and the nominal value must be positive.", "out-of-range")
    return [value / nominal for value in values.read_numbers()]


def _read_pairs(entry: JsonNode) -> list[list[float]]:
    """Read pairs of numbers from a nested or a flat list."""
    items = list(entry)
    if items and isinstance(items[0].value, list):
        return [item.read_numbers(2) for item in items]
    values = [item.number for item in items]
    return [list(pair) for pair in zip(values[::2], values[1::2], strict=False)]
