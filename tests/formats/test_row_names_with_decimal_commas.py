"""One column from R's `write.table(dec=",")`, whose decimal comma could pass for a separator."""

import pytest

from specmodel.formats.tables import read_columns


@pytest.mark.parametrize("separator", [";", "\t", " ", "|"])
@pytest.mark.parametrize("quote", ['"', ""])
def test_decimal_comma_after_row_name(separator, quote, tmp_path):
    rows = [f"{quote}{row}{quote}{separator}{cell}" for row, cell in ((1, "4,5"), (2, "-7,25"))]
    (path := tmp_path / "events.csv").write_text("\n".join([f"{quote}x{quote}", *rows]))
    assert read_columns(path, ["x"])["x"].tolist() == [4.5, -7.25]
