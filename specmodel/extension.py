"""The public names for writing an analysis or a modifier. `docs/architecture.md` has examples."""

lazy from specmodel._utils.tolerances import PROBABILITY, declare_tolerance
lazy from specmodel.analyses.shared.analysis import analysis
lazy from specmodel.analyses.shared.preparation import prepare
lazy from specmodel.expressions import quote
lazy from specmodel.options import Options
lazy from specmodel.results import Result, Table
lazy from specmodel.spec.modifiers.base import Effects, ParameterModifier

__all__ = [
    "PROBABILITY",
    "Effects",
    "Options",
    "ParameterModifier",
    "Result",
    "Table",
    "analysis",
    "declare_tolerance",
    "prepare",
    "quote",
]
