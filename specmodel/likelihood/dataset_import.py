"""Validation of values by name against a model, and their conversion to the kernels' arrays."""

import math
import reprlib
from collections.abc import Collection, Mapping
from dataclasses import fields, replace
from typing import Any

import numpy as np

from specmodel._utils.arguments import (
    convert_to_array,
    convert_to_finite_array,
    convert_to_float,
    require_mapping,
)
from specmodel._utils.array_types import Floats
from specmodel._utils.findings import format_names
from specmodel.errors import UsageError, suggest_name
from specmodel.likelihood.dataset import Dataset, EventColumns
from specmodel.likelihood.dataset_axes import require_compatible_axes
from specmodel.likelihood.structure import ChannelData, Structure
from specmodel.likelihood.terms import MeasurementTerms, Term, TermData
lazy from specmodel.likelihood.function_term import FunctionTerm
lazy from specmodel.likelihood.unbinned.events import EventList

SECTIONS = tuple(section.name for section in fields(Dataset))
#: The keys of the `sample` command's JSON that hold no data.
RESULT_KEYS = ("toys", "warnings", "provenance")


def parse_dataset(structure: Structure, data: Any, function_names: Collection[str]) -> Dataset:
    """Sort the entries of `data` into the sections of a `Dataset`. Values are not checked yet."""
    is_lone_function = len(function_names) == 1 and not (structure.channels or structure.auxiliary)
    is_sample_json = isinstance(data, Mapping) and data.keys() >= {"functions", *RESULT_KEYS}
    is_model_data = is_sample_json or isinstance(data, Dataset) or hasattr(data, "get_dataset")
    if is_lone_function and not is_model_data:
        return Dataset(functions=dict.fromkeys(function_names, data))
    is_result_json = isinstance(data, Mapping) and "channels" in data
    toy_count = data.get("toys") if is_result_json else getattr(data, "toys", None)
    is_result = is_result_json or (hasattr(data, "get_dataset") and toy_count is not None)
    if is_result and isinstance(toy_count, int) and toy_count != 1:
        raise UsageError(
            f"'data' holds {toy_count} toys, and with_data takes one; select it with "
            "result.get_dataset(index), or take the same row of every entry."
        )
    if isinstance(data, Dataset):
        for key, section in vars(data).items():
            require_mapping(section, f"{key!r} of the data", "channel, measurement or parameter")
        return data
    if is_result and not is_result_json:
        return data.get_dataset(0)
    require_mapping(data, "'data'", "channel and measurement")
    dataset = Dataset()
    for name, values in data.items():
        if name in structure.channels:
            dataset.channels[name] = values
        elif name in structure.auxiliary:
            dataset.auxiliary[name] = values
        elif name in structure.constraints:
            dataset.constraints[name] = values
        elif name in function_names:
            dataset.functions[name] = values
        elif name in SECTIONS:
            require_mapping(values, f"{name!r} of the data", "channel, measurement or parameter")
            getattr(dataset, name).update(values)
        elif not (is_result_json and name in RESULT_KEYS):
            valid_names = [*structure.channels, *structure.auxiliary, *structure.constraints]
            valid_names += function_names
            _require_known([name], valid_names, "channel, auxiliary measurement or constraint")
    if is_sample_json:
        dataset.functions.update({name: toys[0] for name, toys in dataset.functions.items()})
    # A name that a person typed may be a typo, whereas those of a `Dataset` come from a model.
    _require_known(dataset.constraints, structure.constraints, "constrained parameter")
    return dataset


def import_channels(
    structure: Structure, dataset: Dataset, current: TermData, masked: Collection[str]
) -> dict[str, ChannelData]:
    """Return the data of every channel. Only a blind or a `masked` channel may have none."""
    provided_channels = {
        name: values for name, values in dataset.channels.items() if not _is_absent(values)
    }
    _require_known(provided_channels, structure.channels, "channel")
    imported: dict[str, ChannelData] = {}
    for name, channel in structure.channels.items():
        imported[name] = channel.get_empty_data(current)
        if name not in provided_channels:
            if not (channel.is_blind or name in masked):
                raise UsageError(
                    f"the data have no values for channel {name!r} (it is missing, None or NaN); "
                    f"add them, or first call with_masked([{name!r}])."
                )
            continue
        try:
            channel_data = (
                _import_counts(
                    name, provided_channels[name], channel.rows.stop - channel.rows.start
                )
                if channel.external is None
                else _import_events(provided_channels[name], current.external[channel.external])
            )
            if name in dataset.axes:
                require_compatible_axes(name, channel, current, dataset.axes[name])
            imported[name] = channel_data
        except UsageError:
            if name not in masked:  # a masked channel is not fitted, so its errors are ignored
                raise
    return imported


def import_functions(dataset: Dataset, current: TermData) -> tuple[FunctionTerm, ...]:
    """Return the function terms with their data from `dataset`. Those it omits keep theirs."""
    function_data = dataset.functions
    _require_known(function_data, [term.name for term in current.functions], "function term")
    return tuple(
        term.with_data(function_data[term.name]) if term.name in function_data else term
        for term in current.functions
    )


def import_measurements(
    structure: Structure, dataset: Dataset, current: Floats, original: Floats
) -> Floats:
    """Return the term values `current` with the auxiliary and constraint values of `dataset`.

    A measured value equal to that in `original` or `current` gets exactly that term value, so
    the conversion of units does not make equal data differ by rounding.
    """
    values = current.copy()
    _require_known(dataset.auxiliary, structure.auxiliary, "auxiliary measurement")
    _require_known(dataset.spreads, structure.auxiliary, "auxiliary measurement")
    for name, measurement in structure.auxiliary.items():
        if name not in dataset.auxiliary:
            raise UsageError(
                f"the data have no value for the auxiliary measurement {name!r}; add one, such as "
                f"this model's observed()[{name!r}]."
            )
        measured = _write_auxiliary(structure, name, measurement, dataset, values)
        for reference in (current, original):
            if np.array_equal(measured, measurement.read(reference, structure.kinds)):
                values[measurement.terms] = reference[measurement.terms]
    if dataset.constraints:
        table, measured = structure.constraint_table, _import_constraints(structure, dataset)
        converted = np.where(np.isnan(measured), current[table.terms], measured / table.units)
        for reference in (current[table.terms], original[table.terms]):
            converted = np.where(measured == reference * table.units, reference, converted)
        values[table.terms] = converted
    return values


def collect_constraint_warnings(
    structure: Structure, data: Any, dataset: Dataset
) -> tuple[str, ...]:
    """Return warnings about constraints that differ between the model and `data`."""
    is_function_data = any(data is values for values in dataset.functions.values())
    if is_function_data or (isinstance(data, Mapping) and not dataset.constraints):
        return ()  # like `observed` in a spec, it replaces the main and auxiliary data alone
    warnings = []
    provenance = data.get("provenance") if isinstance(data, Mapping) else None
    if isinstance(provenance, Mapping) and provenance.get("digest") != structure.digest:
        unscaled = dataset.constraints.keys() - dataset.constraint_scales.keys()
        if poisson := sorted(name for name in unscaled if structure.constraint_scales[name] != 1):
            warnings.append(
                f"The data come from another model, and their counts for {format_names(poisson)} "
                "are read with this model's Poisson scales. If those differ, use "
                "likelihood.sample."
            )
    if missing := sorted(structure.constraints.keys() - dataset.constraints.keys()):
        warnings.append(
            f"The data have no values for the constraints of {format_names(missing)}, which keep "
            "the model's measured values."
        )
    if unused := sorted(dataset.constraints.keys() - structure.constraints.keys()):
        warnings.append(
            f"The model has no constraints on {format_names(unused)}, so the data's values for "
            "them are unused."
        )
    return tuple(warnings)


def _require_known(names: Collection[str], valid_names: Collection[str], noun: str) -> None:
    for name in names:
        if name not in valid_names:
            remedy = (
                suggest_name(name, valid_names) or f" It has {format_names(valid_names) or 'none'}."
            )
            raise UsageError(
                f"the data have an entry {name!r}, but the model has no {noun} of that name; "
                f"rename or remove the entry.{remedy}"
            )


def _is_absent(values: Any) -> bool:
    """Whether `values` is None, or what `Likelihood.observed` gives for a channel without data."""
    if isinstance(values, EventColumns):
        return not values.has_data and not any(map(np.size, values.values()))
    if isinstance(values, np.ndarray) and values.dtype.kind == "f":
        return values.size > 0 and bool(np.isnan(values).all())
    if isinstance(values, list) and values:
        return all(
            item is None or (isinstance(item, float) and math.isnan(item)) for item in values
        )
    return values is None


def _unwrap_single_toy(values: Any) -> Any:
    """The `sample` command gives an unbinned channel as a list, with one mapping for each toy."""
    is_wrapped = isinstance(values, list) and len(values) == 1 and isinstance(values[0], Mapping)
    return values[0] if is_wrapped else values


def _import_vector(values: Any, length: int, location: str) -> Floats:
    array = convert_to_finite_array(values, location)
    if np.atleast_1d(array).shape not in ((length,), (1, length)):
        actual = f"{array.size} values" if array.ndim < 2 else f"the shape {array.shape}"
        raise UsageError(
            f"{location} has {actual} in the data, but {length} in the model; "
            f"give a list of length {length}."
        )
    return array.ravel()


def _require_non_negative(values: Floats, location: str, noun: str) -> None:
    if values.min(initial=0) < 0:
        index = int(values.argmin())
        raise UsageError(
            f"{location} has the negative {noun} {values[index]:g} at index {index}; "
            "give zero or more."
        )


def _import_counts(name: str, values: Any, bin_count: int) -> Floats:
    location = f"channel {name!r}"
    if isinstance(_unwrap_single_toy(values), Mapping):
        raise UsageError(
            f"{location} is binned, but the data give it events by observable; "
            f"give a list of {bin_count} counts, such as numpy.histogram makes."
        )
    counts = _import_vector(values, bin_count, location)
    _require_non_negative(counts, location, "count")
    return counts


def _import_events(values: Any, template: EventList) -> EventList:
    observables, location = template.model.observables, f"channel {template.model.channel!r}"
    values = _unwrap_single_toy(values)
    if not isinstance(values, Mapping):
        example = ", ".join(f"{name!r}: [...]" for name in observables)
        raise UsageError(
            f"{location} is unbinned, but the data give it {reprlib.repr(values)}; "
            f"give its events by observable, as {{{example}}}."
        )
    weights = getattr(values, "weights", None)
    if isinstance(values.get("events"), Mapping) and values.keys() <= {"events", "weights"}:
        values, weights = values["events"], values.get("weights")
    require_mapping(values, location, "observable")
    _require_known(values, observables, f"observable in {location}")
    columns: list[Floats] = []
    for name, observable in observables.items():
        if name not in values:
            raise UsageError(f"the events of {location} lack the observable {name!r}; add it.")
        column_location = f"observable {name!r} of {location}"
        column = convert_to_finite_array(values[name], column_location)
        if column.shape != (columns[0].shape if columns else (column.size,)):
            raise UsageError(
                f"{column_location} has the shape {column.shape}; give every observable a flat "
                "list with one value for each event."
            )
        if (is_outside := (column < observable.min) | (column > observable.max)).any():
            index = int(is_outside.argmax())
            raise UsageError(
                f"{column_location} has the value {column.item(index)} at index {index}, outside "
                f"its range, {observable.min:g} to {observable.max:g}; remove the events outside "
                f"it ({is_outside.sum()} of {column.size}), or widen the range in the spec."
            )
        columns.append(column)
    if weights is not None:
        weights = _import_vector(weights, len(columns[0]), f"'weights' of {location}")
        _require_non_negative(weights, location, "weight")
    return replace(template, points=np.array(columns), weights=weights)


def _write_auxiliary(
    structure: Structure, name: str, measurement: MeasurementTerms, dataset: Dataset, values: Floats
) -> Floats:
    """Write the terms of one auxiliary measurement into `values`; return its measured values."""
    location, terms = f"the auxiliary measurement {name!r}", measurement.terms
    measured = _import_vector(dataset.auxiliary[name], terms.stop - terms.start, location)
    kind, first = structure.kinds[terms.start], measured.item(0)
    if kind in (Term.COUNT, Term.SUCCESSES):
        _require_non_negative(measured, location, "count")
    if kind == Term.SUCCESSES:
        trial_count = np.rint(values[terms.start] + values[terms.stop])
        if first > trial_count:
            raise UsageError(
                f"{location} has {first:g} successes in {trial_count:g} trials; "
                f"give at most {trial_count:g}."
            )
        values[terms.stop] = trial_count - first
    if kind == Term.LOG_MEAN and first <= 0:
        raise UsageError(f"{location} is lognormal and has the value {first:g}; give one above 0.")
    if kind in (Term.MEAN, Term.LOG_MEAN):
        spread = convert_to_float(dataset.spreads.get(name, 0.0), f"the spread of {name!r}")
        values[terms.stop] = abs(spread) / (first if kind == Term.LOG_MEAN else 1.0)
    if isinstance(measurement.unit, np.ndarray):
        values[terms] = np.linalg.solve(measurement.unit, measured)
    else:
        values[terms] = math.log(first) if kind == Term.LOG_MEAN else first / measurement.unit
    return measured


def _import_constraints(structure: Structure, dataset: Dataset) -> Floats:
    """Return the measured values in the order of `constraint_table`; NaN for those not given."""
    table, constraint_values = structure.constraint_table, dataset.constraints
    measured = np.full(len(table.names), math.nan)
    if tuple(constraint_values) == table.names and set(map(type, constraint_values.values())) == {
        float
    }:
        measured = convert_to_array(list(constraint_values.values()), "'constraints' of the data")
    for index in np.flatnonzero(~np.isfinite(measured)).tolist():
        if (name := table.names[index]) in constraint_values:
            measured[index] = convert_to_float(
                constraint_values[name], f"the constraint of {name!r}"
            )
    if dataset.constraint_scales != structure.constraint_scales:
        measured *= [_get_scale_ratio(structure, dataset, name) for name in table.names]
    is_negative_count = (structure.kinds[table.terms] == Term.COUNT) & (measured < 0)
    for index in np.flatnonzero(is_negative_count).tolist():
        raise UsageError(
            f"the Poisson constraint of {table.names[index]!r} has the negative count "
            f"{measured[index]:g}; give zero or more."
        )
    return measured


def _get_scale_ratio(structure: Structure, dataset: Dataset, name: str) -> float:
    """Return the factor that makes a constraint's value imply the same value of its parameter."""
    model_scale = structure.constraint_scales.get(name, 1.0)
    if name not in dataset.constraint_scales:
        return 1.0
    location = f"the scale of the constraint of {name!r}"
    if (data_scale := convert_to_float(dataset.constraint_scales[name], location)) <= 0:
        raise UsageError(f"{location} is {data_scale:g}; give one above 0.")
    return model_scale / data_scale
