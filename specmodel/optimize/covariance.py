"""The inverse of a Hessian, kept as factors so that its size is linear in the number of bins.

Where the likelihood is constant along a curve, such as mu * k = constant, the Hessian is singular
only at the exact minimum: elsewhere its eigenvalue is of the order of the gradient. Its
Gauss-Newton part, J'WJ, is singular at every point. So a direction is flat if that part is singular
along it, and the Hessian's curvature there is no more than the remaining gradient explains. All
tests are on matrices scaled to a unit diagonal, so they depend on no parameter's unit.
"""

from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from specmodel._utils.array_types import Floats, Ints
from specmodel.likelihood.block_hessian import BlockHessian, invert_lower_triangular
from specmodel.likelihood.compiled import Likelihood
from specmodel.optimize.inert import find_inert_parameters, find_unconstrained_parameters
from specmodel.optimize.masked_parameters import find_masked_only_parameters
from specmodel.optimize.minimum import Minimum

Mask = NDArray[np.bool_]

#: A direction is flat if its curvature is below this fraction of its parameters' own.
MAX_FLAT_CURVATURE = 1e-13
#: The scaled curvature along a curved flat direction is at most this times the scaled gradient.
CURVATURE_PER_GRADIENT = 300.0
#: The allowance for rounding errors of the gradient, added to that limit.
CURVATURE_NOISE = 1e-9
#: A bound is active if the scaled gradient of a parameter on it is above this.
MIN_ACTIVE_BOUND_GRADIENT = 1e-3


class Covariance(Protocol):
    is_free: Mask  # the parameters that it covers; the others have no variance
    is_flat: Mask  # those that the data do not determine

    def compute_variances(self) -> Floats: ...

    def compute_submatrix(self, indices: Ints) -> Floats: ...


class DenseCovariance:
    def __init__(self, matrix: Floats, is_free: Mask) -> None:
        self.is_free, self.is_flat = is_free, np.zeros_like(is_free)
        self._matrix = np.zeros((len(is_free), len(is_free)))
        self._matrix[np.ix_(is_free, is_free)] = matrix

    def compute_variances(self) -> Floats:
        return self._matrix.diagonal()

    def compute_submatrix(self, indices: Ints) -> Floats:
        return self._matrix[np.ix_(indices, indices)]


class FactoredCovariance:
    """`S @ S.T + L @ L.T`, where S is `shared_factor` and L is `local_factor`.

    `local_factor` links only parameters of equal `group`.

    `scale` multiplies the rows and columns of `curvature`; by default it gives a unit diagonal.
    The flat directions of `gauss_newton`, which must have the same `is_free` and `scale`,
    are flat here too if their scaled curvature is below `tolerance`.
    """

    def __init__(
        self,
        curvature: BlockHessian,
        is_free: Mask,
        scale: Floats | None = None,
        gauss_newton: FactoredCovariance | None = None,
        tolerance: float = 0.0,
    ) -> None:
        shared, local = curvature.shared, curvature.local
        scale = is_free * (_compute_scale(curvature.diagonal()) if scale is None else scale)
        self.flat_count = 0  # the number of independent flat directions
        self._null_spaces: list[Floats] = []  # of each matrix inverted, in order

        def invert(matrices: Floats) -> tuple[Floats, Floats]:
            if gauss_newton is not None:
                candidates = gauss_newton._null_spaces[len(self._null_spaces)]
                matrices = _project_out_flat(matrices, candidates, tolerance)
            root, null_space = _compute_inverse_root(matrices)
            self._null_spaces.append(null_space)
            if null_space.size:
                self.flat_count += int(np.count_nonzero(null_space.any(axis=-2)))
            return root, null_space

        self.is_free, self.is_flat = is_free, np.zeros_like(is_free)
        self.group = np.full(len(is_free), -1)
        self.group[local] = np.cumsum(curvature.rank == 0) - 1
        self.local_factor = np.zeros((len(is_free), curvature.local_blocks.shape[1]))

        free_shared = shared[is_free[shared]]
        schur = curvature.shared_block[is_free[shared]][:, is_free[shared]]
        schur *= scale[free_shared] * scale[free_shared, None]
        coupling = curvature.coupling[:, is_free[shared]] * scale[free_shared] * scale[local, None]
        response = np.empty_like(coupling)  # of the local parameters to the shared ones
        group_starts, sizes = np.flatnonzero(curvature.rank == 0), np.bincount(self.group[local])
        for size in set(sizes.tolist()):
            members = group_starts[sizes == size, None] + np.arange(size)
            parameters = local[members]
            blocks = curvature.local_blocks[members, :size] * scale[parameters, None]
            blocks *= scale[parameters][:, None]
            blocks += np.eye(size) * ~is_free[parameters, None]
            root, null_space = invert(blocks)
            self.local_factor[parameters, :size], self.is_flat[parameters] = (
                root,
                _has_component(null_space),
            )
            response[members] = -(root @ root.mT) @ coupling[members]
        root, null_space = invert(schur + coupling.T @ response)
        self._response: Floats = response if gauss_newton is None else gauss_newton._response
        self.shared_factor = np.zeros((len(is_free), len(free_shared)))
        self.shared_factor[free_shared], self.shared_factor[local] = root, response @ root
        if null_space.size:
            self.is_flat[free_shared] = _has_component(null_space)
            self.is_flat[local] |= _has_component(self._response @ null_space)
        self.shared_factor *= scale[:, None]
        self.local_factor *= scale[:, None]

    def compute_variances(self) -> Floats:
        return np.vecdot(self.shared_factor, self.shared_factor) + np.vecdot(
            self.local_factor, self.local_factor
        )

    def compute_submatrix(self, indices: Ints) -> Floats:
        shared_factor, local_factor, group = (
            self.shared_factor[indices],
            self.local_factor[indices],
            self.group[indices],
        )
        return shared_factor @ shared_factor.T + (local_factor @ local_factor.T) * (
            group == group[:, None]
        )


def compute_covariance(likelihood: Likelihood, minimum: Minimum) -> FactoredCovariance:
    """Invert the exact Hessian at `minimum`.

    At a bound the Hessian need not be positive definite; that parameter is then fixed.
    """
    point, is_at_bound = minimum.point, minimum.is_at_bound(likelihood)
    with likelihood.open_evaluator() as evaluator:
        curvature, gradient = evaluator.compute_block_hessian(point), evaluator.gradient.copy()
        diagonal = curvature.diagonal()
        is_unconstrained = find_unconstrained_parameters(likelihood)
        for index in find_inert_parameters(likelihood, evaluator, point, gradient, diagonal):
            _clear_parameter(curvature, index)
            gradient[index] = diagonal[index] = 0.0
        diagonal_scale = _compute_scale(diagonal)
        scaled_gradient = np.abs(gradient) * diagonal_scale
        has_active_bound = is_at_bound
        if is_at_bound.any():
            is_linear = (diagonal == 0) & (gradient != 0)
            has_active_bound = is_at_bound & (
                is_linear | (scaled_gradient > MIN_ACTIVE_BOUND_GRADIENT)
            )

        def factorize(is_free: Mask) -> FactoredCovariance:
            covariance = FactoredCovariance(curvature, is_free, diagonal_scale)
            if not covariance.flat_count:
                candidates = np.flatnonzero(is_unconstrained & is_free)
                if len(candidates) < 2:
                    return covariance
                # A small eigenvalue inflates its parameters' variances by its inverse.
                inflation = covariance.compute_variances()[candidates] @ diagonal[candidates] - len(
                    candidates
                )
                if (
                    inflation
                    * _compute_tolerance(scaled_gradient[candidates[~has_active_bound[candidates]]])
                    < 0.5
                ):
                    return covariance
            gauss_newton_curvature = evaluator.compute_block_hessian(point, gauss_newton=True)
            scale = _compute_scale(np.maximum(np.abs(diagonal), gauss_newton_curvature.diagonal()))
            gauss_newton = FactoredCovariance(gauss_newton_curvature, is_free, scale)
            if not gauss_newton.is_flat.any():
                return covariance
            tolerance = _compute_tolerance((np.abs(gradient) * scale)[gauss_newton.is_flat])
            return FactoredCovariance(curvature, is_free, scale, gauss_newton, tolerance)

        covariance = factorize(~likelihood.fixed)
        if not covariance.flat_count:
            return covariance
        # A flat direction may end at a bound. The parameter there is as arbitrary as the others.
        is_fixed = has_active_bound | (is_at_bound & ~covariance.is_flat)
        if is_fixed.any():
            # A parameter of masked channels alone is flat whatever the bounds are.
            flat_indices = np.flatnonzero(covariance.is_flat).tolist()
            if find_masked_only_parameters(likelihood, flat_indices) != flat_indices:
                return factorize(~likelihood.fixed & ~is_fixed)
        return covariance


def _compute_scale(diagonal: Floats) -> Floats:
    """The factors for rows and columns that give a unit diagonal."""
    magnitude = np.abs(diagonal)
    return 1 / np.sqrt(np.where(magnitude > 1e-300, magnitude, 1.0))


def _compute_tolerance(scaled_gradient: Floats) -> float:
    return CURVATURE_PER_GRADIENT * float(np.abs(scaled_gradient).max(initial=0)) + CURVATURE_NOISE


def _clear_parameter(curvature: BlockHessian, index: int) -> None:
    """Set the row and column of a shared parameter to zero."""
    is_selected = curvature.shared == index
    curvature.shared_block[is_selected] = curvature.shared_block[:, is_selected] = 0.0
    curvature.coupling[:, is_selected] = 0.0


def _project_out_flat(matrices: Floats, candidates: Floats, tolerance: float) -> Floats:
    """Make the matrices singular along the `candidates` whose curvature is below `tolerance`."""
    if not candidates.any():
        return matrices
    matrices = np.nan_to_num(matrices, posinf=0.0, neginf=0.0)
    matrices = np.tril(matrices) + np.tril(matrices, -1).mT
    padding = np.eye(candidates.shape[-1]) * ~candidates.any(axis=-2)[..., None]
    values, vectors = np.linalg.eigh(candidates.mT @ matrices @ candidates - padding)
    flat = candidates @ (vectors * (values[..., None, :] < tolerance))
    projector = np.eye(matrices.shape[-1]) - flat @ flat.mT
    return projector @ matrices @ projector


def _compute_inverse_root(lower: Floats) -> tuple[Floats, Floats]:
    """R with R R' the pseudo-inverse of symmetric matrices, and their flat directions."""
    try:
        inverse = invert_lower_triangular(np.linalg.cholesky(lower))
        if np.abs(inverse).max(initial=0) < 0.1 * MAX_FLAT_CURVATURE**-0.5:
            return inverse.mT, inverse[..., :0]
    except np.linalg.LinAlgError:
        pass
    values, vectors = np.linalg.eigh(np.nan_to_num(lower, posinf=0.0, neginf=0.0))
    is_flat = values[..., None, :] < MAX_FLAT_CURVATURE
    return vectors * ~is_flat / np.sqrt(values.clip(MAX_FLAT_CURVATURE))[
        ..., None, :
    ], vectors * is_flat


def _has_component(directions: Floats) -> Mask:
    """Return whether each parameter has a non-zero component in any of `directions`."""
    return np.vecdot(directions, directions) > 1e-12
