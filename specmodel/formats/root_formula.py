"""Translates between native formulas and ROOT's, which datacards and HS3 files use."""

import operator
import re
from collections.abc import Callable, Sequence

from specmodel.expressions import FormulaError, Operation, parse_formula, quote

_TOKEN = re.compile(
    r"(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?)|(?:@|x\[)(?P<position>\d{1,9})\]?"
    r"|(?P<name>(?:TMath::|std::)?[^\W\d]\w*)(?P<call>\s*\((?P<bare>\s*\))?)?"
)
_FUNCTION_ALIASES = {"power": "pow", "fabs": "abs", "ln": "log"}
_INTEGER_OPERATIONS: dict[str, Callable[..., int]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "abs")},
    "div": operator.floordiv,
    "min": min,
    "max": max,
}


def translate_from_root(text: str, arguments: Sequence[str] = ()) -> str:
    """Translate a formula in which @N stands for `arguments[N]`, with all numbers as floats.

    Raises FormulaError for unsupported syntax. `find_integer_mismatch` tells whether ROOT
    would give the result another value.
    """

    def translate_token(token: re.Match[str]) -> str:
        if token["position"]:
            if int(token["position"]) >= len(arguments):
                raise FormulaError(f"{token[0]} is past the {len(arguments)} arguments given")
            return quote(arguments[int(token["position"])])
        if token["number"]:
            return token[0]
        name = token["name"].rpartition(":")[2]
        if token["call"] and token["bare"]:
            return "pi" if name.lower() == "pi" else token[0]
        if token["call"]:
            return _FUNCTION_ALIASES.get(name.lower(), name.lower()) + "("
        return {"PI": "pi", "EULER": "exp(1)"}.get(name, name)

    formula = _TOKEN.sub(translate_token, text)
    parse_formula(formula)
    return formula


def find_integer_mismatch(text: str) -> str | None:
    """Describe the first place where C++ integer arithmetic differs from floating-point.

    ROOT compiles a formula as C++, so an integer literal is an `int`, and so is any sum, product,
    quotient, `abs`, `min` or `max` of integers. A power is always a `double`. `text` must be a
    formula that `translate_from_root` accepts.
    """
    mismatches: list[str] = []

    def mark_integer(token: re.Match[str]) -> str:
        """Write an integer as a quoted name, which the parser does not fold into a constant."""
        if (token["number"] or "").isdecimal():
            digits = token[0].lstrip("0") or "0"
            if token[0].startswith("0") and digits not in set("01234567"):
                mismatches.append(f"ROOT reads {token[0]} as an octal number; write {digits}")
            return f"`{digits}`" if len(digits) < 19 else "z"
        if not token["call"] or token["bare"]:
            return "z"
        name = token["name"].rpartition(":")[2].lower()
        return "exp(" if name == "fabs" else f"{_FUNCTION_ALIASES.get(name, name)}("

    def apply_operation(operation: Operation, *operands: int | None) -> int | None:
        integers = [operand for operand in operands if operand is not None]
        if len(integers) < len(operands) or operation.name not in _INTEGER_OPERATIONS:
            return None
        if operation.name == "div" and integers[1] and integers[0] % integers[1]:
            numerator, denominator = integers
            mismatches.append(
                f"the division {numerator}/{denominator} is of integers, so ROOT takes it as the "
                f"whole number {int(numerator / denominator)}; write that, or give an operand "
                f"a decimal point, as in {numerator}.0/{denominator}"
            )
        if mismatches or (operation.name == "div" and not integers[1]):
            return None
        result = _INTEGER_OPERATIONS[operation.name](*integers)
        bit_count = 31 if max(map(abs, integers)) < 2**31 else 63
        if abs(result) >= 2**bit_count:
            mismatches.append(f"{result} overflows ROOT's integers; add a decimal point")
        return result

    marked = parse_formula(_TOKEN.sub(mark_integer, text))
    marked.fold_tree(
        lambda _: None, lambda name: int(name) if name.isdecimal() else None, apply_operation
    )
    return mismatches[0] if mismatches else None


def translate_to_root(formula: str | float, format_name: Callable[[str], str]) -> str:
    """Return `formula` in ROOT syntax, fully parenthesized and with floating-point literals."""

    return parse_formula(formula).fold_tree(
        lambda x: repr(x) if x >= 0 else f"({x!r})", format_name, Operation.format_for_root
    )
