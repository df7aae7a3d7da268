"""The digest of a likelihood whose data, masks or parameter settings differ from its spec's."""

import hashlib
import json
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from specmodel._utils.array_types import Floats
from specmodel.likelihood.terms import TermData


class LikelihoodState(NamedTuple):
    """Everything that the `with_...` methods change. `data` includes masked channels."""

    data: TermData
    start: Floats
    lower: Floats
    upper: Floats
    fixed: NDArray[np.bool_]
    masked_channels: tuple[str, ...] = ()


def compute_variant_digest(
    spec_digest: str, state: LikelihoodState, original: LikelihoodState
) -> str:
    """Return `spec_digest` if `state` equals `original`, and otherwise a digest of both."""
    is_compiled_state = all(a is b for a, b in zip(state[:-1], original[:-1], strict=True))
    if is_compiled_state and not state.masked_channels:
        return spec_digest
    if (state_hash := _hash_state(state)) == _hash_state(original):
        return spec_digest
    return hashlib.sha256(f"variant {spec_digest} {state_hash}".encode()).hexdigest()


def _hash_state(state: LikelihoodState) -> str:
    state_hash = hashlib.sha256(json.dumps(state.masked_channels).encode())
    for array in _iterate_arrays(state):
        state_hash.update(f"/{-1 if array is None else array.size}/".encode())
        if array is not None:
            # Equal values get equal bytes: one NaN, no negative zero, and one byte order.
            state_hash.update(np.where(np.isnan(array), np.nan, array + 0.0).astype("<f8").data)
    return state_hash.hexdigest()


def _iterate_arrays(state: LikelihoodState) -> Iterator[Floats | None]:
    yield from (state.data.values, state.start, state.lower, state.upper, state.fixed.astype(float))
    for events in state.data.external:
        yield from (events.points, events.weights)
