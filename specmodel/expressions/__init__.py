"""The expression language: one parser, one graph and one table of operations."""

from specmodel.expressions.formula import Formula
from specmodel.expressions.graph import Symbol, Value, apply_operation, fold_graph
from specmodel.expressions.operations import FUNCTIONS, OPERATIONS, Operation
from specmodel.expressions.parser import FormulaError, FormulaString, parse_formula
from specmodel.expressions.tokens import (
    CONSTANTS,
    find_constants,
    normalize_formula,
    quote,
    substitute_names,
)

__all__ = [
    "CONSTANTS",
    "FUNCTIONS",
    "OPERATIONS",
    "Formula",
    "FormulaError",
    "FormulaString",
    "Operation",
    "Symbol",
    "Value",
    "apply_operation",
    "find_constants",
    "fold_graph",
    "normalize_formula",
    "parse_formula",
    "quote",
    "substitute_names",
]
