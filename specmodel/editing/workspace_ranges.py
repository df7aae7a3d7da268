"""The bounds that stand for an open range in HistFactory workspaces.

The format needs finite bounds, so `convert` closes an open range at a power of ten that depends on
the yields. Two workspaces therefore differ in bounds that their sources never declared.
"""

import math
from collections import defaultdict
from collections.abc import Sequence

from specmodel.spec.model import Spec


def widen_workspace_ranges(specs: Sequence[Spec], inputs: Sequence[Spec]) -> list[Spec]:
    """Give each parameter the widest of the power-of-ten bounds that workspaces have for it.

    `inputs` are the `specs` before renaming, whose sources identify the workspaces.
    """
    parameters = [dict(spec.parameters) for spec in specs]
    bounds: defaultdict[tuple[str, str], dict[int, float]] = defaultdict(dict)
    for index, original in enumerate(inputs):
        for name, parameter in parameters[index].items() if _is_workspace(original) else ():
            lower, upper = parameter.range
            for key, bound, magnitude in (("min", lower, -lower), ("max", upper, upper)):
                if magnitude >= 10 and math.log10(magnitude).is_integer():
                    bounds[name, key][index] = bound
    for (name, key), bound_by_input in bounds.items():
        update = {key: max(bound_by_input.values(), key=abs)}
        for index in bound_by_input:
            parameters[index][name] = parameters[index][name].model_copy(update=update)
    return [
        spec.model_copy(update={"parameters": entries})
        for spec, entries in zip(specs, parameters, strict=True)
    ]


def _is_workspace(spec: Spec) -> bool:
    pointers = spec.source.pointers or {}
    return any(pointer.startswith("/measurements/") for pointer in pointers.values())
