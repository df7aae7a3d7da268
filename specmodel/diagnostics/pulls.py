"""The pull and the constraint of each parameter, relative to its pre-fit value and width."""

import math
from dataclasses import dataclass, field

import numpy as np

from specmodel._utils.array_types import Floats
from specmodel._utils.tolerances import FITTED_ERROR, FITTED_VALUE, UNITLESS
from specmodel.diagnostics.prefit import Prefit
from specmodel.likelihood.compiled import Likelihood


@dataclass(frozen=True)
class Pull:
    """`pull` and `constraint` are in pre-fit widths on the side of `value`; None without one."""

    value: float = field(metadata=FITTED_VALUE)
    error: float | None = field(metadata=FITTED_ERROR)
    pull: float | None = field(metadata=UNITLESS)
    constraint: float | None = field(metadata=FITTED_ERROR)


def compute_pulls(
    likelihood: Likelihood, prefit: Prefit, point: Floats, errors: Floats
) -> dict[str, Pull]:
    """Return a `Pull` for each floating parameter. NaN in `errors` means undetermined."""
    pulls = {}
    for index in np.flatnonzero(~likelihood.fixed):
        value, offset = point.item(index), point.item(index) - prefit.point.item(index)
        width = prefit.side_widths.item(index, int(offset < 0))
        error = None if math.isnan(errors[index]) else errors.item(index)
        pull = offset / width if width else None
        pulls[likelihood.names[index]] = Pull(
            value, error, pull, error / width if width and error else None
        )
    return pulls
