"""Files as people write them give the cells of the clean file, and come back as they came."""

import csv
import zipfile
from datetime import date, datetime
from io import StringIO
from pathlib import Path

import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import feather, parquet

import keras_fairpre as kf
from keras_fairpre.io.options import ReadOptions
from keras_fairpre.io.reading import read_table
from keras_fairpre.io.writing import rewrite_table, write_table
from keras_fairpre.schema import encode_table, infer_schema

FIXTURES = Path(__file__).parents[1] / "fixtures/format_1"


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_rows(rows, delimiter=",", newline="\n"):
    csv.writer(text := StringIO(), delimiter=delimiter, lineterminator=newline).writerows(rows)
    Path("in.csv").write_bytes(text.getvalue().encode())


def write_workbook(**sheets):
    workbook = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append(row)
    return workbook


@settings(max_examples=20)
@given(
    rows=st.lists(
        st.tuples(
            st.integers(-(10**9), 10**9),
            st.dates(date(1900, 1, 1), date(2100, 1, 1)),
            st.text("ab,;é ", min_size=1).map(lambda text: f"x{text}x"),
        ),
        min_size=2,
        max_size=8,
    ),
    separators=st.sampled_from([",.", ".,", " ,", "'.", ("", "."), ("", ",")]),
    template=st.sampled_from(["{}", "${}", "{} €", "{}%"]),
    date_format=st.sampled_from(["%m/%d/%Y", "%d/%m/%Y", "%d.%m.%Y", "%Y/%m/%d", "%d %b %Y"]),
    delimiter=st.sampled_from(",;\t|"),
    newline=st.sampled_from(["\n", "\r\n", "\r", "\r\r\n"]),
)
def test_any_dialect_gives_the_clean_cells_and_keeps_its_notation(
    rows, separators, template, date_format, delimiter, newline
):
    def write_row(cents, day, text):
        digits = f"{cents / 100:,.2f}".translate({44: separators[0], 46: separators[1]})
        return [template.format(digits), day.strftime(date_format), text]

    def reverse_cells(chunk):
        return chunk[::-1].set_axis(chunk.index)

    write_rows([["pay", "day", "note"], *(write_row(*row) for row in rows)], delimiter, newline)
    if date_format in ("%m/%d/%Y", "%d/%m/%Y") and all(day.day <= 12 for _, day, _ in rows):
        if any(day.day != day.month for _, day, _ in rows):
            with pytest.raises(kf.InputError, match="`date_format`"):
                read_table("in.csv")
        options = ReadOptions(date_format=date_format)
    else:
        options = ReadOptions()
    expected = [[f"{cents / 100:.2f}", day.isoformat(), text] for cents, day, text in rows]
    assert read_table("in.csv", options).to_numpy().tolist() == expected
    Path("out.csv").unlink(missing_ok=True)
    rewrite_table("in.csv", "out.csv", reverse_cells, options)
    written = read_table("out.csv", ReadOptions(parsed=[])).to_numpy().tolist()
    assert written == [write_row(*row) for row in reversed(rows)]


@pytest.mark.parametrize(
    ("written", "plain", "new", "expected"),
    [
        ("($1,200.50)", "-1200.50", "-31000.00", "($31,000.00)"),
        ("12,34,567", "1234567", "900", "900"),
        ("3/14/2024 1:05 PM", "2024-03-14 13:05", "2024-04-02 13:05", "4/2/2024 1:05 PM"),
        ("3/14/2024 1:05 PM", "2024-03-14 13:05", "2024-03-14 00:30", "3/14/2024 12:30 AM"),
        (
            "14.03.2024 08:00:00+01:00",
            "2024-03-14 08:00:00+01:00",
            "2024-04-02 08:00:00+01:00",
            "02.04.2024 08:00:00+01:00",
        ),
    ],
)
def test_a_changed_cell_is_written_like_the_original(written, plain, new, expected):
    write_rows([["x", "y"], [written, "a"]])
    assert read_table("in.csv")["x"][0] == plain
    rewrite_table("in.csv", "out.csv", lambda chunk: chunk.assign(x=new))
    assert pd.read_csv("out.csv", dtype="str")["x"][0] == expected


def test_ambiguous_values_are_all_named_until_an_option_or_another_column_settles_them():
    write_rows([["pay", "day"], ["1,234", "03/04/2025"]])
    with pytest.raises(kf.InputError, match="`date_format`.*\n.*`decimal`"):
        read_table("in.csv")
    options = ReadOptions(decimal=",", date_format="%d/%m/%Y")
    assert read_table("in.csv", options).iloc[0].tolist() == ["1.234", "2025-04-03"]
    write_rows([["pay", "day", "rate", "end"], ["1,234", "03/04/2025", "1,000.5", "12/31/2025"]])
    assert read_table("in.csv").iloc[0].tolist()[:2] == ["1234", "2025-03-04"]


def test_adjust_leaves_other_columns_as_they_are(run_cli):
    rows = pd.read_csv(FIXTURES / "adjuster.expected.csv", dtype="str").iloc[:, :-1]
    rows = rows.assign(codes="1,2", amount="1,200")
    rows.rename(columns={"amount": "self"}).to_csv("in.csv")
    command = (
        "adjust",
        "apply",
        FIXTURES / "adjuster",
        "in.csv",
        "--score",
        "risk",
        "--out",
        "out.csv",
    )
    assert run_cli(*command) == (0, "", "")
    lines = (Path(name).read_text("utf-8").splitlines() for name in ("in.csv", "out.csv"))
    assert all(new.rpartition(",")[0] == old for old, new in zip(*lines, strict=True))


@pytest.mark.parametrize("name", ["index.csv", "a.zip", "a.feather", "parts.parquet", "bare.csv"])
def test_containers_give_the_cells_of_the_clean_file(run_cli, name):
    rows = pd.read_csv(FIXTURES / "rows.csv", dtype="str", keep_default_na=False, na_values=[""])
    rows.to_csv("index.csv")
    rows.to_csv("bare.csv", index=False, header=False)
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.write(FIXTURES / "rows.csv", "rows.csv")
    types = {column: pa.string_view() for column in rows} | {"start": pa.date32()}
    table = pa.Table.from_pandas(rows).cast(pa.schema(types))
    feather.write_feather(table, "a.feather")
    Path("parts.parquet").mkdir()
    parquet.write_table(table[:100], "parts.parquet/0.parquet")
    parquet.write_table(table[100:], "parts.parquet/1.parquet")
    convert = "convert", FIXTURES / "table_rules", "--labels", "keep", "--out"
    if name == "bare.csv":
        assert "--columns" in run_cli(*convert, "out.csv", name)[2]
    assert (
        run_cli(*convert, "out.csv", name, *(["--columns", *rows] * (name == "bare.csv")))[0] == 0
    )
    assert run_cli(*convert, "clean.csv", FIXTURES / "rows.csv")[0] == 0
    expected = read_table("clean.csv")
    pd.testing.assert_frame_equal(read_table("out.csv")[list(expected)], expected)


def test_a_workbook_keeps_its_codes_and_dates_on_the_sheet_that_has_the_columns():
    rows = [["zip", "day", "code"], [501, datetime(2024, 1, 31), 7], [75001, None, "A7"]]
    workbook = write_workbook(Notes=[["About"]], Data=rows)
    workbook["Data"]["A2"].number_format = "00000"
    workbook.save("in.xlsx")
    table = read_table("in.xlsx", ReadOptions(required=["zip"]))
    assert table.iloc[0].tolist() == ["00501", date(2024, 1, 31), "7"]


@pytest.mark.parametrize(
    ("sheets", "message"),
    [
        ({"Jan": [["a", "b"], [1, 2]], "Feb": [["a", "b"], [3, 4]]}, "'Jan', 'Feb'.*`sheet`"),
        ({"Data": [["a", "b"], [1, "#DIV/0!"]]}, "B2 .* #DIV/0!"),
        ({"Data": [["a", "b"], [1, "=1+1"]]}, "no saved values"),
        ({"Data": [["a", "b"], ["x", 1], ["y", 2], ["Total", 3]]}, "'Total'"),
    ],
)
def test_a_workbook_that_would_be_misread_is_refused(sheets, message):
    write_workbook(**sheets).save("in.xlsx")
    with pytest.raises(kf.InputError, match=message):
        read_table("in.xlsx", ReadOptions(required=["a"]))


@pytest.mark.parametrize(
    ("name", "cell", "message"),
    [
        ("a.json", "x", "Can't write .json"),
        ("a.xlsx", "\x07", "control"),
        ("a.xlsx", "x" * 40_000, "32,767"),
    ],
    ids=["suffix", "control character", "long text"],
)
def test_an_output_that_cannot_hold_the_table_is_refused(name, cell, message):
    with pytest.raises(kf.InputError, match=message):
        write_table([pd.DataFrame({"x": [cell]})], name)
    assert not list(Path().iterdir())


def test_the_column_limit_holds_both_ways():
    write_rows([[f"c{k}" for k in range(2000)], *[["1.5"] * 2000] * 3])
    rewrite_table("in.csv", "out.csv", lambda chunk: chunk)
    assert Path("out.csv").read_bytes() == Path("in.csv").read_bytes()
    write_rows([[f"c{k}" for k in range(20_000)], ["1"] * 20_000])
    with pytest.raises(kf.InputError, match="limit is 2000 columns"):
        read_table("in.csv")


def test_one_error_names_every_fault_and_a_word_may_stand_among_numbers():
    rows = pd.Series(range(600))
    table = pd.DataFrame(
        {
            "case_a": "A" + rows.astype("str"),
            "case_b": "B" + rows.astype("str"),
            "rate": (3 + rows % 97 / 16).astype("str").mask(rows % 50 == 0, "Exempt"),
            "ward_type_id": rows * 7 % 26,
            "group": rows % 2,
            "ok": rows % 3 % 2,
        }
    )
    roles = kf.Settings.from_values(target="ok", sensitive="group")
    with pytest.raises(kf.InputError, match="^Column 'case_a'.*\nColumn 'case_b'.*$"):
        infer_schema(table, roles)
    schema = infer_schema(table := table.drop(columns=["case_a", "case_b"]), roles)
    rate = schema.features[0]
    levels = rate.get_levels(encode_table(schema, table).get_values("rate"))
    assert ((levels == levels[0]) == (table["rate"] == "Exempt")).all()
    assert not rate.destination_mask[levels[0]]
    assert rate.format_level(levels[0]) == "exempt"


def test_arrow_timestamps_keep_their_zone_and_local_time(run_cli):
    rows = pd.read_csv(FIXTURES / "rows.csv", parse_dates=["start"])
    rows["start"] = (rows["start"] + pd.Timedelta(hours=9)).dt.tz_localize("Europe/Paris")
    rows.to_parquet("in.parquet")
    convert = "convert", FIXTURES / "table_rules", "in.parquet", "--labels", "keep", "--out"
    assert [run_cli(*convert, name)[0] for name in ("out.parquet", "out.xlsx")] == [0, 0]
    times = pd.read_parquet("out.parquet")["start"].dropna()
    assert (times != rows["start"][times.index]).any()
    assert (str(times.dt.tz), set(times.dt.hour)) == ("Europe/Paris", {9})
