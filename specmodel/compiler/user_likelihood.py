"""Likelihoods written in Python, which every analysis accepts."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from specmodel.compiler.compile import lower_model
from specmodel.compiler.function_declarations import (
    FunctionDeclaration,
    check_function,
    parse_settings,
)
from specmodel.compiler.sums import compile_function, convert_objective
from specmodel.errors import UsageError
from specmodel.likelihood.compiled import Likelihood
from specmodel.likelihood.function_objective import FunctionObjective
from specmodel.likelihood.protocols import Objective


def make_likelihood(
    nll: Callable[[dict[str, float], Any], float],
    parameters: Mapping[str, Mapping[str, Any]],
    *,
    data: Any = None,
    poi: str | Sequence[str] | None = None,
    gradient: Callable[[dict[str, float], Any], Any] | None = None,
    sample: Callable[[dict[str, float], np.random.Generator], Any] | None = None,
    asimov: Callable[[dict[str, float]], Any] | None = None,
    hypotheses: Mapping[str, Mapping[str, Any]] | None = None,
    name: str = "function",
) -> Likelihood:
    """Make a likelihood from a Python function. `+` adds it to another, sharing parameters by name.

    Args:
        nll: `nll(values, data)` gives -ln L for the parameter values by name, and infinity or NaN
            outside its domain.
        parameters: The settings of each parameter, as in a spec: `value`, `min`, `max`, `fixed`,
            `constraint`, `prior` and `group`.
        data: Any object, which is passed to `nll` and `gradient`.
        poi: The parameter or parameters of interest.
        gradient: `gradient(values, data)` gives the derivatives of `nll`, by name or in the order
            of `parameters`. By default they are finite differences.
        sample: `sample(values, rng)` draws one set of pseudo-data with `rng`. Toys need it.
        asimov: `asimov(values)` gives the data for which the estimates equal `values`. By default
            they are derived from `sample`, or from `nll` if that is Gaussian.
        hypotheses: Named hypotheses for `test` and `compare`, as in a spec.
        name: The term's name in data sets and messages.
    """
    check_function(nll, "nll", "values", "data")
    for function, *signature in (
        (gradient, "gradient", "values", "data"),
        (sample, "sample", "values", "rng"),
        (asimov, "asimov", "values"),
    ):
        if function is not None:
            check_function(function, *signature)
    if not isinstance(name, str) or not name:
        raise UsageError(f"'name' is {name!r}; give a non-empty string.")
    settings = parse_settings(parameters, poi, hypotheses)
    objective = FunctionObjective(tuple(settings.parameters), data, nll, gradient, sample, asimov)
    return compile_function(lower_model, FunctionDeclaration(name, objective, data), settings)


def adapt_objective(objective: Objective) -> Likelihood:
    """Return a user's object as a likelihood. Without `poi`, that is its first parameter."""
    likelihood = convert_objective(lower_model, objective)
    poi = likelihood.structure.poi or likelihood.names[:1]
    return replace(likelihood, structure=replace(likelihood.structure, poi=poi))
