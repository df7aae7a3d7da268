"""The analyses, by name. Each is the function of that name in `specmodel.analyses.NAME`.

An entry in `ANALYSES` makes it a command and a `type` in a spec's `analyses`.
"""

from importlib import import_module

lazy from specmodel.analyses.shared.analysis import Analysis

ANALYSES = {
    "fit": "Best-fit values, errors and correlations",
    "interval": "Confidence interval for a parameter",
    "scan": "Profile likelihood along a parameter",
    "contour": "Confidence set for two parameters",
    "significance": "Discovery p-value and Z",
    "cls": "CLs at one signal strength, with its expected band",
    "limit": "CLs upper limit, with its expected band",
    "test": "p-value and power of one hypothesis against another",
    "coverage": "How often a confidence set contains the true values",
    "ensemble": "Bias, variance and pulls of the estimates, from toys",
    "sample": "Pseudo-data for main and auxiliary measurements",
    "yields": "Yields by channel and sample, before and after the fit",
    "impacts": "Pulls, ranked impacts, and the uncertainty by group",
    "gof": "Goodness of fit",
    "posterior": "Bayesian posterior: credible intervals and limits",
    "compare": "Bayes factors and posterior probabilities of hypotheses",
    "select": "Event selection: the ROC curve and the best cut",
}


def find_analysis(name: str) -> Analysis:
    """Import and return the analysis `name`. Importing on demand keeps start-up fast."""
    return getattr(import_module(f"specmodel.analyses.{name}"), name).analysis
