"""`specmodel publish SPEC -o FILE`."""

import argparse

from specmodel._utils.file_access import get_recorded_inputs, list_data_files
from specmodel._utils.findings import format_count
from specmodel.analyses.registry import ANALYSES
from specmodel.cli import flags, output
from specmodel.cli.parser import CommandParser, add_source_arguments, check_output_path, load_source
from specmodel.publishing.publish import publish, serialize_published_spec
from specmodel.results import create_provenance
from specmodel.spec.digest import digest


def add_arguments(parser: CommandParser) -> None:
    add_source_arguments(parser)
    add = parser.add_argument
    add(
        "-o", "--output", metavar="FILE", type=check_output_path, help="By default standard output."
    )
    add("--add", action="append", choices=ANALYSES, metavar="COMMAND", help="Declare this too.")
    flags.add_override_flags(parser)


def execute_command(args: argparse.Namespace) -> int:
    path = None if args.output == "-" else args.output
    with flags.collect_options(args) as overrides:
        spec = publish(load_source(args), path, add=args.add or (), **overrides)
    warnings = [
        f"{name!r}: {warning}"
        for name, record in spec.results.items()
        for warning in record.result["warnings"]
    ]
    for warning in warnings:
        output.print_warning(warning)
    copied_files = list(list_data_files(get_recorded_inputs()))
    output.print_copied_files(copied_files, to_stderr=path is None or args.json)
    if path is None:
        output.print_document(serialize_published_spec(spec))
    elif args.json:
        origin = create_provenance("publish", lambda: digest(spec)).to_dict()
        summary = {"file": path, "digest": digest(spec), "analyses": list(spec.results)}
        summary["files_read"] = copied_files
        output.print_json(summary | {"warnings": warnings, "provenance": origin})
    else:
        print(
            f"wrote {output.escape_unprintable(path)}: {format_count(len(spec.results), 'result')}"
        )
        print(f"digest {digest(spec)}")
    return 0
