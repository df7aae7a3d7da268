"""The command for an analysis, generated from its declared options."""

import argparse
from collections.abc import Callable
from typing import Any

from specmodel.analyses.registry import find_analysis
from specmodel.cli import flags, output
from specmodel.cli.parser import CommandParser, add_source_arguments, load_source
from specmodel.results import Result
lazy from specmodel.cli.points import run_points
lazy from specmodel.compiler.compile import compile


class AnalysisCommand:
    def __init__(self, name: str) -> None:
        self._analysis = find_analysis(name)
        self._fields = self._analysis.options.model_fields

    def add_arguments(self, parser: CommandParser) -> None:
        add_source_arguments(parser)
        flags.add_plot_flags(parser)
        flags.add_flags(parser, self._fields)

    def execute_command(self, args: argparse.Namespace) -> int:
        return output.print_result(self.compute_result(args), args)

    def compute_result(self, args: argparse.Namespace) -> Result:
        with flags.collect_options(args) as parsed_options:
            options = {key: value for key, value in parsed_options.items() if key in self._fields}
            self._analysis.parse_keywords(
                options
            )  # Validate the options before reading a large file.
            for unused in sorted(parsed_options.keys() - options.keys() & {"poi", "toys"}):
                output.print_warning(f"--{unused} has no effect on {self._analysis.name}.")
            resources = {
                key: parsed_options[key] for key in parsed_options.keys() & {"workers", "executor"}
            }
            return run_job(args, self._analysis.function, options, resources)


def run_job(
    args: argparse.Namespace,
    job: Callable[..., Result],
    options: dict[str, Any],
    resources: dict[str, Any],
) -> Result:
    """Run `job` on the model that `args` names, or on every point of a patch set."""
    if args.patchset is None or args.point is not None:
        return job(compile(load_source(args)), **options)
    return run_points(args, job, options | resources)
