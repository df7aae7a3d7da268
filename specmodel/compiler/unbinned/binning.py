"""Chooses the quadrature rule with which a channel's densities are integrated over its bins."""

from collections.abc import Sequence

import numpy as np

from specmodel._utils.array_types import Floats
from specmodel.likelihood.unbinned.binning import BinRule
from specmodel.likelihood.unbinned.boxes import compute_gauss_legendre
from specmodel.likelihood.unbinned.diagnostics import find_density_problem
from specmodel.likelihood.unbinned.spectrum import Spectrum

#: (points per panel, panels per bin), in order of increasing cost.
RULE_SIZES = ((3, 1), (5, 1), (8, 1), (8, 2), (8, 4), (8, 8), (8, 16), (8, 32), (8, 64))
MAX_RULE_POINTS = 8192  # the cheapest rule is exempt
MAX_ADDED_PANELS, MAX_BISECTION_DEPTH = 256, 40
TARGET_ERROR = 1e-8  # summed over bins, as a fraction of the yield


def choose_rule(edges: Floats, start: Spectrum, probes: Sequence[Spectrum]) -> BinRule:
    """The cheapest rule that is accurate at the start, and at each probe where any rule is."""
    cuts = np.union1d(edges, start.model.discontinuities.get(0, []))
    sizes = [
        size
        for size in RULE_SIZES
        if size == RULE_SIZES[0] or size[0] * size[1] * (len(cuts) - 1) <= MAX_RULE_POINTS
    ]
    rules, rule_index = [_build_rule(edges, cuts, *size) for size in sizes], 0
    for spectrum in (start, *(probe for probe in probes if not find_density_problem(probe))):
        accurate_indices = (
            i
            for i in range(rule_index, len(rules))
            if rules[i].estimate_error(spectrum, edges) < TARGET_ERROR
        )
        accurate_index = next(accurate_indices, None)
        if accurate_index is not None:
            rule_index = accurate_index
        elif spectrum is start:
            return _refine_rule(edges, cuts, start, *sizes[-1])
    return rules[rule_index]


def _refine_rule(
    edges: Floats, cuts: Floats, start: Spectrum, order: int, panel_count: int
) -> BinRule:
    """Bisect the least accurate panels, such as those with a step, a kink or a root's zero."""
    cuts = np.union1d(cuts, np.linspace(cuts[:-1], cuts[1:], panel_count, endpoint=False))
    max_cut_count = len(cuts) + MAX_ADDED_PANELS
    for _ in range(MAX_BISECTION_DEPTH):
        errors = _build_rule(cuts, cuts, order, 1).estimate_bin_errors(start, cuts).sum(axis=0)
        is_bisected = errors > errors.max() / 8
        if not errors.sum() > TARGET_ERROR or len(cuts) + is_bisected.sum() > max_cut_count:
            break
        cuts = np.union1d(cuts, (cuts[:-1] + np.diff(cuts) / 2)[is_bisected])
    return _build_rule(edges, cuts, order, 1)


def _build_rule(edges: Floats, cuts: Floats, order: int, panel_count: int) -> BinRule:
    unit_points, unit_weights, _ = compute_gauss_legendre(order)
    fractions = ((np.arange(panel_count)[:, None] + unit_points) / panel_count).ravel()
    widths = np.diff(cuts)[:, None]
    bins = np.searchsorted(edges, cuts[:-1], side="right") - 1
    weights = widths * np.tile(unit_weights, panel_count) / panel_count
    return BinRule(
        bins.repeat(len(fractions)), (cuts[:-1, None] + widths * fractions).ravel(), weights.ravel()
    )
