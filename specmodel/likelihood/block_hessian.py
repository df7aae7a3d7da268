"""A Hessian stored in blocks, so that its size is linear in the number of bins."""

import math
from typing import NamedTuple

import numpy as np

from specmodel._utils.array_types import Floats, Ints
from specmodel.kernels.model.hessian import invert_triangles


class BlockHessian(NamedTuple):
    """A Hessian in blocks. Local parameters of different rows have no element in common."""

    shared: Ints  # the parameters of each part
    local: Ints
    shared_block: Floats
    coupling: Floats  # local by shared
    local_blocks: Floats  # each local parameter by those of its row, in order of rank
    rank: Ints

    def diagonal(self) -> Floats:
        diagonal = np.empty(len(self.shared) + len(self.local))
        diagonal[self.shared] = self.shared_block.diagonal()
        diagonal[self.local] = self.local_blocks[np.arange(len(self.local)), self.rank]
        return diagonal

    def to_dense(self) -> Floats:
        order = np.concatenate([self.shared, self.local])
        matrix = np.zeros((len(order), len(order)))
        matrix[np.ix_(order, self.shared)] = np.vstack([self.shared_block, self.coupling])
        matrix[np.ix_(self.shared, self.local)] = self.coupling.T
        row, column = np.nonzero(self.local_blocks)
        first, second = self.local[row], self.local[row - self.rank[row] + column]
        matrix[first, second] = matrix[second, first] = self.local_blocks[row, column]
        return matrix


def invert_lower_triangular(matrices: Floats) -> Floats:
    """Return the inverse of each lower triangular matrix along the last two axes."""
    matrices, inverse = np.ascontiguousarray(matrices), np.zeros(matrices.shape)
    invert_triangles(matrices, inverse, matrices.shape[-1], math.prod(matrices.shape[:-2]))
    return inverse
