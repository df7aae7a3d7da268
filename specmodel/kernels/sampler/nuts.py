"""The No-U-Turn sampler (Hoffman and Gelman), with multinomial choice along the trajectory.

The density is already whitened, so the mass matrix is the identity. A state is one row of
numbers: the point, the momentum, the gradient and the potential.
"""

import math
from typing import NamedTuple

from specmodel._utils.array_types import Floats, Ints
from specmodel.kernels.runtime.linear_algebra import add_scaled, copy, dot
from specmodel.kernels.runtime.native import Struct, Table, entry, kernel
from specmodel.kernels.sampler.density import (
    TransformedPosterior,
    compute_potential,
    transform_point,
)

MAX_DEPTH = 10
DIVERGENT_ENERGY = 1000.0
BOUNDARY_MEAN_RATIO = 0.05  # of a Poisson mean to its count
MODULUS = 2**31 - 1
MAX_JUMP_ATTEMPTS = 5  # between modes, before each trajectory
RANK_OFFSET = 6.0

# How a trajectory ended.
U_TURN, DIVERGED, AT_BOUNDARY, MAX_DEPTH_REACHED = range(4)

# The rows of `Chain.states`. FIRST + d and LAST + d are the ends of the subtree of depth d.
CURRENT, BACKWARD, FORWARD, CANDIDATE, FIRST = range(5)
LAST = FIRST + MAX_DEPTH + 1
STATE_COUNT = LAST + MAX_DEPTH


class Chain(Struct):
    density: TransformedPosterior
    states: Floats
    step: float
    target_acceptance: float  # `step` is tuned towards this, unless it is 0
    tuning_iteration_count: int
    mode_count: int
    modes: Floats  # as points, in order of decreasing density
    rng_state: int


class Transition(NamedTuple):
    potential: float
    step: float
    acceptance: float
    leapfrog_count: int
    termination: int


@kernel
def draw_uniform(chain: Chain) -> float:
    """Park and Miller's generator. It draws few numbers, and is reseeded each iteration."""
    chain.rng_state = chain.rng_state * 48271 % MODULUS
    return chain.rng_state / MODULUS


@kernel
def get_state(chain: Chain, row: int) -> Floats:
    return chain.states[row * (3 * chain.density.size + 1) :]


@kernel
def compute_energy(state: Floats, size: int) -> float:
    return state[3 * size] + 0.5 * dot(state[size:], state[size:], size)


@kernel
def take_leapfrog_step(density: TransformedPosterior, state: Floats, step: float) -> None:
    size = density.size
    momentum, gradient = state[size:], state[2 * size :]
    add_scaled(momentum, -0.5 * step, gradient, size)
    add_scaled(state, step, momentum, size)
    state[3 * size] = compute_potential(density, state, gradient)
    add_scaled(momentum, -0.5 * step, gradient, size)


@kernel
def is_turning(earlier: Floats, later: Floats, step: float, size: int) -> bool:
    """Return whether either end of a trajectory segment is moving towards the other."""
    earlier_projection = later_projection = 0.0
    for i in range(size):
        displacement = later[i] - earlier[i]
        earlier_projection += displacement * earlier[size + i]
        later_projection += displacement * later[size + i]
    return step * earlier_projection < 0.0 or step * later_projection < 0.0


@kernel
def has_u_turn(chain: Chain, depth: int, end: Floats, step: float) -> bool:
    """Test the subtree, and each half plus one state of the other, which detects a full orbit."""
    size, first = chain.density.size, get_state(chain, FIRST + depth)
    return (
        is_turning(first, end, step, size)
        or is_turning(first, get_state(chain, FIRST + depth - 1), step, size)
        or is_turning(get_state(chain, LAST + depth - 1), end, step, size)
    )


@kernel
def is_at_boundary(density: TransformedPosterior) -> bool:
    """Return whether a Poisson mean is far below its count, where the gradient is unbounded."""
    model, work = density.model, density.work
    for term in range(model.term_count):
        if model.is_poisson[term] and work.mean[term] < BOUNDARY_MEAN_RATIO * work.data[term]:
            return True
    return False


@kernel
def build_subtree(
    chain: Chain, end: Floats, depth: int, step: float, initial_energy: float, record: Transition
) -> float:
    """Extend the trajectory at `end` by 2**depth states, and choose a candidate among them.

    Return their total weight, or -1 after a divergence or a U-turn.
    """
    size, total_weight = chain.density.size, 0.0
    for leaf in range(1 << depth):
        take_leapfrog_step(chain.density, end, step)
        record.leapfrog_count += 1  # type: ignore[misc]
        error = compute_energy(end, size) - initial_energy
        if not error < DIVERGENT_ENERGY:
            is_outside = end[3 * size] == math.inf or is_at_boundary(chain.density)
            record.termination = AT_BOUNDARY if is_outside else DIVERGED  # type: ignore[misc]
            return -1.0
        weight = math.exp(min(-error, 300.0))
        record.acceptance += min(weight, 1.0)  # type: ignore[misc]
        total_weight += weight
        if draw_uniform(chain) * total_weight <= weight:
            copy(get_state(chain, CANDIDATE), end, 3 * size + 1)
        for level in range(depth + 1):
            if leaf & ((1 << level) - 1) == 0:
                copy(get_state(chain, FIRST + level), end, 2 * size)
        completed_depth = 0  # the depth of the largest subtree that this leaf completes
        while leaf >> completed_depth & 1:
            completed_depth += 1
            if has_u_turn(chain, completed_depth, end, step):
                return -1.0
        if completed_depth < depth:
            copy(get_state(chain, LAST + completed_depth), end, 2 * size)
    return total_weight


@kernel
def sample_trajectory(chain: Chain, record: Transition) -> None:
    """Build one trajectory, and replace the current state by a draw from it."""
    size, current = chain.density.size, get_state(chain, CURRENT)
    initial_energy, total_weight = compute_energy(current, size), 1.0
    copy(get_state(chain, BACKWARD), current, 3 * size + 1)
    copy(get_state(chain, FORWARD), current, 3 * size + 1)
    step_size = chain.step * (0.8 + 0.4 * draw_uniform(chain))  # jitter avoids resonances
    for depth in range(MAX_DEPTH):
        direction = FORWARD if draw_uniform(chain) < 0.5 else BACKWARD
        end, step = get_state(chain, direction), step_size if direction == FORWARD else -step_size
        copy(
            get_state(chain, FIRST + depth + 1),
            get_state(chain, FORWARD + BACKWARD - direction),
            2 * size,
        )
        copy(get_state(chain, LAST + depth), end, 2 * size)
        weight = build_subtree(chain, end, depth, step, initial_energy, record)
        if weight < 0.0:
            return
        if draw_uniform(chain) * total_weight < weight:
            copy(current, get_state(chain, CANDIDATE), 3 * size + 1)
        total_weight += weight
        if has_u_turn(chain, depth + 1, end, step):
            return
    record.termination = MAX_DEPTH_REACHED  # type: ignore[misc]


@kernel
def find_nearest_mode(chain: Chain, point: Floats) -> int:
    size, nearest, min_distance = chain.density.size, 0, math.inf
    for index in range(chain.mode_count):
        mode = chain.modes[index * size :]
        distance = dot(mode, mode, size) - 2.0 * dot(mode, point, size)
        if distance < min_distance:
            nearest, min_distance = index, distance
    return nearest


@kernel
def compute_proposal_weight(mode: int) -> float:
    """Return the relative probability of proposing `mode`, about 1 / (its rank + RANK_OFFSET)."""
    return math.log(1.0 + 1.0 / (mode + RANK_OFFSET))


@kernel
def try_mode_jump(chain: Chain) -> None:
    """Attempt a Metropolis-Hastings move from the nearest mode to another, at the same offset."""
    size, current, trial = (
        chain.density.size,
        get_state(chain, CURRENT),
        get_state(chain, CANDIDATE),
    )
    source, log_range = (
        find_nearest_mode(chain, current),
        math.log(1.0 + chain.mode_count / RANK_OFFSET),
    )
    target = int(RANK_OFFSET * (math.exp(draw_uniform(chain) * log_range) - 1.0))
    if target == source or target >= chain.mode_count:
        return
    copy(trial, current, size)
    add_scaled(trial, 1.0, chain.modes[target * size :], size)
    add_scaled(trial, -1.0, chain.modes[source * size :], size)
    if find_nearest_mode(chain, trial) != target:  # no move would lead back
        return
    trial[3 * size] = compute_potential(chain.density, trial, trial[2 * size :])
    proposal_ratio = compute_proposal_weight(target) / compute_proposal_weight(source)
    if math.log(draw_uniform(chain) * proposal_ratio) < current[3 * size] - trial[3 * size]:
        copy(current, trial, 3 * size + 1)


@entry
def advance_chain(
    chain: Chain,
    points: Floats,
    seeds: Ints,
    values: Floats,
    records: Table[Transition],
    draw_count: int,
) -> None:
    """Each row of `points` holds an initial momentum, and is overwritten by the resulting draw."""
    density, size, current = chain.density, chain.density.size, get_state(chain, CURRENT)
    current[3 * size] = compute_potential(density, current, current[2 * size :])
    for index in range(draw_count):
        point, record = points[index * size :], records[index]
        chain.rng_state = seeds[index]
        for _ in range(min(chain.mode_count - 1, MAX_JUMP_ATTEMPTS)):
            try_mode_jump(chain)
        copy(current[size:], point, size)
        sample_trajectory(chain, record)
        record.acceptance /= record.leapfrog_count  # type: ignore[misc]
        record.potential, record.step = current[3 * size], chain.step  # type: ignore[misc]
        if chain.target_acceptance:
            chain.tuning_iteration_count += 1
            gain = 1.5 / math.sqrt(chain.tuning_iteration_count + 1.0)
            chain.step *= math.exp(gain * (record.acceptance - chain.target_acceptance))
        copy(point, current, size)
        transform_point(density, current)
        for axis in range(size):
            values[index * size + axis] = density.work.point[density.axes[axis].parameter]


@entry
def compute_potentials(
    density: TransformedPosterior,
    points: Floats,
    potentials: Floats,
    gradients: Floats,
    point_count: int,
) -> None:
    """Evaluate each row of `points`. The last row's intermediates are left in `density`."""
    for index in range(point_count):
        row = index * density.size
        potentials[index] = compute_potential(density, points[row:], gradients[row:])
