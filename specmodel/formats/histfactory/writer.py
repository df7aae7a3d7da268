"""Writes HistFactory JSON for pyhf's default settings."""

from typing import Any

from specmodel.formats.export import ExportContext
from specmodel.formats.histfactory.write_channels import ChannelWriter
from specmodel.formats.histfactory.write_parameters import ParameterWriter
from specmodel.spec.model import Spec


def write(spec: Spec, approximate: bool) -> tuple[dict[str, Any], list[str]]:
    """Return `spec` as a workspace, and notes on what was changed or omitted."""
    export = ExportContext(spec, "HistFactory JSON", approximate)
    channels = ChannelWriter(export)
    settings = ParameterWriter(export, channels)
    poi = settings.workspace_names.get(spec.poi[0], "") if spec.poi else ""
    for name in [name for name in spec.parameters if name not in settings.exported_parameters]:
        if channels.parameters[name].measurement and (name in spec.poi or not channels.samples):
            export.report_unsupported(
                ("parameters", name), "a measured parameter that scales no sample"
            )
    export.report_omitted(
        parameters_of_interest=spec.poi[bool(poi) :],
        bin_edges=[name for name, channel in spec.channels.items() if channel.edges],
        parameters_that_scale_nothing=[
            n for n in spec.parameters if n not in settings.exported_parameters
        ],
    )
    config = {"poi": poi, "parameters": settings.entries}
    workspace = {
        "channels": [{"name": k, "samples": v} for k, v in channels.samples.items()],
        "observations": [{"name": k, "data": v} for k, v in channels.observed.items()],
        "measurements": [{"name": spec.name or "measurement", "config": config}],
        "version": "1.0.0",
    }
    return workspace, export.finalize_notes()
