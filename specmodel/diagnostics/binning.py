"""Every channel as histograms of observed and expected counts, to compare them."""

from typing import NamedTuple

import numpy as np

from specmodel._utils.array_types import Floats
from specmodel.diagnostics.propagation import HistogramPredictor
from specmodel.errors import AnalysisError
from specmodel.likelihood.compiled import Likelihood


class ChannelBinning(NamedTuple):
    """A binned channel, or an unbinned one projected on an observable."""

    channel: str
    observable: str | None
    samples: tuple[str, ...]
    observed: Floats | None
    edges: tuple[float, ...] | None
    labels: tuple[str, ...] | None
    axis: str | None


def bin_channels(
    likelihood: Likelihood, bin_count: int
) -> tuple[HistogramPredictor, list[ChannelBinning]]:
    """Return a predictor of all channels' histograms, and the binning of each histogram."""
    if not (channels := likelihood.structure.channels):
        raise AnalysisError("the model has no channels, and so no yields. Declare one in a spec.")
    binnings = [
        binning for name in channels for binning in _create_binnings(likelihood, name, bin_count)
    ]

    def predict(point: Floats) -> list[Floats]:
        expected = likelihood.expected(point)
        return [
            project_yields(likelihood, point, binning, np.array(binning.edges))
            if binning.observable
            else np.array(list(expected[binning.channel].values()))
            for binning in binnings
        ]

    rows = [None if binning.observable else channels[binning.channel].rows for binning in binnings]
    return HistogramPredictor(predict, rows), binnings


def project_yields(
    likelihood: Likelihood, point: Floats, binning: ChannelBinning, edges: Floats
) -> Floats:
    """An unbinned channel's yields, as samples by bins."""
    spectrum, observable = likelihood.spectrum(binning.channel, point), binning.observable or ""
    fractions = [spectrum.projection(name, observable, edges) for name in binning.samples]
    return np.array(fractions) * [[spectrum.yields[name]] for name in binning.samples]


def _create_binnings(likelihood: Likelihood, name: str, bin_count: int) -> list[ChannelBinning]:
    info = likelihood.structure.channels[name]
    observables = likelihood.spectrum(name).observables if info.densities else {}
    titles = {
        key: f"{key} [{observable.unit}]" if observable.unit else key
        for key, observable in observables.items()
    }
    if info.axis and len(titles) == 1:
        titles = dict.fromkeys(titles, info.axis)
    samples, binnings = tuple(info.cells), []
    if not info.is_unbinned:
        counts = likelihood.data.values[info.rows]
        observed = counts if info.has_data(likelihood.data) else None
        axis = next(iter(titles.values()), info.axis)
        return [ChannelBinning(name, None, samples, observed, info.edges, info.labels, axis)]
    events = likelihood.events(name)
    for key, observable in observables.items():
        bounds, observed = (observable.min, observable.max), None
        edges = np.linspace(*bounds, bin_count + 1)
        if events.points is not None:
            observed = np.histogram(events.columns[key], bin_count, bounds, weights=events.weights)[
                0
            ].astype(float)
        binnings.append(
            ChannelBinning(name, key, samples, observed, tuple(edges.tolist()), None, titles[key])
        )
    return binnings
