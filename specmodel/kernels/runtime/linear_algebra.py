"""Dense linear algebra on flat arrays. Matrices are row-major.

A symmetric matrix stores only its lower triangle.
"""

import math

from specmodel._utils.array_types import Floats
from specmodel.kernels.runtime.native import kernel


@kernel
def fill(target: Floats, value: float, size: int) -> None:
    for i in range(size):
        target[i] = value


@kernel
def copy(target: Floats, source: Floats, size: int) -> None:
    for i in range(size):
        target[i] = source[i]


@kernel
def add_scaled(target: Floats, scale: float, source: Floats, size: int) -> None:
    for i in range(size):
        target[i] += scale * source[i]


@kernel
def dot(left: Floats, right: Floats, size: int) -> float:
    total = 0.0
    for i in range(size):
        total += left[i] * right[i]
    return total


@kernel
def compute_gram_matrix(
    target: Floats, matrix: Floats, weight: Floats, row_count: int, column_count: int
) -> None:
    """Set `target` to matrix' diag(weight) matrix, four rows at a time to save on stores."""
    fill(target, 0.0, column_count * column_count)
    for row in range(0, row_count - 3, 4):
        a = matrix[row * column_count :]
        b, c, d = a[column_count:], a[2 * column_count :], a[3 * column_count :]
        for i in range(column_count):
            weighted_a, weighted_b = weight[row] * a[i], weight[row + 1] * b[i]
            weighted_c, weighted_d = weight[row + 2] * c[i], weight[row + 3] * d[i]
            target_row = target[i * column_count :]
            for j in range(i + 1):
                target_row[j] += (
                    weighted_a * a[j] + weighted_b * b[j] + weighted_c * c[j] + weighted_d * d[j]
                )
    for row in range(row_count - row_count % 4, row_count):
        a = matrix[row * column_count :]
        for i in range(column_count):
            add_scaled(target[i * column_count :], weight[row] * a[i], a, i + 1)


@kernel
def factorize_cholesky(matrix: Floats, size: int) -> None:
    """Factorize in place. A pivot lost to rounding is raised to a floor, which shortens steps."""
    for j in range(size):
        pivot_row = matrix[j * size :]
        pivot = pivot_row[j] - dot(pivot_row, pivot_row, j)
        pivot_row[j] = math.sqrt(max(pivot, 1e-15 * pivot_row[j], 1e-300))
        inverse = 1.0 / pivot_row[j]
        for i in range(j + 1, size):
            row = matrix[i * size :]
            row[j] = (row[j] - dot(row, pivot_row, j)) * inverse


@kernel
def solve_cholesky(factor: Floats, vector: Floats, size: int) -> None:
    for i in range(size):
        row = factor[i * size :]
        vector[i] = (vector[i] - dot(row, vector, i)) / row[i]
    for i in range(size - 1, -1, -1):
        row = factor[i * size :]
        vector[i] /= row[i]
        add_scaled(vector, -vector[i], row, i)
