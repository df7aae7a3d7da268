"""`specmodel report FILE -o report.html`."""

import argparse

from specmodel.cli import flags, output
from specmodel.cli.parser import (
    CommandParser,
    add_source_arguments,
    check_output_path,
    get_load_options,
)
lazy from specmodel.reports.report import report


def add_arguments(parser: CommandParser) -> None:
    add_source_arguments(parser)
    add = parser.add_argument
    add("-o", "--output", metavar="FILE", type=check_output_path, help="By default report.html.")
    flags.add_override_flags(parser)


def execute_command(args: argparse.Namespace) -> int:
    path = None if args.output == "-" else args.output or "report.html"
    with flags.collect_options(args) as overrides:
        result = report(args.file, path, **get_load_options(args) | overrides)
    for warning in result.warnings:
        output.print_warning(warning)
    for name, reason in result.failed.items():
        output.print_error(f"{name}: {reason}", as_json=False)
    output.print_copied_files(result.files_read, to_stderr=path is None or args.json)
    if args.json:
        output.print_json({"file": path} | result.to_dict())
    elif path is None:
        output.print_document(result.html)
    else:
        print(f"wrote {output.escape_unprintable(path)}")
    return 1 if result.failed else 0
