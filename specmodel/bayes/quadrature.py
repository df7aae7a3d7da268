"""The evidence by quadrature, where up to three parameters float."""

import math

import numpy as np
lazy from scipy.integrate import cubature

from specmodel._utils.array_types import Floats
from specmodel.bayes.chains import Chains
from specmodel.bayes.evidence import EvidenceEstimate
from specmodel.bayes.target import TargetDensity, compute_potentials

#: The subdivision limit, by the number of dimensions.
MAX_SUBDIVISIONS = {1: 300, 2: 400, 3: 60}
QUADRATURE_RTOL = {1: 1e-6, 2: 1e-5, 3: 1e-4}
MAX_QUADRATURE_ERROR = 3e-4
MAX_3D_COST = 100  # above this cost, sampling is faster in three dimensions


def can_use_quadrature(target: TargetDensity) -> bool:
    return target.size < 3 or (target.size == 3 and target.cost <= MAX_3D_COST)


def estimate_by_quadrature(chains: Chains, typical_points: Floats) -> EvidenceEstimate:
    """Integrate by adaptive Gauss-Kronrod rules, on a cube scaled to `typical_points`."""
    target, geometry = chains.target, chains.geometry
    center, scale = typical_points.mean(axis=0), 3 * typical_points.std(axis=0)
    with target.open_density(geometry.axes, geometry.metric) as density:
        min_potential = compute_potentials(density, typical_points).min()

        def evaluate_integrand(cube: Floats) -> Floats:
            denominator = 1 - cube**2
            densities = np.exp(
                min_potential - compute_potentials(density, center + scale * cube / denominator)
            )
            return densities * np.prod(scale * (1 + cube**2) / denominator**2, axis=1)

        # Split the regions at each mode, so that no mode is missed between nodes.
        modes = (geometry.modes - center) / scale
        corners = list(2 * modes / (1 + np.sqrt(1 + 4 * modes**2)))
        ones = np.ones(target.size)
        result = cubature(
            evaluate_integrand,
            -ones,
            ones,
            rule="gk21" if target.size < 3 else "gk15",
            rtol=QUADRATURE_RTOL[target.size],
            max_subdivisions=MAX_SUBDIVISIONS[target.size],
            points=corners,
        )
    log_evidence = (
        math.log(result.estimate)
        - min_potential
        + geometry.metric.log_determinant
        - target.constant
    )
    return EvidenceEstimate(log_evidence, float(result.error / result.estimate), "quadrature")
