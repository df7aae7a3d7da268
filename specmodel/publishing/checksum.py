"""The checksum of a published result. It detects accidental edits; it is not a signature.

Its input is part of format 1, since stored files must verify in every later release.
"""

import hashlib
import json
from collections.abc import Iterable, Mapping
from typing import Any

from specmodel._utils.quantities import is_number
from specmodel.spec.model import AnalysisEntry
from specmodel.spec.records import Record

RECORDED_DIGITS = 10
#: Few enough that the checksum survives tools that reformat numbers.
CHECKSUM_DIGITS = 6


def compute_checksum(record: Record, entry: AnalysisEntry, result_names: Iterable[str]) -> str:
    """Return the SHA-256 of a record, its declared analysis and the names of all results."""
    assert record.provenance is not None
    origin = record.provenance
    payload = {
        "result": record.result,
        "quoted": {key: [q.value, q.tolerance] for key, q in record.quoted.items()},
        "tolerances": {key: [t.absolute, t.relative] for key, t in record.tolerances.items()},
        "provenance": [origin.analysis, origin.digest, origin.options, str(origin.seed)],
        "declared": [entry.type, entry.options],
        "recorded": sorted(result_names),
    }
    text = json.dumps(round_numbers(payload, CHECKSUM_DIGITS, as_text=True), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()


def round_numbers(value: Any, digits: int, *, as_text: bool = False) -> Any:
    """Round each non-integer in JSON data to `digits` significant digits."""
    if isinstance(value, Mapping):
        return {key: round_numbers(item, digits, as_text=as_text) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [round_numbers(item, digits, as_text=as_text) for item in value]
    if not is_number(value):
        return value
    if isinstance(value, int) or value.is_integer():
        return str(int(value)) if as_text else value
    text = f"{value:.{digits}g}"
    return text if as_text else float(text)
