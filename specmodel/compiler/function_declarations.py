"""Checks the arguments of `make_likelihood`, and the attributes of a user's own objective."""

import inspect
import math
import reprlib
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from pydantic import ValidationError

from specmodel._utils.arguments import convert_to_array, require_mapping
from specmodel._utils.findings import Finding, format_pointer
from specmodel.errors import UsageError, suggest_name
from specmodel.likelihood.protocols import Objective
from specmodel.spec.model import Hypothesis, Spec
from specmodel.spec.parameters import Parameter
from specmodel.validation.checks import parameters as parameter_checks
from specmodel.validation.checks.validation_context import ValidationContext
from specmodel.validation.pydantic_errors import convert_validation_error


class FunctionDeclaration(NamedTuple):
    name: str
    objective: Objective
    data: Any


class FunctionSettings(NamedTuple):
    parameters: Mapping[str, Parameter]
    poi: tuple[str, ...]
    hypotheses: Mapping[str, Hypothesis]


def parse_settings(parameters: Any, poi: Any, hypotheses: Any) -> FunctionSettings:
    """Validate these as a spec's entries, except that `value` is optional."""
    require_mapping(parameters, "'parameters'", "parameter")
    if not parameters:
        raise UsageError("'parameters' is empty; declare one, as in {'mu': {'value': 0}}.")
    document = _convert_to_json(
        {
            "specmodel": 1,
            "parameters": parameters,
            "poi": [poi] if isinstance(poi, str) else [] if poi is None else poi,
            "hypotheses": {} if hypotheses is None else hypotheses,
        }
    )
    try:
        spec = Spec.model_validate(document)
    except ValidationError as error:
        raise _create_error(
            problem.to_finding() for problem in convert_validation_error(error, Spec, document)
        ) from None
    declared = {name: _fill_start(parameter) for name, parameter in spec.parameters.items()}
    check_parameters(declared)
    for name in spec.poi:
        _require_declared("'poi'", name, declared)
    for key, hypothesis in spec.hypotheses.items():
        for name, value in hypothesis.fix.items():
            _require_declared(f"the hypothesis {key!r}", name, declared)
            if not declared[name].range[0] <= value <= declared[name].range[1]:
                raise UsageError(
                    f"the hypothesis {key!r} fixes {name} at {value:g}, outside its range; "
                    "change either."
                )
    if math.fsum(hypothesis.probability or 0.0 for hypothesis in spec.hypotheses.values()) > 1.0001:
        raise UsageError("the probabilities in 'hypotheses' sum to over 1; lower them.")
    return FunctionSettings(declared, spec.poi, spec.hypotheses)


def check_parameters(parameters: Mapping[str, Parameter]) -> None:
    context = ValidationContext(Spec.model_construct(specmodel=1, parameters=dict(parameters)))
    if findings := [
        *parameter_checks.check_ranges(context),
        *parameter_checks.check_priors(context),
    ]:
        raise _create_error(findings)


def check_function(function: Any, keyword: str, *argument_names: str) -> None:
    usage = f"give a function {keyword}({', '.join(argument_names)})"
    if not callable(function):
        raise UsageError(f"{keyword!r} is {reprlib.repr(function)}; {usage}.")
    try:
        signature = inspect.signature(function)
    except TypeError, ValueError:
        return  # an extension function need not have a signature
    try:
        signature.bind(*argument_names)
    except TypeError:
        raise UsageError(f"{keyword!r} has the signature {signature}; {usage}.") from None


def declare_objective(objective: Any) -> tuple[FunctionDeclaration, FunctionSettings]:
    """Read the attributes that `Objective` lists."""
    class_name, names = type(objective).__name__, getattr(objective, "names", None)
    if isinstance(objective, type):
        raise UsageError(f"the likelihood is the class {objective.__name__}; give an instance.")
    is_sequence = isinstance(names, list | tuple | np.ndarray)
    names = [str(name) if isinstance(name, str) else None for name in names] if is_sequence else []  # type: ignore[union-attr]
    if not names or None in names or len(set(names)) < len(names):
        raise UsageError(
            f"{class_name}.names is {reprlib.repr(getattr(objective, 'names', None))}; give a "
            "list of distinct parameter names."
        )
    check_function(objective.nll, "nll", "values")
    lower, upper = _read_bounds(getattr(objective, "bounds", None), names, f"{class_name}.bounds")
    parameters: dict[str, dict[str, Any]] = {
        name: {"min": low, "max": high} | ({"fixed": True} if low == high else {})
        for name, low, high in zip(names, lower, upper, strict=True)
    }
    if (start := getattr(objective, "start", None)) is not None:
        if not isinstance(start, Mapping):
            values = convert_to_array(start, f"{class_name}.start").ravel()
            if len(values) != len(names):
                raise UsageError(f"{class_name}.start has {len(values)} values; give {len(names)}.")
            start = dict(zip(names, values, strict=True))
        for name, value in start.items():
            _require_declared(f"{class_name}.start", name, parameters)
            parameters[name]["value"] = value
    poi, hypotheses = getattr(objective, "poi", None), getattr(objective, "hypotheses", None)
    declaration = FunctionDeclaration(class_name, objective, getattr(objective, "data", None))
    return declaration, parse_settings(parameters, poi, hypotheses)


def _read_bounds(bounds: Any, names: list[str], location: str) -> np.ndarray:
    """Accept `(lower, upper)`, a pair for each parameter, or pairs by name. None is no bound."""
    infinite = np.repeat([[-math.inf], [math.inf]], len(names), axis=1)
    if bounds is None:
        return infinite
    if isinstance(bounds, Mapping):
        for name in bounds:
            _require_declared(location, name, names)
    try:
        if isinstance(bounds, Mapping):
            candidates = [np.array([bounds.get(name, (None, None)) for name in names], float).T]
        elif isinstance(bounds, tuple) and all(isinstance(ends, np.ndarray) for ends in bounds):
            candidates = [np.array(bounds, float)]
        else:
            candidates = [table := np.array(bounds, float), table.T]
    except TypeError, ValueError:
        candidates = []
    candidates = [table[:, None] if table.shape == (2,) else table for table in candidates]
    tables = [np.where(np.isnan(t), infinite, t) for t in candidates if t.shape == infinite.shape]
    for is_valid in (np.less, np.less_equal):
        if valid := [table for table in tables if is_valid(*table).all()]:
            # With two parameters both readings have the same shape. SciPy's is a list of tuples.
            if isinstance(bounds, list) and isinstance(bounds[0], tuple):
                return valid[-1]
            is_pair_of_lists = isinstance(bounds, tuple) and isinstance(bounds[0], list)
            if is_pair_of_lists or np.array_equal(valid[0], valid[-1]):
                return valid[0]
            raise UsageError(
                f"{location} is {reprlib.repr(bounds)}, which may be (lower, upper) or a pair for "
                "each parameter; give a mapping of (lower, upper) by name."
            )
    raise UsageError(
        f"{location} is {reprlib.repr(bounds)}; give (lower, upper), each with {len(names)} "
        "values and lower <= upper, or a mapping of (lower, upper) by name."
    )


def _convert_to_json(item: Any) -> Any:
    """Convert NumPy values and tuples, and drop the infinite `min` and `max` that mean no bound."""
    if isinstance(item, Mapping):
        converted = {key: _convert_to_json(value) for key, value in item.items()}
        unbounded = (("min", -math.inf), ("max", math.inf))
        return {key: value for key, value in converted.items() if (key, value) not in unbounded}
    if isinstance(item, np.generic | np.ndarray):
        return item.tolist()
    return list(map(_convert_to_json, item)) if isinstance(item, list | tuple) else item


def _fill_start(parameter: Parameter) -> Parameter:
    """Without `value` or a constraint, start at 0, or else inside the range."""
    lower, upper = parameter.range
    if not math.isnan(parameter.start):
        return parameter
    if lower < 0 < upper:
        value = 0.0
    elif math.isfinite(upper - lower):
        value = (lower + upper) / 2
    else:
        value = lower + max(lower, 1.0) if lower >= 0 else upper + min(upper, -1.0)
    return parameter.model_copy(update={"value": value})


def _require_declared(location: str, name: str, declared: Iterable[str]) -> None:
    if name not in declared:
        remedy = suggest_name(str(name), declared) or " Declare it, or remove it."
        raise UsageError(f"{location} names {name!r}, which is not a parameter.{remedy}")


def _create_error(findings: Iterable[Finding]) -> UsageError:
    lines = (f"{format_pointer(finding.path)}: {finding.message}" for finding in findings)  # type: ignore[arg-type]
    return UsageError("\n".join(lines))
