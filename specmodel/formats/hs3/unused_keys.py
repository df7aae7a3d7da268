"""Reports the keys of an HS3 likelihood's objects that the reader does not use."""

from collections.abc import Iterator

from specmodel._utils.findings import Finding, format_repr, group_findings, suggest_remedy
from specmodel.formats.hs3.entry import JsonNode

#: Keys that any object may have, and that have no effect on the likelihood.
_DESCRIPTIVE_KEYS = "name type title description comment dict tags"
_EXTENDED_KEYS = "pdf dist distribution norm rate range axes x"
_CRYSTAL_BALL_KEYS = "m x m0 sigma sigma_L sigma_R alpha alpha_L alpha_R n n_L n_R"
_MODIFIER_KEYS = "parameter parameters constraint constraint_name constraint_type constraints data"
#: The other keys of each type of object. Types that are absent are refused by the reader.
_KEYS_BY_TYPE = {
    **dict.fromkeys(["gaussian_dist", "normal_dist"], "x mean sigma"),
    **dict.fromkeys(
        ["extend_pdf", "rate_extended_dist", "bincounts_extended_dist"], _EXTENDED_KEYS
    ),
    **dict.fromkeys(["crystalball_dist", "crystalball_doublesided_dist"], _CRYSTAL_BALL_KEYS),
    **dict.fromkeys(["generic", "generic_function", "generic_dist"], "expression x"),
    **dict.fromkeys(["polynomial", "polynomial_dist", "chebychev_dist"], "x coefficients"),
    **dict.fromkeys(["bernstein_poly_dist", "bernstein_dist"], "x coefficients"),
    "argus_dist": "mass m x resonance slope power",
    "barlow_beeston_lite_poisson_constraint_dist": "x expected",
    "bifurkated_gaussian_dist": "x mean sigmaL sigmaR",
    "density_function_dist": "function x",
    "exponential_dist": "x c",
    "gamma_dist": "x gamma beta mu",
    "histfactory_dist": "axes samples staterror default_interpolation",
    "histogram_dist": "data",
    "lognormal_dist": "x mu sigma",
    "mixture_dist": "summands coefficients extended x",
    "multivariate_normal_dist": "x mean covariances",
    "poisson_dist": "x mean integer",
    "product_dist": "factors x",
    "uniform_dist": "x",
    "cms::process_normalization": (
        "nominalValue thetaList logKappa asymmThetaList logAsymmKappa otherFactorList expression"
    ),
    "interpolation0d": "nom vars high low interpolations interpolationCodes",
    "product": "factors",
    "step": "axes variables parameters",
    "sum": "summands",
    "weighted_sum": "samples coefficients",
    "binned": "axes contents",
    "point": "axes value",
    "unbinned": "axes entries weights",
    "product_domain": "axes",
    **dict.fromkeys(["normsys", "histosys"], f"{_MODIFIER_KEYS} interpolation"),
    **dict.fromkeys(["normfactor", "shapefactor", "shapesys", "staterror"], _MODIFIER_KEYS),
    "custom": "",
}
#: The same for objects without a type, by the key of the list or object that holds them.
_KEYS_BY_PARENT = {
    "analyses": (
        "likelihood parameters_of_interest parameter_of_interest domains domain init prior"
    ),
    "likelihoods": "distributions data aux_distributions",
    "parameter_points": "parameters",
    "parameters": "value const min max nbins edges err",
    "axes": "min max nbins edges value const categories",
    "samples": "data modifiers",
    "data": "contents errors axes hi lo vals",
    "staterror": "constraint constraint_type relThreshold",
    **dict.fromkeys(["hi", "lo"], "contents errors"),
}
#: Keys whose values hold further objects.
_NESTING_KEYS = ("axes", "samples", "modifiers", "data", "hi", "lo", "staterror", "parameters")
_UNCERTAINTY_KEYS = ("uncertainty", "entries_uncertainties")


def find_unused_keys(entries: list[JsonNode]) -> Iterator[Finding]:
    """Yield a warning for each unused key of `entries` and of the objects inside them."""
    return group_findings(pair for entry in entries for pair in _find_in_object(entry))


def _find_in_object(entry: JsonNode) -> Iterator[tuple[str, Finding]]:
    """Yield each unused key with its warning."""
    fields = entry.value
    parent = next(key for key in reversed(entry.path) if isinstance(key, str))
    type_keys = _KEYS_BY_TYPE.get(str(fields.get("type")).lower(), _KEYS_BY_PARENT.get(parent))
    if type_keys is None or (parent == "data" and fields.get("type") == "combined"):
        return
    known_keys = f"{type_keys} {_DESCRIPTIVE_KEYS}".split()
    for key, value in fields.items():
        if value is None:
            continue
        if key not in known_keys:
            yield key, _create_warning(entry[key], key, known_keys)
        elif key in _NESTING_KEYS and _contains_objects(value):
            for child in entry[key].as_list():
                yield from _find_in_object(child) if isinstance(child.value, dict) else ()


def _contains_objects(value: object) -> bool:
    return isinstance(value[0] if isinstance(value, list) and value else value, dict)


def _create_warning(entry: JsonNode, key: str, known_keys: list[str]) -> Finding:
    prefix = f"{format_repr(entry.owner_name)}: " if entry.owner_name else ""
    if key in _UNCERTAINTY_KEYS:
        message = (
            f"{key!r} is not used: HS3 does not define how it enters a likelihood, so the data "
            "are taken as exact. Put the uncertainty in a distribution instead."
        )
        return Finding("ignored-uncertainty", entry.path, prefix + message, "caution")
    message = (
        f"the key {format_repr(key)} is not used.{suggest_remedy(key, known_keys, 'Remove it.')}"
    )
    return Finding("unused-setting", entry.path, prefix + message, "caution")
