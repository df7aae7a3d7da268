"""The tokens of formulas, and edits of formula text that need no parse tree."""

import math
import re
from collections.abc import Callable

CONSTANTS = {"pi": math.pi}

_IDENTIFIER = r"[^\W\d]\w*(?:\[\d+\])?"
TOKEN = re.compile(
    rf"(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)|(?P<name>{_IDENTIFIER})"
    r"|(?P<quoted>`(?:[^`]|``)+`)|(?P<symbol>\*\*|\S)"
)
_OPENING_PARENTHESIS = re.compile(r"\s*\(")


def quote(name: str) -> str:
    """`name` as a formula spells it: in backticks unless it is a plain identifier."""
    if re.fullmatch(_IDENTIFIER, name) and name not in CONSTANTS:
        return name
    return "`" + name.replace("`", "``") + "`"


def unquote_name(token: str) -> str:
    """The name that a `token` in backticks spells."""
    return token[1:-1].replace("``", "`")


def find_constants(source: str) -> list[str]:
    """The named constants that the formula `source` uses."""
    if not any(name in source for name in CONSTANTS):
        return []
    return [token[0] for token in TOKEN.finditer(source) if token[0] in CONSTANTS]


def normalize_formula(source: str, format_number: Callable[[float], str]) -> str:
    """The well-formed `source` without white space, and with `format_number` for each number."""
    return "".join(
        format_number(float(token[0])) if token.lastgroup == "number" else token[0]
        for token in TOKEN.finditer(source)
    )


def substitute_names(source: str, get_replacement: Callable[[str], str]) -> str:
    """The well-formed `source` with `get_replacement(name)` for each name, in the same layout."""

    def replace_token(token: re.Match[str]) -> str:
        if token.lastgroup == "quoted":
            return get_replacement(unquote_name(token[0]))
        is_call = _OPENING_PARENTHESIS.match(source, token.end())
        is_name = token.lastgroup == "name" and not is_call and token[0] not in CONSTANTS
        return get_replacement(token[0]) if is_name else token[0]

    return TOKEN.sub(replace_token, source)
