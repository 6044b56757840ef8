"""Public test files of each format."""

import csv
import json
from datetime import date, datetime, time, timedelta
from decimal import Decimal

import pyarrow.parquet as pq
import pytest

from flowline.io import CSV, JSON, YAML, DataError, Excel, JSONLines, Parquet
from tests.io.support import records, typed

pytestmark = pytest.mark.heavy


def files(samples, pattern, count):
    found = sorted(samples.glob(pattern))
    assert len(found) == count
    return found


def test_csv_spectrum_gives_the_expected_cells(samples):
    for path in files(samples, "csv-spectrum/csvs/*.csv", 11):
        expected = json.loads((path.parents[1] / "json" / f"{path.stem}.json").read_bytes())
        assert records(CSV(path, types=str, exposed_type="records")) == expected, path.name
        inferred = records(CSV(path, exposed_type="records"))
        assert [{name: "" if cell is None else str(cell) for name, cell in row.items()} for row in inferred] == expected
        CSV("copy.csv").save(inferred)
        assert typed(list(CSV("copy.csv").rows())) == typed(inferred), path.name


def test_the_json_suite_loads_and_saves(samples):
    for path in files(samples, "json-test-suite/y_*.json", 95):
        if "duplicated_key" in path.name:
            with pytest.raises(DataError, match="repeats the key"):
                JSON(path).load()
            continue
        value = JSON(path).load()
        assert typed(value) == typed(json.loads(path.read_bytes())), path.name
        for node in (JSON("copy"), JSONLines("copy"), YAML("copy")):
            node.save([value])
            assert typed(node.load()) == typed([value]), (path.name, node)


def test_parquet_files_load_and_save(samples):
    for path in files(samples, "parquet-testing/*.parquet", 15):
        expected = pq.read_table(path, coerce_int96_timestamp_unit="us").to_pylist(maps_as_pydicts="strict")
        assert typed(records(Parquet(path, exposed_type="records"))) == typed(expected), path.name
        for exposed_type in ("records", "arrow", "pandas", "polars", "numpy"):
            data = Parquet(path, exposed_type=exposed_type).load()
            assert len(data) == len(expected)
            # Dicts whose keys differ from row to row are saved with all of those keys.
            if exposed_type == "arrow" or (exposed_type in ("records", "pandas") and "maps" not in path.name):
                Parquet("copy").save(data)
                assert list(Parquet("copy").rows()) == expected, (path.name, exposed_type)


def test_a_parquet_file_and_its_csv_are_one_table(samples):
    stem = samples / "parquet-testing/delta_encoding_optional_column"
    from_parquet = [list(row.values()) for row in Parquet(f"{stem}.parquet").rows()]
    with open(f"{stem}_expect.csv", newline="") as file:
        assert [["" if cell is None else str(cell) for cell in row] for row in from_parquet] == list(csv.reader(file))[
            1:
        ]
    from_csv = [list(row.values()) for row in CSV(f"{stem}_expect.csv", types={"c_last_review_date": str}).rows()]
    assert typed(from_csv) == typed(from_parquet)


def test_decimals_in_parquet_stay_exact(samples):
    node = Parquet(samples / "parquet-testing/int64_decimal.parquet", exposed_type="values")
    assert typed(node.load()[:2]) == typed([Decimal("1.00"), Decimal("2.00")])


DATES = [["2021-01-01", 15], ["2021-01-02", 16], [str(timedelta(days=10, seconds=54610)), 17]]
NOTE = "This workbook contains 4 sheets: Visible, Hidden, VeryHidden and Chart"
HEADERLESS = {
    **dict.fromkeys(["date.xlsx", "date.xls", "date_1904.xlsx", "date_1904.xls"], DATES),
    **{f"any_sheets.{kind}": [["1", 2], ["3", 4], ["5", 6], [NOTE, None]] for kind in ("xlsx", "xls", "ods")},
    "date.ods": [["2021-01-01", 15], ["2021-01-01 10:10:10", 16], ["10:10:10", 17], ["10:10:10.123456", 18]],
    "empty_sheet.xlsx": [],
    "errors.xlsx": [[error] for error in ("#DIV/0!", "#NAME?", "#VALUE!", "#NULL!", "#REF!", "#NUM!", "#N/A")],
    "has_x000D_.xlsx": [["ABC\r\nDEF"]],
    "merge_cells.xlsx": [["Row Merge", None, "Not Merged"], ["Column Merge", "Chunk Merged", None]],
    "merged_cells.ods": [["A", "B", "C"], ["A", "B", "C"], [None, None, "C"]],
    "no-header.xlsx": [["a", 0], ["b", 1]],
    "shared_formula_simple.xlsx": [[1, 2], [2, 4], [3, 6]],
}
TEMPERATURES = [{"label": "celsius", "value": 22.2222}, {"label": "fahrenheit", "value": 72.0}]
HEADED = {
    "temperature.xlsx": TEMPERATURES,
    "temperature-in-middle.xlsx": TEMPERATURES,
    "header-row.xlsx": [{"Columns": "put data here", "Column A": 1, "Column B": 2, "Column C": 3}],
    "number_rows_repeated.ods": [{"A": "C", "B": "D"}] * 4,
    "inventory-table.xlsx": [
        {"Item": item, "Type": fruit, "Quantity": count}
        for item, (fruit, count) in enumerate({"Apple": 50, "Banana": 200, "Orange": 60, "Pear": 100}.items(), 1)
    ],
}


@pytest.mark.parametrize("name", HEADERLESS)
def test_workbooks_without_a_header(samples, name):
    rows = records(Excel(samples / "spreadsheets" / name, header=False, exposed_type="records"))
    assert typed([list(row.values()) for row in rows]) == typed(HEADERLESS[name])


@pytest.mark.parametrize("name", HEADED)
def test_workbooks_with_a_header(samples, name):
    assert typed(records(Excel(samples / "spreadsheets" / name, exposed_type="records"))) == typed(HEADED[name])


def test_iso_dates_in_a_workbook(samples):
    values = Excel(samples / "spreadsheets/date_iso.xlsx", header=False, exposed_type="values").load()
    assert values[:3] == [str(date(2021, 1, 1)), str(datetime(2021, 1, 1, 10, 10, 10)), str(time(10, 10, 10))]


def test_a_sheet_added_to_any_workbook_leaves_its_first_as_it_was(samples, tmp_path):
    rows = [{"day": date(2024, 1, 31), "text": "new"}]
    for path in files(samples, "spreadsheets/*.xlsx", 14):
        (copy := tmp_path / path.name).write_bytes(path.read_bytes())
        first, added = Excel(copy, sheet=0, header=False), Excel(copy, sheet="Added")
        before = list(first.rows())
        added.save(rows)
        assert (list(first.rows()), list(added.rows())) == (before, rows), path.name
