import csv
import io

import pytest

from pixelrail.data.csv_writer import require_replaceable, write_csv
from pixelrail.schema.errors import UsageError


def write_and_read(header, rows):
    file = io.StringIO(newline="")
    write_csv(file, header, rows)
    file.seek(0)
    return list(csv.reader(file))


def test_write_csv_escapes_formulas_in_cells_and_header():
    formulas = ["=1+1", "+A1", "-A1", "@SUM(A1)", "\t=1", "\r=1", " =1"]
    assert write_and_read(formulas, [formulas]) == [[f"'{formula}" for formula in formulas]] * 2


def test_write_csv_keeps_numbers_and_plain_text():
    texts = ["007", "NA", 'a,"b"\n=c', "猫"]
    assert write_and_read("abcdefg", [[*texts, -1.5, -2, None]])[1] == [*texts, "-1.5", "-2", ""]


def test_write_csv_streams_rows():
    file = io.StringIO(newline="")

    def generate_rows():
        yield ["first"]
        yield [file.getvalue().split()[-1] + " again"]

    write_csv(file, ["name"], generate_rows())
    assert file.getvalue().splitlines() == ["name", "first", "first again"]


@pytest.mark.parametrize("content", [b"path,label\na.jpg,cat\n", b"\xff\xd8\xff"])
def test_require_replaceable_accepts_only_matching_header(tmp_path, content):
    file, columns = tmp_path / "table.csv", ("version", "error")
    require_replaceable(str(file), columns)
    with file.open("w", newline="") as stream:
        write_csv(stream, ("path", *columns), [("a.jpg", 1, "")])
    require_replaceable(str(file), columns)
    file.write_bytes(content)
    with pytest.raises(UsageError, match=r"table\.csv exists"):
        require_replaceable(str(file), columns)
