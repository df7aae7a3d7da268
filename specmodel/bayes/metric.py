"""The mass matrix, as the linear map that whitens the posterior. Its size is linear in bins."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from specmodel._utils.array_types import Floats, Ints
from specmodel.likelihood.block_hessian import BlockHessian
from specmodel.likelihood.posterior_density import LinearMap, create_linear_map
from specmodel.optimize.covariance import FactoredCovariance

RIDGE_PENALTIES = 0.02 * 4.0 ** np.arange(12)


class Metric:
    """The map position = `center` + `matrix` @ point. The leading columns are dense."""

    def __init__(self, center: Floats, matrix: Any, dense_column_count: int = 0) -> None:
        self.center, self.matrix, self.dense_column_count = (
            center,
            sparse.csc_array(matrix),
            dense_column_count,
        )

    @cached_property
    def _factors(self) -> Any:
        return splu(self.matrix)

    @property
    def log_determinant(self) -> float:
        return float(np.log(np.abs(self._factors.U.diagonal())).sum())

    @cached_property
    def widths(self) -> Floats:
        return np.sqrt((self.matrix**2).sum(axis=1))

    def to_points(self, positions: Floats) -> Floats:
        return self._factors.solve((positions - self.center).T).T

    def to_positions(self, points: Floats) -> Floats:
        return self.center + (self.matrix @ points.T).T

    def get_linear_map(self) -> LinearMap:
        return self._linear_map

    @cached_property
    def _linear_map(self) -> LinearMap:
        dense, remainder = (
            self.matrix[:, : self.dense_column_count],
            self.matrix[:, self.dense_column_count :],
        )
        return create_linear_map(self.center, dense.toarray(), remainder.tocoo())


def create_identity_metric(size: int) -> Metric:
    return Metric(np.zeros(size), sparse.eye_array(size))


def create_whitening_metric(
    center: Floats, curvature: BlockHessian, free: Ints, extra_diagonal: Floats, widths: Floats
) -> Metric:
    """Return the metric of the Hessian `curvature` with `extra_diagonal` added to its diagonal.

    A multiple of `widths**-2` is added too, and increased until the matrix is positive definite.
    """
    is_floating = np.zeros(len(curvature.shared) + len(curvature.local), bool)
    is_floating[free] = True
    diagonal, added = curvature.diagonal()[free] + extra_diagonal, np.zeros(len(is_floating))
    for ridge in RIDGE_PENALTIES:
        added[free] = (
            extra_diagonal - diagonal.clip(None, 0) + 1e-8 * abs(diagonal) + ridge / widths**2
        )
        covariance = FactoredCovariance(_add_diagonal(curvature, added), is_floating)
        if not covariance.is_flat.any():
            break
    else:
        return Metric(center, sparse.diags_array(widths))
    local, rank = curvature.local, curvature.rank
    row, column = np.nonzero(covariance.local_factor[local])
    elements = covariance.local_factor[local[row], column], (local[row], row - rank[row] + column)
    local_factor = sparse.csc_array(elements, shape=(len(is_floating), len(local)))[free][
        :, is_floating[local]
    ]
    shared_factor = sparse.csc_array(covariance.shared_factor[free])
    return Metric(center, sparse.hstack([shared_factor, local_factor]), shared_factor.shape[1])


def get_blocks(curvature: BlockHessian) -> tuple[Floats, Floats, Floats]:
    return curvature.shared_block, curvature.coupling, curvature.local_blocks


def rescale_hessian(curvature: BlockHessian, jacobian: Floats) -> BlockHessian:
    """Return the Hessian in new coordinates, given the diagonal Jacobian `jacobian`."""
    shared, local = jacobian[curvature.shared], jacobian[curvature.local]
    block_size = curvature.local_blocks.shape[1]
    column_indices = (np.arange(len(local)) - curvature.rank)[:, None] + np.arange(block_size)
    return curvature._replace(
        shared_block=curvature.shared_block * shared * shared[:, None],
        coupling=curvature.coupling * shared * local[:, None],
        local_blocks=curvature.local_blocks
        * local.take(column_indices, mode="clip")
        * local[:, None],
    )


def _add_diagonal(curvature: BlockHessian, added: Floats) -> BlockHessian:
    within_row = curvature.local_blocks.copy()
    within_row[np.arange(len(within_row)), curvature.rank] += added[curvature.local]
    among_shared = curvature.shared_block + np.diag(added[curvature.shared])
    return curvature._replace(shared_block=among_shared, local_blocks=within_row)
