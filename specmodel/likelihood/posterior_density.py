"""The kernels' posterior density and No-U-Turn sampler, behind plain arrays."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from specmodel._utils.array_types import Floats, Ints
from specmodel.kernels.model.layout import Model, Tape, Workspace, allocate_zero_arrays
from specmodel.kernels.runtime.native import Table, get_dtype, get_field_types
from specmodel.kernels.sampler import density, nuts

#: The width of an axis's margin, in units of its softness.
MARGIN = density.MARGIN_WIDTH
#: One record for each draw: `potential`, `step`, `acceptance`, `leapfrog_count` and `termination`.
TRANSITION_DTYPE = get_dtype(Table[nuts.Transition])
DIVERGED, AT_EDGE = nuts.DIVERGED, nuts.AT_BOUNDARY

type LinearMap = density.AffineMap


class KernelSession(Protocol):
    model: Model
    work: Workspace

    def raise_callback_error(self) -> None: ...


class PriorTape(NamedTuple):
    """For each parameter that has a prior, its index and the node of its log density."""

    tape: Tape
    indices: list[int]
    nodes: list[int]


class PotentialEvaluation(NamedTuple):
    potentials: Floats
    gradients: Floats


def create_linear_map(center: Floats, dense_columns: Floats, sparse_columns: Any) -> LinearMap:
    """The matrix is `dense_columns`, followed by the SciPy COO array `sparse_columns`."""
    column_count = dense_columns.shape[1]
    parts = (sparse_columns.row, sparse_columns.col + column_count, sparse_columns.data)
    return density.AffineMap(
        center=center,
        dense_column_count=column_count,
        dense=dense_columns.T,
        element_count=sparse_columns.nnz,
        elements=list(map(density.SparseElement, *(part.tolist() for part in parts), strict=True)),
    )


class PosteriorDensity:
    """One thread's evaluator of a posterior in unbounded coordinates.

    `axis_columns` are the fields of `AxisTransform`. The properties describe the last
    point evaluated.
    """

    def __init__(
        self,
        session: KernelSession,
        axis_columns: Sequence[Floats | Ints],
        linear_map: LinearMap,
        priors: PriorTape,
    ) -> None:
        self.size, self._session, self._priors = len(axis_columns[0]), session, priors
        unused: Any = {
            name: 0 if kind in (int, float) else ()
            for name, kind in get_field_types(Workspace).items()
        }
        sizes = {
            "point entry_index": len(priors.nodes),
            "node_value": priors.tape.node_count,
            "entry_derivative entry_second_derivative": len(priors.tape.entry_parameter),
        }
        self._density = density.TransformedPosterior(
            size=self.size,
            axes=list(
                map(
                    density.AxisTransform,
                    *(column.tolist() for column in axis_columns),
                    strict=False,
                )
            ),
            map=linear_map,
            model=session.model,
            work=session.work,
            priors=list(map(density.PriorTerm, priors.indices, priors.nodes, strict=True)),
            prior_tape=priors.tape,
            prior_work=Workspace(**unused | allocate_zero_arrays(sizes)),
            **allocate_zero_arrays(
                {
                    "position jacobian gradient": self.size,
                    "log_jacobian_derivative log_jacobian_second_derivative": self.size,
                }
            ),
        )

    def evaluate(self, points: Floats) -> PotentialEvaluation:
        """Return -ln of the density, less constants, and its gradient, for each row."""
        points = np.ascontiguousarray(points, float).reshape(-1, self.size)
        result = PotentialEvaluation(np.empty(len(points)), np.empty_like(points))
        nuts.compute_potentials(self._density, points, *result, len(points))
        self._session.raise_callback_error()
        return result

    @property
    def parameter_values(self) -> Floats:
        return self._session.work.point

    @property
    def axis_derivatives(self) -> Floats:
        """The derivative of each parameter in its position along its axis."""
        return self._density.jacobian

    def compute_extra_curvature(self, free_indices: Ints) -> Floats:
        """Return what the priors and the axes add to the diagonal of the Hessian in positions."""
        state, priors = self._density, self._priors
        prior_curvature = np.zeros(len(state.work.point))
        entries = priors.tape.first_entry[priors.nodes]
        prior_curvature[priors.indices] = -state.prior_work.entry_second_derivative[entries]
        curvature = (
            state.work.gradient[free_indices] * state.log_jacobian_derivative * state.jacobian
        )
        return curvature + (
            prior_curvature[free_indices] * state.jacobian**2 - state.log_jacobian_second_derivative
        )

    def start_chain(
        self, point: Floats, step: float, target_acceptance: float, modes: Floats
    ) -> MarkovChain:
        """The step is tuned unless `target_acceptance` is 0. The chain jumps between `modes`."""
        chain = nuts.Chain(
            density=self._density,
            states=np.zeros(nuts.STATE_COUNT * (3 * self.size + 1)),
            step=step,
            target_acceptance=target_acceptance,
            tuning_iteration_count=0,
            mode_count=len(modes),
            modes=modes,
            rng_state=1,
        )
        chain.states[: self.size] = point
        return MarkovChain(chain, self._session)


class MarkovChain:
    def __init__(self, chain: nuts.Chain, session: KernelSession) -> None:
        self._chain, self._session = chain, session

    @property
    def point(self) -> Floats:
        return self._chain.states[: self._chain.density.size]

    def advance(self, momenta: Floats, uniforms: Floats) -> tuple[Floats, Any]:
        """Replace each row of `momenta` by a draw. Return parameter values and transitions."""
        seeds = 1 + (uniforms * (nuts.MODULUS - 1)).astype(np.int64)
        values = np.empty_like(momenta)
        transitions: Any = np.zeros(len(momenta), TRANSITION_DTYPE)
        nuts.advance_chain(self._chain, momenta, seeds, values, transitions, len(momenta))
        self._session.raise_callback_error()
        return values, transitions
