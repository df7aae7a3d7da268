"""Reads an HS3 document as native spec data."""

from specmodel.formats.conversion import Conversion, ReadOptions
from specmodel.formats.document import Document
from specmodel.formats.hs3.entry import Hs3Error, JsonNode
from specmodel.formats.hs3.likelihood import read_likelihood
from specmodel.formats.hs3.selection import select_likelihood
from specmodel.formats.hs3.spec_builder import Hs3SpecBuilder
from specmodel.formats.hs3.unused_keys import find_unused_keys


def read(document: Document, request: ReadOptions) -> Conversion:
    """Convert the selected likelihood of an HS3 document to native spec data."""
    try:
        model = Hs3SpecBuilder(JsonNode(document.data, ()))
        selection = select_likelihood(model, request.measurement)
        read_likelihood(model, selection)
        model.findings += find_unused_keys(list(model.used_entries.values()))
    except Hs3Error as error:
        return Conversion(None, [error.finding])
    return Conversion(
        model.data,
        model.findings,
        model.get_source_path,
        other_measurements=selection.other_analyses,
    )
