"""`specmodel run FILE [NAME ...]`."""

import argparse

from specmodel.cli import flags, output
from specmodel.cli.analysis import run_job
from specmodel.cli.parser import CommandParser, add_source_arguments
from specmodel.jobs.run import run


def add_arguments(parser: CommandParser) -> None:
    add_source_arguments(parser)
    parser.add_argument("names", metavar="NAME", nargs="*", help="Analyses; by default all.")
    flags.add_plot_flags(parser)
    flags.add_override_flags(parser)


def execute_command(args: argparse.Namespace) -> int:
    with flags.collect_options(args) as overrides:
        result = run_job(args, run, overrides | {"only": args.names}, {})
    return output.print_result(result, args)
