"""Auxiliary measurements that only masked channels use, and a goodness of fit leaves out."""

import numpy as np
from numpy.typing import NDArray

from specmodel.likelihood.compiled import Likelihood
from specmodel.likelihood.terms import Term
from specmodel.optimize.masked_parameters import iterate_dependent_terms


def find_masked_only_terms(likelihood: Likelihood) -> tuple[NDArray[np.bool_], list[int]]:
    """Return those measurements' terms, and the indices of their parameters.

    A measurement stays if a chain of shared parameters links it to an unmasked channel, or to no
    masked one.
    """
    term_count, structure = len(likelihood.data.values), likelihood.structure
    is_masked, is_unmasked = np.zeros((2, term_count), bool)
    if not (likelihood.masked_channels and structure.auxiliary):
        return is_masked, []
    for name, channel in structure.channels.items():
        rows = likelihood.events(name).rows if channel.is_unbinned else channel.rows
        (is_masked if name in likelihood.masked_channels else is_unmasked)[rows] = True
    is_measurement = ~is_masked & ~is_unmasked
    second_terms = np.flatnonzero(np.isin(structure.kinds, (Term.SIGMA, Term.FAILURES)))
    dependence, touches = [], []
    for is_changed in iterate_dependent_terms(likelihood, range(len(likelihood.names))):
        is_changed[second_terms] |= is_changed[second_terms - 1]
        is_changed[second_terms - 1] = is_changed[second_terms]
        dependence.append(is_changed[is_measurement])
        touches.append((is_changed[is_masked].any(), is_changed[is_unmasked].any()))
    matrix = np.array(dependence).reshape(len(dependence), -1)

    def find_linked(is_linked: NDArray[np.bool_]) -> NDArray[np.bool_]:
        while (is_new := matrix[:, matrix[is_linked].any(axis=0)].any(axis=1) & ~is_linked).any():
            is_linked = is_linked | is_new
        return is_linked

    masked_links, unmasked_links = map(find_linked, np.transpose(touches))
    is_dropped, is_left_out = masked_links & ~unmasked_links, np.zeros(term_count, bool)
    is_left_out[is_measurement] = matrix[is_dropped].any(axis=0)
    return is_left_out, np.flatnonzero(is_dropped).tolist()
