"""HistFactory JSON workspaces, with the meaning that pyhf gives them."""

lazy from specmodel.formats.histfactory.reader import read
lazy from specmodel.formats.histfactory.writer import write

__all__ = ["read", "write"]
