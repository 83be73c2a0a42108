"""Quoting and decoding of delimited text."""

import codecs
import gzip
import itertools
import os
import re
import tempfile
from pathlib import Path

import pandas as pd
import pytest

from keras_fairpre import InputError
from keras_fairpre.io import quoting, reading
from keras_fairpre.io.options import ReadOptions
from keras_fairpre.io.reading import open_table, read_table

FIXTURES = Path(__file__).parents[1] / "fixtures/format_1"


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_with_quotes(edits, delimiter=",", newline="\n", row_count=12, name="in.csv"):
    """Each edit is (row number, column index, template of the cell). Row 0 is the header."""
    pay = "3.5" if delimiter == "," else "3,5"
    rows = [["id", "city", "pay", "sex"]]
    rows += [[str(number), "Lyon", pay, "Female"] for number in range(1, row_count + 1)]
    for row, column, template in edits:
        rows[row][column] = template.format(rows[row][column])
    content = "".join(delimiter.join(row) + newline for row in rows).encode()
    Path(name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)


def assert_row_is_rejected(row_number, name="in.csv"):
    with pytest.raises(InputError) as raised:
        read_table(name)
    message = str(raised.value)
    assert re.search(f"Row {row_number} below|line {row_number + 1} ", message), message
    assert "Female" not in message
    assert raised.value.__cause__ is None


@pytest.mark.parametrize(
    ("delimiter", "newline"), [(",", "\n"), (";", "\r\n"), ("\t", "\r"), ("|", "\n")]
)
@pytest.mark.parametrize("distance", [1, 6])
@pytest.mark.parametrize("second_quote", ['{}"', '"{}'])
def test_two_stray_quotes_are_rejected_in_any_columns(delimiter, newline, distance, second_quote):
    for first, second in itertools.product([0, 1, 3], repeat=2):
        edits = [(3, first, '"{}'), (3 + distance, second, second_quote)]
        write_with_quotes(edits, delimiter, newline)
        assert_row_is_rejected(3)


@pytest.mark.parametrize("name", ["in.csv", "in.csv.gz"])
@pytest.mark.parametrize("column", [0, 1, 3])
@pytest.mark.parametrize("row", [1, 25_000, 30_000])
def test_an_unclosed_quote_drops_no_rows(name, column, row):
    write_with_quotes([(row, column, '"{}')], row_count=30_000, name=name)
    assert_row_is_rejected(row, name)


@pytest.mark.parametrize("block_bytes", [1, 2, 3, 1000])
def test_an_unclosed_quote_is_found_among_other_quotes(monkeypatch, block_bytes):
    monkeypatch.setattr(quoting, "_BLOCK_BYTES", block_bytes)
    write_with_quotes([(2, 1, '5" {}'), (5, 0, '"{}'), (8, 1, '""')])
    with reading.open_utf8(Path("in.csv"), None) as file:
        assert quoting.may_end_inside_quotes(file)
    assert_row_is_rejected(5)


@pytest.mark.parametrize("distance", [1, 150_000])
def test_stray_quotes_in_a_later_chunk_are_named(monkeypatch, distance):
    monkeypatch.setattr(reading, "CHUNK_CELLS", 40_000)
    write_with_quotes([(25_000, 3, '"{}'), (25_000 + distance, 3, '{}"')], row_count=180_000)
    assert_row_is_rejected(25_000)


def test_a_header_cell_cannot_span_rows():
    write_with_quotes([(0, 1, '"{}'), (2, 1, '{}"')])
    with pytest.raises(InputError, match="The header of 'in.csv' has a quoted cell"):
        read_table("in.csv")


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("column", ["id", "city", "sex"])
@pytest.mark.parametrize(
    "cell", ["a\nb", "1 High St, Flat 2\nLyon, France", 'a, b, c, d, e\n\n"e",\n', "a\nb\nc\nd,"]
)
def test_multi_line_cells_are_read(newline, column, cell):
    expected = pd.DataFrame({"id": ["1", "2"], "city": "a, b", "pay": "3", "sex": "f"})
    expected.loc[1, column] = cell
    expected.to_csv("in.csv", index=False, lineterminator=newline)
    pd.testing.assert_frame_equal(read_table("in.csv"), expected)


@pytest.mark.parametrize(
    "command",
    [
        ["convert", FIXTURES / "table_rules", "in.csv", "--out", "out"],
        ["check", FIXTURES / "table_rules", "in.csv"],
        ["audit", FIXTURES / "table_rules", "in.csv", "in.csv", "--out", "out"],
        ["fit", "in.csv", "--target", "hired", "--sensitive", "sex", "--out", "out"],
        ["sweep", "in.csv", "--target", "hired", "--sensitive", "sex", "--out", "out"],
        ["adjust", "fit", "in.csv", "--score", "pay", "--sensitive", "sex", "--out", "out"],
        ["adjust", "apply", FIXTURES / "adjuster", "in.csv", "--score", "pay", "--out", "out"],
    ],
)
def test_every_command_rejects_stray_quotes(run_cli, command):
    text = (FIXTURES / "rows.csv").read_text("utf-8")
    text = text.replace("\nr1-1,", '\n"r1-1,').replace("\nr1-2,", '\nr1-2",')
    Path("in.csv").write_text(text, "utf-8")
    status, _, error = run_cli(*command)
    assert (status, "Row 2 below" in error, "woman" in error) == (2, True, False)
    assert os.listdir() == ["in.csv"]


@pytest.mark.parametrize("ascii_row_count", [0, 30_000])
@pytest.mark.parametrize("cell", ["≥65", "é", "Łódź", "職業"])
@pytest.mark.parametrize(
    ("bom", "encoding"),
    [
        (b"", "utf-8"),
        (codecs.BOM_UTF8, "utf-8"),
        (codecs.BOM_UTF16_LE, "utf-16-le"),
        (codecs.BOM_UTF16_BE, "utf-16-be"),
    ],
)
def test_unicode_needs_no_encoding_argument(ascii_row_count, cell, bom, encoding):
    text = '"id",age\n' + "1,40\n" * ascii_row_count + f"2,{cell}\n"
    Path("in.csv").write_bytes(bom + text.encode(encoding))
    assert read_table("in.csv").iloc[-1].to_dict() == {"id": "2", "age": cell}


@pytest.mark.parametrize("ascii_row_count", [0, 50_000])
@pytest.mark.parametrize(
    ("cell", "encoding"),
    [("Zürich", "cp1252"), ("Łódź", "cp1250"), ("да", "cp1251"), ("Lyon", "utf-16-le")],
)
def test_other_encodings_are_never_guessed(ascii_row_count, cell, encoding):
    text = "id,city\n" + f"1,{'x' * 90}\n" * ascii_row_count + f"2,{cell}\n"
    Path("in.csv").write_bytes(text.encode(encoding))
    with pytest.raises(InputError, match="set `encoding`"):
        read_table("in.csv")
    assert read_table("in.csv", ReadOptions(encoding=encoding))["city"].iloc[-1] == cell


@pytest.mark.parametrize("content", ["a,b\n1,2\n".encode("utf-16"), b"a,b\r\n1,2\n"])
def test_a_transcoded_copy_has_no_name(tmp_path, monkeypatch, content):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    Path("in.csv").write_bytes(content)
    with open_table("in.csv") as reader:
        assert next(reader.chunks).to_dict("list") == {"a": ["1"], "b": ["2"]}
        assert os.listdir() == ["in.csv"]
