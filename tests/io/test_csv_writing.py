import csv
from datetime import date, datetime, timedelta
from pathlib import Path

import pandas as pd
import pytest

from flowline.io import CSV, DataError
from tests.io.support import records, typed, write


def test_a_saved_file_is_plain_csv():
    CSV("t.csv").save([{"a": 1, "b": 2.0, "c": 'x, "y"', "d": datetime(2024, 1, 31, 10), "e": None}])
    assert Path("t.csv").read_bytes() == b'a,b,c,d,e\n1,2.0,"x, ""y""",2024-01-31 10:00:00,\n'
    with open("t.csv", newline="") as file:
        assert list(csv.reader(file))[1] == ["1", "2.0", 'x, "y"', "2024-01-31 10:00:00", ""]


def test_names_without_a_header_are_one_to_a_line():
    names = CSV("names.csv", header=False, exposed_type="values")
    names.save(["Alice", "Bob"])
    assert Path("names.csv").read_text() == "Alice\nBob\n"
    names.save(["1", "2"])
    assert names.load() == ["1", "2"]
    names.save([])
    assert names.load() == []


def test_a_tsv_file_gets_tabs():
    CSV("t.tsv").save([{"a": 1, "b": "x"}])
    assert Path("t.tsv").read_text() == "a\tb\n1\tx\n"


def test_text_of_digits_stays_text_however_late_it_starts():
    rows = [{"n": n, "zip": None} for n in range(500)] + [{"n": 0, "zip": "12345"}]
    (node := CSV("t.csv", exposed_type="records")).save(rows)
    assert records(node) == rows


@pytest.mark.parametrize("value", ["1,234.5", "2,5", [1], b"x", timedelta(1)], ids=str)
def test_a_column_that_would_load_back_as_something_else_is_refused(value):
    with pytest.raises(DataError, match=r"column 'v'.*types="):
        CSV("t.csv").save([{"v": value}])


@pytest.mark.parametrize(
    "options",
    [
        {"encoding": "utf-16"},
        {"encoding": "cp1252"},
        {"delimiter": ";"},
        {"decimal": ","},
        {"delimiter": "-"},
        {"skip_rows": 2},
        {"quotes": False},
        {"types": {"day": "%m/%d/%Y"}},
        {"delimiter": "§"},
        {"delimiter": " "},
    ],
    ids=str,
)
def test_a_node_reads_what_it_wrote_under_any_option(options):
    rows = [{"city": "São Paulo", "x": -1.125, "day": date(2024, 1, 2)}]
    node = CSV("t.csv", exposed_type="records", **options)
    node.save(rows)
    node.append(rows)
    assert typed(records(node)) == typed(rows * 2)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_appending_follows_the_ways_of_the_file(encoding):
    before = "Prices\r\n\r\nday;p;city\r\n31.01.2024;2,5;Köln"
    node = CSV(write("t.csv", before.encode(encoding)), encoding="utf-16" if encoding == "utf-16" else None)
    node.append({"city": "Graz", "p": 0.25, "day": date(2024, 2, 1)})
    assert Path("t.csv").read_bytes().decode(encoding).splitlines() == [*before.splitlines(), "01.02.2024;0,25;Graz"]


def test_appending_keeps_the_spaces_after_separators():
    (node := CSV(write("t.csv", "n, city\n1, Oslo\n"), exposed_type="records")).append({"n": 2, "city": "Lima"})
    assert records(node) == [{"n": 1, "city": "Oslo"}, {"n": 2, "city": "Lima"}]


def test_a_time_is_not_cut_to_fit_a_column_of_dates():
    with pytest.raises(DataError, match="would lose"):
        CSV(write("t.csv", "day\n31.01.2024\n")).append({"day": datetime(2024, 2, 1, 10)})


def test_a_character_outside_the_encoding_is_refused():
    with pytest.raises(DataError, match="has no '😀'"):
        CSV("t.csv", encoding="latin-1").save(["😀"])


def test_loading_and_saving_changes_no_cell():
    text = 'day,at,n,x,code,flag\n2024-01-31,2024-01-31 10:00:00,,2.0,"0042",true\n,,7,0.1,NA,\n'
    CSV("out.csv").save(CSV(write("t.csv", text)).load())
    assert Path("out.csv").read_text() == text


def test_categories_and_time_zones_are_saved_as_their_values():
    at = pd.to_datetime(["2024-07-01 12:00:00.000000001"]).tz_localize("Europe/Oslo")
    CSV("t.csv").save(pd.DataFrame({"kind": pd.Categorical(["a"]), "at": at}))
    assert CSV("t.csv").load().iloc[0].tolist() == ["a", at[0]]


def test_text_that_would_load_as_numbers_is_not_appended_to_an_empty_column():
    CSV("t.csv").save([{"a": None, "b": 1}])
    with pytest.raises(DataError, match="would not load back as text"):
        CSV("t.csv").append([{"a": "1,234", "b": 2}])


def test_every_row_of_a_stream_too_large_for_memory_is_checked_before_an_append():
    (node := CSV("t.csv", exposed_type="records")).save([{"x": 0.5, "note": "a"}])
    rows = [{"x": 2**60 if number == 39 else 1, "note": "a" * 1_000_000} for number in range(40)]
    with pytest.raises(DataError, match="No one type keeps"):
        node.append(iter(rows))
    assert node.load() == [{"x": 0.5, "note": "a"}]


@pytest.mark.parametrize("names", ["a", "ab"])
def test_a_row_of_empty_texts_is_never_confused_with_one_of_missing_values(names):
    rows = [dict.fromkeys(names, value) for value in ("x", "", None)]
    with pytest.raises(DataError, match="na="):
        CSV("t.csv").save(rows)
    node = CSV("t.csv", na="NA", exposed_type="records")
    node.save(rows)
    node.append(rows)
    assert node.load() == list(node.rows()) == rows * 2


def test_numbers_can_name_columns():
    (node := CSV("t.csv", exposed_type="records")).save(rows := [{"1.5": 1.0, "2.5": 2.0}])
    assert records(node) == rows
    node.save(pd.DataFrame([[0, 1], [2, 3]]))
    assert records(node) == [{"0": 0, "1": 1}, {"0": 2, "1": 3}]


@pytest.mark.parametrize(
    ("row", "option"),
    [({"a": "a", "b": "b"}, {"later_headers": "keep"}), ({"a": "x", "b": "y\nz\tw"}, {"quotes": "always"})],
)
def test_a_row_that_would_be_asked_about_on_loading_is_asked_about_on_saving(row, option):
    with pytest.raises(DataError, match=f"Pass {next(iter(option))}="):
        CSV("t.tsv").save([row])
    (node := CSV("t.tsv", exposed_type="records", **option)).save([row])
    assert records(node) == [row]


@pytest.mark.parametrize(
    "columns",
    [
        {"1": ["3", "4"], "2": ["5", "6"]},
        {"1": ["inf", "NA", "NA"], "a": ["NA", "12.03.04", "NA"]},
        {"2020": ["None", "false", "true"], "b": ["#DIV/0!", "3", "#N/A"]},
        {"kg": ["NA", None, "2"], "2": ["NA", "x y", ""]},
        {"nan": [0], "1": [None], "007": [None]},
    ],
)
def test_odd_names_over_odd_values_load_back_without_a_question(columns):
    (node := CSV("t.csv", exposed_type="arrow")).save(columns)
    assert node.load().to_pydict() == columns


@pytest.mark.parametrize(
    ("columns", "options", "hint"),
    [
        ({"2021": [2020, 5]}, {"quotes": False}, "would not load back as this table's header"),
        ({" x": [1]}, {"quotes": False}, "would not load back as this table's header"),
        ({"a": ["1,234", "NA"]}, {"na": "NA"}, "would not load back as text"),
    ],
)
def test_a_table_that_would_not_load_back_is_not_saved(columns, options, hint):
    with pytest.raises(DataError, match=hint):
        CSV("t.csv", **options).save(columns)
    assert not Path("t.csv").exists()
