"""The likelihood from which yields are predicted when a channel is blind."""

from specmodel.analyses.shared.preparation import (
    AnalysisSetup,
    apply_restrictions,
    format_names,
    prepare,
)
from specmodel.likelihood.compiled import Likelihood
from specmodel.options import Options


def get_blind_channels(likelihood: Likelihood, options: Options) -> list[str]:
    return [name for name in likelihood.blind_channels if name not in options.mask]


def prepare_prediction(
    likelihood: Likelihood, options: Options
) -> tuple[AnalysisSetup, dict[str, float]]:
    """Return the setting with blind channels masked, and the values at which to fix parameters.

    `prepare` gives a blind channel Asimov data, which would constrain the parameters as real data
    do and so understate the uncertainty of its prediction. The parameters of interest, which the
    other channels are not meant to measure, are fixed at the spec's values or those of `at`.
    """
    if not (blind := get_blind_channels(likelihood, options)):
        return prepare(likelihood, options), {}
    setup = (prepare if options.asimov else apply_restrictions)(
        likelihood.with_masked(blind), options
    )
    point, index = setup.likelihood.create_point(options.at), likelihood.index
    names = [*likelihood.structure.poi, *(() if options.asimov else options.at)]
    fixed_values = {name: point.item(index(name)) for name in names}
    assumptions = format_names(f"{name} = {value:g}" for name, value in fixed_values.items())
    setup.warnings.append(
        f"Blind: {format_names(blind)}. Yields are predicted from the other channels and the "
        f"auxiliary data{f', with {assumptions}' if assumptions else ''}."
    )
    return setup, fixed_values
