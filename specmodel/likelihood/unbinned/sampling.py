"""Random events: by inversion where a density has a quantile, and otherwise by accept-reject."""

from typing import NamedTuple

import numpy as np
lazy from scipy import special

from specmodel._utils.array_types import Floats
from specmodel.errors import AnalysisError
from specmodel.likelihood.unbinned.evaluator import DensityEvaluator
from specmodel.likelihood.unbinned.model import CompiledComponent
from specmodel.spec.densities.base import Arguments

MAX_TOY_EVENTS = 100_000_000
MAX_BATCH_SIZE = 1_000_000
MIN_EFFICIENCY = 1e-4
MAX_CACHED_ENVELOPES = 64


class Envelope(NamedTuple):
    """Boxes, each with an upper bound on the density from interval arithmetic."""

    lower: Floats  # (axis, box)
    width: Floats
    upper_bound: Floats
    cumulative: Floats  # of upper bound times volume
    efficiency: float


def draw_channel_events(evaluator: DensityEvaluator, rng: np.random.Generator) -> Floats:
    """A Poisson number of events from each sample, as (observable, event)."""
    model, yields = evaluator.model, np.array(list(evaluator.yields.values()))
    if yields.sum() > MAX_TOY_EVENTS:
        raise AnalysisError(
            f"channel {model.channel!r} expects {yields.sum():.3g} events, and a toy can have "
            f"{MAX_TOY_EVENTS:,}. Give the channel 'edges' to bin it."
        )
    if yields.min() < 0:
        total_component = CompiledComponent(model.intensity, model.axes, None, {}, (), ())
        return draw_component_events(evaluator, total_component, rng.poisson(yields.sum()), rng)
    pairs = zip(model.samples.values(), rng.poisson(yields), strict=True)
    return np.hstack(
        [draw_component_events(evaluator, sample.component, count, rng) for sample, count in pairs]
    )


def draw_component_events(
    evaluator: DensityEvaluator, component: CompiledComponent, count: int, rng: np.random.Generator
) -> Floats:
    """Events as (observable, event). They are zero along the axes that the component lacks."""
    points = np.zeros((len(evaluator.observables), count))
    weights = np.array([evaluator.get_scalar(node) for node in component.weights])
    if not count:
        return points
    if component.children and not component.weights:
        for child in component.children:
            points += draw_component_events(evaluator, child, count, rng)
    elif component.children and weights.min() >= 0:
        child_indices = rng.choice(len(weights), count, p=weights)
        for index, child in enumerate(component.children):
            points[:, child_indices == index] = draw_component_events(
                evaluator, child, int(np.sum(child_indices == index)), rng
            )
    elif (inverted := _draw_by_inversion(evaluator, component, count, rng)) is not None:
        points[component.axes[0]] = inverted
    else:
        _draw_by_rejection(evaluator, component, points, rng)
    return points


def _draw_by_inversion(
    evaluator: DensityEvaluator, component: CompiledComponent, count: int, rng: np.random.Generator
) -> Floats | None:
    if component.curve is None:
        return None
    argument_values = {
        name: evaluator.get_scalar(node) for name, node in component.arguments.items()
    }
    arguments = Arguments(special=special, **argument_values)
    values = component.curve.quantile(rng.random(count), arguments)
    return None if values is None else values.clip(arguments.low, arguments.high)


def _draw_by_rejection(
    evaluator: DensityEvaluator,
    component: CompiledComponent,
    points: Floats,
    rng: np.random.Generator,
) -> None:
    envelope, filled_count = _get_envelope(evaluator, component), 0
    while missing_count := points.shape[1] - filled_count:
        count = min(int(1.05 * missing_count / envelope.efficiency) + 20, MAX_BATCH_SIZE)
        box = np.searchsorted(envelope.cumulative, rng.random(count), side="right")
        trials = np.zeros((len(points), count))
        for axis, lower, width in zip(component.axes, envelope.lower, envelope.width, strict=True):
            trials[axis] = lower[box] + width[box] * rng.random(count)
        heights = envelope.upper_bound[box] * rng.random(count)
        accepted = trials[:, heights < evaluator.evaluate_program(component.program, trials)][
            :, :missing_count
        ]
        points[:, filled_count : filled_count + accepted.shape[1]] = accepted
        filled_count += accepted.shape[1]


def _get_envelope(evaluator: DensityEvaluator, component: CompiledComponent) -> Envelope:
    cache, key = evaluator.model.envelopes, (component.program, evaluator.inputs.tobytes())
    if (envelope := cache.get(key)) is None:
        partition = evaluator.partition_range(component.program, component.axes)
        upper_bound, (lower, upper) = partition.boxes["upper_bound"].copy(), partition.ends.T
        cumulative = np.cumsum(upper_bound * partition.boxes["volume"])
        efficiency = partition.boxes["integral"].sum() / cumulative[-1]
        if not efficiency > MIN_EFFICIENCY:
            raise AnalysisError(
                f"no envelope fits a density of channel {evaluator.model.channel!r} closely enough "
                "to draw events. Write it as a product or a sum of simpler densities."
            )
        envelope = Envelope(
            lower, upper - lower, upper_bound, cumulative / cumulative[-1], efficiency
        )
        if len(cache) > MAX_CACHED_ENVELOPES:
            cache.clear()
        cache[key] = envelope
    return envelope
