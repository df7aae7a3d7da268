"""Reads CMS Combine datacards, with the likelihood of Combine's default physics model."""

import numpy as np

from specmodel.formats.conversion import Conversion, ReadOptions
from specmodel.formats.datacard.card import CardError
from specmodel.formats.datacard.directives import read_directives
from specmodel.formats.datacard.header import read_header
from specmodel.formats.datacard.shapes import ShapeFiles
from specmodel.formats.datacard.spec_builder import CardSpecBuilder
from specmodel.formats.document import Document


def read(document: Document, request: ReadOptions) -> Conversion:
    """Convert a datacard and its shape files to native spec data."""
    try:
        card, remaining_lines = read_header(document.text or "")
        read_directives(card, remaining_lines)
        if card.has_errors:
            return Conversion(None, card.findings)
        with (
            ShapeFiles(card, document.directory, request.mass) as shapes,
            np.errstate(all="ignore"),
        ):
            model = CardSpecBuilder(card, shapes)  # Spec validation reports any overflow.
    except CardError as error:
        return Conversion(None, [error.finding])
    return Conversion(None if card.has_errors else model.data, card.findings, model.get_line_number)
