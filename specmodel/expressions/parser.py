"""A recursive-descent parser from formula text to the expression graph. Nothing is executed."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple, NoReturn

from specmodel.errors import suggest_name
from specmodel.expressions.formula import Formula
from specmodel.expressions.graph import Symbol, Value, apply_operation
from specmodel.expressions.operations import FUNCTIONS
from specmodel.expressions.tokens import CONSTANTS, TOKEN, unquote_name

MAX_LENGTH = 20_000
MAX_NESTING = 100
_SUM_OPERATORS = {"+": "add", "-": "sub"}
_PRODUCT_OPERATORS = {"*": "mul", "/": "div"}


class FormulaError(ValueError):
    """A formula is malformed. Inside a spec it is reported with its JSON path."""


class FormulaString(str):
    """Text that is known to be a formula, and not a name or a label. It is parsed only once."""

    __slots__ = ("parsed",)

    def __init__(self, text: str) -> None:
        self.parsed = _parse_source(text)

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return FormulaString, (str(self),)


def parse_formula(source: str | float) -> Formula:
    """Parse `source` and fold its constant parts. Raises FormulaError if it is malformed."""
    return source.parsed if isinstance(source, FormulaString) else _parse_source(source)


@lru_cache(maxsize=4096)
def _parse_source(source: str | float) -> Formula:
    if not isinstance(source, str):
        return Formula((float(source),))
    if len(source) > MAX_LENGTH:
        raise FormulaError(
            f"the formula has {len(source):,} characters and the limit is {MAX_LENGTH:,}; "
            "move parts of it to 'definitions'"
        )
    return _Parser(source).parse_all()


class _Token(NamedTuple):
    kind: str | None  # None at the end of the source
    text: str
    column: int


class _Parser:
    """Each `parse_*` method appends its subtree to `nodes` in post-order, and returns its root."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.tokens = (_Token(m.lastgroup, m[0], m.start() + 1) for m in TOKEN.finditer(source))
        self.end_token = _Token(None, "", len(source) + 1)
        self.token = next(self.tokens, self.end_token)
        self.nodes: list[Value] = []
        self.names: dict[str, None] = {}
        self.depth = 0

    def take_token(self) -> _Token:
        token, self.token = self.token, next(self.tokens, self.end_token)
        return token

    def require_token(self, text: str, description: str) -> None:
        if self.token.text != text:
            self.raise_unexpected(description)
        self.take_token()

    def raise_error(self, problem: str, token: _Token) -> NoReturn:
        excerpt = self.source if len(self.source) <= 80 else self.source[:77] + "..."
        raise FormulaError(f"in the formula {excerpt!r}, at character {token.column}: {problem}")

    def raise_unexpected(self, expected: str) -> NoReturn:
        actual = repr(self.token.text) if self.token.kind else "the end"
        self.raise_error(f"expected {expected} but found {actual}", self.token)

    def add_number(self, value: float, token: _Token) -> Value:
        if not math.isfinite(value):
            problem = f"{token.text!r} gives no finite number here; change the constants"
            self.raise_error(problem, token)
        self.nodes.append(value)
        return value

    def add_name(self, name: str) -> Value:
        self.names[name] = None
        self.nodes.append(Symbol("name", (), name))
        return self.nodes[-1]

    def add_operation(self, name: str, token: _Token, *operands: Value) -> Value:
        node = apply_operation(name, *operands)
        if isinstance(node, Symbol):
            self.nodes.append(node)
            return node
        del self.nodes[-len(operands) :]
        return self.add_number(node, token)

    def parse_all(self) -> Formula:
        self.parse_sum()
        if self.token.kind:
            self.raise_unexpected("an operator (+ - * / **)")
        return Formula(tuple(self.nodes), tuple(self.names))

    def parse_chain(self, parse_operand: Callable[[], Value], operators: dict[str, str]) -> Value:
        left = parse_operand()
        while self.token.text in operators:
            token = self.take_token()
            left = self.add_operation(operators[token.text], token, left, parse_operand())
        return left

    def parse_sum(self) -> Value:
        return self.parse_chain(self.parse_product, _SUM_OPERATORS)

    def parse_product(self) -> Value:
        return self.parse_chain(self.parse_factor, _PRODUCT_OPERATORS)

    def parse_factor(self) -> Value:
        self.depth += 1
        if self.depth > MAX_NESTING:
            problem = f"it nests deeper than {MAX_NESTING}; move parts to 'definitions'"
            self.raise_error(problem, self.token)
        if self.token.text in _SUM_OPERATORS:
            token, node = self.take_token(), self.parse_factor()
            if token.text == "-":
                node = self.add_operation("neg", token, node)
        else:
            node = self.parse_atom()
            if self.token.text in ("**", "^"):
                node = self.add_operation("pow", self.take_token(), node, self.parse_factor())
        self.depth -= 1
        return node

    def parse_atom(self) -> Value:
        if self.token.text == "(":
            self.take_token()
            node = self.parse_sum()
            self.require_token(")", "')'")
            return node
        if self.token.kind in (None, "symbol"):
            self.raise_unexpected("a number, a name or '('")
        token = self.take_token()
        if token.kind == "number":
            return self.add_number(float(token.text), token)
        if token.kind == "quoted":
            return self.add_name(unquote_name(token.text))
        if self.token.text == "(":
            return self.parse_call(token)
        if token.text in CONSTANTS:
            return self.add_number(CONSTANTS[token.text], token)
        return self.add_name(token.text)

    def parse_call(self, function: _Token) -> Value:
        name = function.text
        if name not in FUNCTIONS:
            remedy = suggest_name(name, FUNCTIONS) or f" Use one of {', '.join(FUNCTIONS)}."
            self.raise_error(f"{name!r} is not a known function.{remedy}", function)
        self.take_token()
        operands = [self.parse_sum()]
        while len(operands) < FUNCTIONS[name].arity:
            self.require_token(",", f"',' and a second argument of {name}")
            operands.append(self.parse_sum())
        self.require_token(")", "')'")
        return self.add_operation(name, function, *operands)
