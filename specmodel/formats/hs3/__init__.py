"""The HEP Statistics Serialization Standard, versions 0.2 and 0.3."""

lazy from specmodel.formats.hs3.document_writer import write
lazy from specmodel.formats.hs3.reader import read

__all__ = ["read", "write"]
