"""autoMCStats: the statistical errors of a channel's templates, bin by bin."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from specmodel.expressions import quote
from specmodel.formats.datacard.card import AutoMcStats
from specmodel.formats.datacard.samples import FLOOR, CardSampleBuilder, to_scalar_or_list

GROUP = "autoMCStats"
_NORMAL_PARAMETER = {"min": -7, "max": 7, "constraint": "unit_normal", "group": GROUP}


def add_bin_errors(
    channel: str,
    setting: AutoMcStats,
    processes: Mapping[str, CardSampleBuilder],
    norms: Mapping[str, float],
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the new parameters and samples. `norms` are the rate factors at initial values.

    A bin with more simulated events than the threshold gets one parameter for all processes.
    Other bins get one per process, with a Poisson constraint if that process is also below it.
    """
    templates = {name: builder.template for name, builder in processes.items() if builder.template}
    values = {name: np.maximum(template.values, FLOOR) for name, template in templates.items()}
    errors = {name: np.sqrt(template.variances) for name, template in templates.items()}
    signals = set() if setting.includes_signal else next(iter(processes.values())).card.signals
    included_processes = [name for name in templates if name not in signals]
    bin_count = len(next(iter(values.values())))
    total = sum((norms[name] * values[name] for name in included_processes), np.zeros(bin_count))
    variance = sum(
        ((norms[name] * errors[name]) ** 2 for name in included_processes), np.zeros(bin_count)
    )

    parameters: dict[str, Any] = {}
    pulls: dict[str | None, list[Any]] = {}
    factors: dict[str, list[Any]] = {}
    for bin_index in np.flatnonzero(variance > 0).tolist():
        name_prefix = f"prop_bin{channel}_bin{bin_index}"
        if (
            _compute_effective_count(total[bin_index], math.sqrt(variance[bin_index]))
            > setting.threshold
        ):
            parameters[name_prefix] = _NORMAL_PARAMETER
            pulls.setdefault(None, [0.0] * bin_count)[bin_index] = quote(name_prefix)
            continue
        for process in templates:
            name, value, error = (
                f"{name_prefix}_{process}",
                values[process][bin_index],
                errors[process][bin_index],
            )
            if error <= 0:
                continue
            if (
                value >= 0.999 * error
                and (event_count := _compute_effective_count(value, error)) <= setting.threshold
            ):
                constraint = {"type": "poisson", "observed": event_count, "scale": 1}
                parameters[name] = {"min": 0, "constraint": constraint, "group": GROUP}
                factors.setdefault(process, [1.0] * bin_count)[bin_index] = (
                    f"{quote(name)} / {event_count}"
                )
            else:
                parameters[name] = _NORMAL_PARAMETER
                pulls.setdefault(process, [0.0] * bin_count)[bin_index] = quote(name)

    for process, formulas in factors.items():
        modifier = {"type": "formula", "formula": formulas}
        processes[process].add_modifier(setting.line, GROUP, modifier)
    samples = {}
    for owner, yields in pulls.items():
        errors_by_process = {
            n: to_scalar_or_list(e) for n, e in errors.items() if owner in (None, n) and e.any()
        }
        modifiers = {"width": {"type": "quadrature", "errors": errors_by_process}}
        samples[f"{owner or 'total'} ({GROUP})"] = {
            "yields": to_scalar_or_list(yields),
            "modifiers": modifiers,
        }
    return parameters, samples


def _compute_effective_count(value: float, error: float) -> float:
    """Return the number of unweighted events whose relative error is `error / value`."""
    return math.floor(0.5 + min(abs(value) / error, 1e9) ** 2)
