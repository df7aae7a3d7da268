"""Lets the kernels call a `FunctionTerm`: see `evaluate_external_block`.

The kernels' minimiser, Hessian and sampler thus serve compiled and Python terms alike.
"""

import ctypes
import math
from collections.abc import Generator
from enum import IntEnum

import numpy as np

from specmodel._utils.array_types import Floats
from specmodel.errors import AnalysisError, SpecmodelError
from specmodel.kernels.model.layout import Workspace
from specmodel.likelihood.finite_differences import Expansion
from specmodel.likelihood.function_objective import format_point
from specmodel.likelihood.function_term import Bounds, FunctionTerm

#: The callee ignores the kernel's arguments, and uses the workspace's arrays directly.
CALLBACK = ctypes.CFUNCTYPE(ctypes.c_int)
#: The scaled curvature that a Newton step assumes along a flat direction.
FLAT_STEP_CURVATURE = 1e-6
#: A Hessian is reused while it predicts the change of the gradient to this relative error.
MAX_PREDICTION_ERROR = 0.1


class Request(IntEnum):
    """What a callback computes. Each request includes those before it."""

    VALUE = 0
    GRADIENT = 1
    STEP_HESSIAN = 2  # positive semidefinite, and possibly from a nearby point
    GAUSS_NEWTON = 3  # positive semidefinite, and singular along curved flat directions
    HESSIAN = 4


class Callback:
    """One thread's hook for one term. After an exception it gives infinity, and keeps `error`."""

    context = 0

    def __init__(self, work: Workspace) -> None:
        self._output, self._means, self._mean_curvature = (
            work.hook_output,
            work.mean,
            work.mean_curvature,
        )
        self.error: BaseException | None = None
        server = self._serve_calls()
        next(server)
        self._function = CALLBACK(server.__next__)
        self.address = ctypes.cast(self._function, ctypes.c_void_p).value or 0

    def load(self, term: FunctionTerm, bounds: Bounds, is_fixed: np.ndarray) -> None:
        self.term, self.error = term, None
        self._bounds = bounds[0][term.indices], bounds[1][term.indices]
        self._floating = np.flatnonzero(~is_fixed[term.indices])
        self._expansion: Expansion | None = None
        self.set_request(Request.GRADIENT)

    def set_request(self, request: Request, fit_bounds: Bounds | None = None) -> None:
        """A Hessian leaves out the parameters that `fit_bounds` hold."""
        self._request, self._free = request, self._floating
        self._reference: tuple[Floats, Floats, Floats, Floats] | None = None
        if fit_bounds is not None:
            self._free = self._free[np.less(*fit_bounds)[self.term.indices[self._free]]]

    def _serve_calls(self) -> Generator[int]:
        # ctypes discards exceptions. Python raises a pending KeyboardInterrupt on entry to a
        # function, before any `try`; a generator resumes inside its `try`.
        while True:
            try:
                while True:
                    yield 0
                    self._output[:2] = math.inf, 0.0
                    if self.error is None:
                        with np.errstate(all="ignore"):
                            self._write_output()
            except GeneratorExit:
                raise
            except BaseException as error:
                self._output[0], self.error = math.inf, error
                if isinstance(error, Exception) and not isinstance(error, SpecmodelError):
                    point = format_point(self.term.objective.names, self._means[self.term.rows])
                    error.add_note(f"In the likelihood term {self.term.name!r}, near {point}.")

    def _write_output(self) -> None:
        term, output, expansion = self.term, self._output, self._expansion
        if not term.is_active:
            output[0] = 0.0
            return
        values, size = self._means[term.rows], len(term.indices)
        if expansion is None or expansion.point.tobytes() != values.tobytes():
            if not math.isfinite(values.sum()):
                return
            expansion = self._expansion = term.expand(term.objective, values.copy(), self._bounds)
        if expansion.value < math.inf and self._request >= Request.GRADIENT:
            output[1 : 1 + size] = gradient = self._compute_gradient(expansion)
            if self._request >= Request.STEP_HESSIAN and len(self._free):
                matrix = self._compute_hessian(expansion, gradient)
                output[1 + size : 1 + size + size**2] = matrix.ravel()
        if expansion.value == math.inf:
            self._mean_curvature[
                term.indices
            ] = -math.inf  # the global search then tries other starts
        output[0] = expansion.value

    def _compute_gradient(self, expansion: Expansion) -> Floats:
        gradient = expansion.compute_gradient(self._floating)
        if not math.isfinite(gradient.sum()):
            # A formula for a derivative can be 0/0 or infinite on a bound, where -ln L is finite.
            for index in np.flatnonzero(~np.isfinite(gradient)).tolist():
                stencil = expansion.adapt_axis(index)
                gradient[index] = stencil.first / stencil.step
            if not np.isfinite(gradient).all():
                point = format_point(self.term.objective.names, expansion.point)
                raise AnalysisError(
                    f"the gradient of the likelihood term {self.term.name!r} overflows at {point}. "
                    "Give its parameters ranges, or rescale them."
                )
        return gradient

    def _compute_hessian(self, expansion: Expansion, gradient: Floats) -> Floats:
        if self._request == Request.STEP_HESSIAN and self._can_reuse(expansion.point, gradient):
            assert self._reference is not None
            return self._reference[3]
        spectrum = expansion.compute_hessian(self._free)
        exact, magnitudes = spectrum.build_matrix(), np.abs(spectrum.eigenvalues)
        if self._request == Request.HESSIAN:
            return exact
        if self._request == Request.GAUSS_NEWTON:
            magnitudes[: spectrum.irregular_count] = 0.0
            return spectrum.build_matrix(magnitudes)
        matrix = spectrum.build_matrix(np.where(magnitudes > 0, magnitudes, FLAT_STEP_CURVATURE))
        if (spectrum.eigenvalues < 0).any():
            # Negative curvature makes the global search restart, which leaves a saddle point.
            negative_part = spectrum.build_matrix(spectrum.eigenvalues.clip(None, 0.0))
            self._mean_curvature[self.term.indices] += negative_part.diagonal()
            self._reference = None
        else:
            self._reference = expansion.point, gradient, exact, matrix
        return matrix

    def _can_reuse(self, point: Floats, gradient: Floats) -> bool:
        if self._reference is None:
            return False
        origin, origin_gradient, exact, _ = self._reference
        free, shift = self._free, point - origin
        diagonal, predicted = exact.diagonal()[free], exact @ shift
        if not diagonal.all():
            return False
        residual = (gradient - origin_gradient - predicted)[free]
        # Both sides are squared distances in standard deviations.
        limit = MAX_PREDICTION_ERROR**2 * min(float(shift @ predicted), 1.0) + 1e-12
        return bool(residual**2 @ (1 / diagonal) <= limit)
