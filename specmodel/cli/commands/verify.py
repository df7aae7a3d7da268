"""`specmodel verify FILE`."""

import argparse

from specmodel.cli import flags, output
from specmodel.cli.parser import CommandParser, add_source_arguments, load_source
from specmodel.errors import MAX_DISPLAYED_PROBLEMS, SpecError
from specmodel.publishing.verify import verify


def add_arguments(parser: CommandParser) -> None:
    add_source_arguments(parser)
    flags.add_flags(parser, {}, shared=["workers"])


def execute_command(args: argparse.Namespace) -> int:
    try:
        spec = load_source(args)
    except SpecError as error:
        output.print_error(error, args.json, verified=False)
        return 1
    with flags.collect_options(args) as resources:
        result = verify(spec, **resources)
    output.print_result(result, args)
    for problem in result.problems[:MAX_DISPLAYED_PROBLEMS]:
        output.print_error(problem, as_json=False)
    return 0 if result.verified else 1
