"""Statistical models for particle physics: one JSON spec, fast fits, toys and posteriors.

Names load on first use, so that validating a spec imports no numerical library.
"""

from specmodel.version import __version__
lazy from specmodel._utils.progress import show_progress
lazy from specmodel.analyses.cls import ClsResult, cls
lazy from specmodel.analyses.compare import CompareResult, Evidence, compare
lazy from specmodel.analyses.contour import ContourResult, contour
lazy from specmodel.analyses.coverage import CoveragePoint, CoverageResult, coverage
lazy from specmodel.analyses.ensemble import EnsembleResult, Estimator, ensemble
lazy from specmodel.analyses.fit import Estimate, FitResult, fit
lazy from specmodel.analyses.gof import GofPart, GofResult, gof
lazy from specmodel.analyses.impacts import Impact, ImpactsResult, impacts
lazy from specmodel.analyses.interval import IntervalResult, interval
lazy from specmodel.analyses.limit import LimitResult, limit
lazy from specmodel.analyses.posterior import PosteriorResult, posterior
lazy from specmodel.analyses.sample import SampleResult, sample
lazy from specmodel.analyses.scan import ScanResult, scan
lazy from specmodel.analyses.select import select
lazy from specmodel.analyses.significance import SignificanceResult, significance
lazy from specmodel.analyses.test import HypothesisTestResult, test
lazy from specmodel.analyses.yields import ChannelYields, Prediction, Yield, YieldsResult, yields
lazy from specmodel.bayes.predictive import PosteriorPrediction
lazy from specmodel.bayes.priors import PriorUsed
lazy from specmodel.bayes.summary import Marginal
lazy from specmodel.compiler.compile import compile
lazy from specmodel.compiler.user_likelihood import make_likelihood
lazy from specmodel.diagnostics.breakdown import Breakdown, Uncertainty
lazy from specmodel.editing.combine import combine
lazy from specmodel.editing.convert import Converted, convert
lazy from specmodel.editing.histograms import Template, from_histograms, simplified
lazy from specmodel.editing.init import init
lazy from specmodel.editing.prune import prune
lazy from specmodel.editing.rename import rename
lazy from specmodel.errors import (
    AnalysisError,
    ConvergenceError,
    Problem,
    SpecError,
    SpecmodelError,
    UsageError,
    WorkerError,
)
lazy from specmodel.inspection.diff import Change, Difference, diff
lazy from specmodel.inspection.inspect import ChannelSummary, ParameterSummary, Summary, inspect
lazy from specmodel.jobs.batch import Batch
lazy from specmodel.jobs.exclusion_contours import ExclusionContours
lazy from specmodel.jobs.run import run
lazy from specmodel.jobs.run_patchset import PatchSetResult, run_patchset
lazy from specmodel.jobs.select_events import select_events
lazy from specmodel.likelihood.compiled import Likelihood
lazy from specmodel.likelihood.dataset import Dataset
lazy from specmodel.likelihood.protocols import Objective
lazy from specmodel.loading.load import load
lazy from specmodel.loading.patchset import PatchSet
lazy from specmodel.loading.validate import Validation, validate
lazy from specmodel.optimize.region import Span
lazy from specmodel.publishing.comparison import Comparison
lazy from specmodel.publishing.publish import publish
lazy from specmodel.publishing.verify import Verification, verify
lazy from specmodel.reports.report import Report, report
lazy from specmodel.results import Provenance, Result, Table
lazy from specmodel.selection.cuts import Cut
lazy from specmodel.selection.result import BinnedDiscriminant, CutCurve, SelectResult
lazy from specmodel.spec.digest import digest
lazy from specmodel.spec.model import Spec

__all__ = [
    "AnalysisError",
    "Batch",
    "BinnedDiscriminant",
    "Breakdown",
    "Change",
    "ChannelSummary",
    "ChannelYields",
    "ClsResult",
    "CompareResult",
    "Comparison",
    "ContourResult",
    "ConvergenceError",
    "Converted",
    "CoveragePoint",
    "CoverageResult",
    "Cut",
    "CutCurve",
    "Dataset",
    "Difference",
    "EnsembleResult",
    "Estimate",
    "Estimator",
    "Evidence",
    "ExclusionContours",
    "FitResult",
    "GofPart",
    "GofResult",
    "HypothesisTestResult",
    "Impact",
    "ImpactsResult",
    "IntervalResult",
    "Likelihood",
    "LimitResult",
    "Marginal",
    "Objective",
    "ParameterSummary",
    "PatchSet",
    "PatchSetResult",
    "PosteriorPrediction",
    "PosteriorResult",
    "Prediction",
    "PriorUsed",
    "Problem",
    "Provenance",
    "Report",
    "Result",
    "SampleResult",
    "ScanResult",
    "SelectResult",
    "SignificanceResult",
    "Span",
    "Spec",
    "SpecError",
    "SpecmodelError",
    "Summary",
    "Table",
    "Template",
    "Uncertainty",
    "UsageError",
    "Validation",
    "Verification",
    "WorkerError",
    "Yield",
    "YieldsResult",
    "__version__",
    "cls",
    "combine",
    "compare",
    "compile",
    "contour",
    "convert",
    "coverage",
    "diff",
    "digest",
    "ensemble",
    "fit",
    "from_histograms",
    "gof",
    "impacts",
    "init",
    "inspect",
    "interval",
    "limit",
    "load",
    "make_likelihood",
    "posterior",
    "prune",
    "publish",
    "rename",
    "report",
    "run",
    "run_patchset",
    "sample",
    "scan",
    "select",
    "select_events",
    "show_progress",
    "significance",
    "simplified",
    "test",
    "validate",
    "verify",
    "yields",
]
