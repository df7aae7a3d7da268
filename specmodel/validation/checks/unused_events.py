"""Finds the parts of an inline list of events that the likelihood does not use."""

from collections.abc import Iterator
from typing import NamedTuple

from specmodel._utils.findings import (
    Finding,
    JsonPath,
    create_finding,
    format_names,
    format_pointer,
    format_repr,
)
from specmodel.errors import Problem, SpecError
from specmodel.spec.densities.tables import KernelEstimate
from specmodel.spec.events import Events
from specmodel.spec.model import Spec


class EventsUse(NamedTuple):
    """A set of events in a spec, with its path and the names of the lists that are used."""

    path: JsonPath
    events: Events
    names: list[str]


def find_events_uses(spec: Spec) -> Iterator[EventsUse]:
    """The observed events of channels that are not blind, and the points of kernel estimates."""
    for name, channel in spec.channels.items():
        path, observables = ("channels", name), sorted(channel.observables)
        if observables and isinstance(channel.observed, Events) and not channel.blind:
            yield EventsUse((*path, "observed"), channel.observed, observables)
        for key, sample in channel.samples.items() if observables else ():
            for keys, part in sample.density.iter_components() if sample.density else ():
                if isinstance(part, KernelEstimate):
                    names = [part.observable or observables[0], *filter(None, [part.weight])]
                    points_path = (*path, "samples", key, "density", *keys, "points")
                    yield EventsUse(points_path, part.points, names)


def find_unused_inline_data(spec: Spec) -> Iterator[Finding]:
    """Warn about inline lists that nothing uses, and about keys that only apply to a file."""
    for path, events, names in find_events_uses(spec):
        if events.events is None:
            continue
        for key in ("tree", "columns"):
            if getattr(events, key):
                message = f"{key!r} is not used, since it applies only to a 'file'; remove it."
                yield create_finding("unused-setting", (*path, key), message, "caution")
        if not events.events.keys() >= set(names):
            continue  # The missing list is an error, whose message suggests the unused one.
        # A kernel estimate in one observable may be given points in all of them.
        used = {*names, *spec.channels[str(path[1])].observables}
        remedy = "declare it under 'observables'; observed events have no weights"
        if path[-1] == "points":
            remedy = "name it as the density's 'weight'"
        for name in sorted(events.events.keys() - used):
            message = (
                f"the list {format_repr(name)} in 'events' is not used, as only "
                f"{format_names(names)} can be. Remove it, or {remedy}."
            )
            yield create_finding("unused-list", (*path, "events", name), message, "caution")


def reject_unused_lists(spec: Spec) -> None:
    """Raise SpecError if `spec` has an unused inline list, which would be silently ignored.

    Loading only warns, so that every stored spec opens. A spec with published results is let
    through as well: its digest covers the list, so it could not be edited and still verify.
    """
    if any(record.provenance for record in spec.results.values()):
        return
    problems = [
        Problem(code, message, format_pointer(path), file=spec.source.file)
        for code, path, message, _ in find_unused_inline_data(spec)
        if code == "unused-list" and not isinstance(path, int)
    ]
    if problems:
        raise SpecError(problems)
