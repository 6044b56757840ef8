import re
import zipfile
from contextlib import nullcontext
from datetime import UTC, date, datetime, timedelta

import openpyxl
import pytest
from openpyxl.utils.datetime import CALENDAR_MAC_1904
from openpyxl.workbook.defined_name import DefinedName
from openpyxl.worksheet.table import Table

from flowline.io import DataError, Excel
from tests.io.support import records, typed, write

CLEAN = [{"code": "0042", "n": 1, "day": date(2024, 1, 31)}, {"code": "NA", "n": 2, "day": None}]
GRID = [list(CLEAN[0]), *(list(row.values()) for row in CLEAN)]


def workbook(epoch=None, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    book.epoch = epoch or book.epoch
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save("t.xlsx")
    return book


def parts():
    with zipfile.ZipFile("t.xlsx") as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def edit(part, pattern, replacement):
    contents = parts()
    contents[part], changes = re.subn(pattern, replacement, contents[part])
    assert changes
    with zipfile.ZipFile("t.xlsx", "w") as archive:
        for name, data in contents.items():
            archive.writestr(name, data)


def node(**options):
    return Excel("t.xlsx", exposed_type="records", **options)


@pytest.mark.parametrize(
    "rows",
    [
        GRID,
        [["Stock report"], *GRID],
        [["Stock report"], ["Printed", date(2024, 2, 1)], [], *GRID],
        [[], *([None, *row] for row in GRID)],
        [GRID[0], [], GRID[1], [None, " "], GRID[2]],
        [["code ", " n", "day"], *GRID[1:]],
    ],
    ids=["clean", "title", "details", "offset", "empty rows", "spaces"],
)
def test_a_sheet_as_people_lay_it_out_reads_like_a_clean_one(rows):
    workbook(Data=rows)
    assert typed(records(node())) == typed(CLEAN)


def test_the_1904_date_system_shows_the_same_dates_also_when_written_to():
    workbook(CALENDAR_MAC_1904, Data=GRID)
    node().append(CLEAN)
    assert records(node()) == CLEAN * 2


def test_an_understated_used_range_loses_no_row():
    workbook(Data=GRID)
    edit("xl/worksheets/sheet1.xml", rb'<dimension ref="[^"]*"', b'<dimension ref="A1:A1"')
    assert records(node()) == CLEAN


def test_a_column_of_mixed_cells_is_text_until_the_odd_ones_are_declared_missing():
    workbook(Data=[["n", 2024], [1, "12"], ["n/a", "13"], ["#DIV/0!", "14"], [2.5, "15"]])
    assert [list(row.values()) for row in records(node())] == [
        ["1", "12"],
        ["n/a", "13"],
        ["#DIV/0!", "14"],
        ["2.5", "15"],
    ]
    loaded = records(node(na=["n/a", "#DIV/0!"], types={"2024": int}))
    assert [list(row.values()) for row in loaded] == [[1, 12], [None, 13], [None, 14], [2.5, 15]]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["31.01.2024", None, "01.02.2024"], [date(2024, 1, 31), None, date(2024, 2, 1)]),
        ([date(2024, 1, 5), "1/31/2024"], [date(2024, 1, 5), date(2024, 1, 31)]),
        ([8.5, "1,234.5", "3"], [8.5, 1234.5, 3.0]),
        (["10001", "1.10"], ["10001", "1.10"]),
        ([2.5, "#N/A", "NA"], [2.5, None, None]),
        (["null", date(2024, 1, 5)], [None, date(2024, 1, 5)]),
        (["NO", "NA"], ["NO", "NA"]),
        ([10001, "0042"], ["10001", "0042"]),
        ([5, "2024-01-31"], ["5", "2024-01-31"]),
    ],
    ids=str,
)
def test_text_cells_are_read_as_what_they_spell_only_where_the_spreadsheet_missed_it(cells, values):
    workbook(Data=[["n", "v"], *enumerate(cells)])
    assert typed([row["v"] for row in records(node())]) == typed(values)


def test_commas_in_text_cells_may_be_decimal_marks_or_not():
    workbook(Data=[["v"], ["2,5"], [3]])
    with pytest.raises(DataError, match="decimal="):
        node().load()
    assert records(node(decimal=",")) == [{"v": 2.5}, {"v": 3}]
    assert records(node(types=str)) == [{"v": "2,5"}, {"v": "3"}]


def test_an_ambiguous_date_in_a_text_cell_needs_its_format():
    workbook(Data=[["v"], ["01/02/2024"], [date(2024, 3, 1)]])
    with pytest.raises(DataError, match=r"Row 2 .*day first or month first"):
        node().load()
    assert records(node(types={"v": "%d/%m/%Y"})) == [{"v": date(2024, 2, 1)}, {"v": date(2024, 3, 1)}]


def test_an_outer_column_without_name_or_values_is_refused_rather_than_lost():
    with pytest.raises(DataError, match="no values"):
        node(header=False).save([(None, 1)])


def test_a_row_of_spaces_is_refused_rather_than_lost():
    with pytest.raises(DataError, match="nothing but spaces"):
        node().save(["a", " "])


def test_a_sheet_is_chosen_by_name_or_position_and_never_guessed_from_notes():
    workbook(Notes=[["Read me"], ["Exported today"]], Data=GRID)
    assert records(node(sheet="data")) == records(node(sheet=1)) == CLEAN
    with pytest.raises(DataError, match="sheet='Data'"):
        node().load()
    with pytest.raises(DataError, match=r"no sheet 'Stock'\. The sheets are: 'Notes', 'Data'"):
        node(sheet="Stock").load()


def test_a_formula_without_a_value_is_not_read_as_an_empty_cell():
    workbook(Data=[["a", "b"], [1, "=A2*2"]])
    with pytest.raises(DataError, match="B2 has never been calculated"):
        node().load()


def test_saving_one_sheet_leaves_the_others_byte_for_byte():
    workbook(Sums=[["a", "b"], [1, "=A2*2"]], Data=[["old"], [1], [2], [3], [4]])
    edit("xl/worksheets/sheet1.xml", rb"<v ?/>|<v></v>", b"<v>2</v>")
    before, fingerprint = parts(), node(sheet="Sums").fingerprint()
    node(sheet="Data").save(CLEAN)
    node(sheet="New & <odd>").save(CLEAN)
    assert parts()["xl/worksheets/sheet1.xml"] == before["xl/worksheets/sheet1.xml"]
    assert (records(node(sheet="Sums")), node(sheet="Sums").fingerprint()) == ([{"a": 1, "b": 2}], fingerprint)
    book = openpyxl.load_workbook("t.xlsx")
    assert book.sheetnames == ["Sums", "Data", "New & <odd>"]
    assert list(book["Data"].values) == [tuple(GRID[0]), ("0042", 1, datetime(2024, 1, 31)), ("NA", 2, None)]


def test_appending_keeps_the_title_and_formatting_of_the_sheet():
    book = workbook(Data=[[None, "Stock report"], [], *([None, *row] for row in GRID)])
    book["Data"]["B1"].font = book["Data"]["B9"].font = openpyxl.styles.Font(bold=True)
    book.save("t.xlsx")
    node().append({"n": 3, "code": "x"})
    sheet = openpyxl.load_workbook("t.xlsx")["Data"]
    assert (sheet["B1"].value, sheet["B1"].font.bold, sheet["B6"].value, sheet["C6"].value) == (
        "Stock report",
        True,
        "x",
        3,
    )


def test_text_is_never_a_formula():
    texts = ["=1+1", "+1", "@SUM(A1)", "#REF!", "</t><f>1</f>"]
    node().save({"=HEADER()": texts})
    cells = [cell for (cell,) in openpyxl.load_workbook("t.xlsx").active]
    assert [(cell.value, cell.data_type) for cell in cells] == [(text, "s") for text in ["=HEADER()", *texts]]


@pytest.mark.parametrize(
    "value",
    [
        2**53 + 1,
        float("inf"),
        datetime(2024, 1, 1, tzinfo=UTC),
        date(1899, 1, 1),
        timedelta(microseconds=1),
        "x" * 32768,
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_value_that_a_workbook_would_change_is_refused(value):
    with pytest.raises(DataError, match=r"would change|at most"):
        node().save([{"v": value}])


def test_more_rows_than_a_sheet_has_are_refused():
    with pytest.raises(DataError, match="1,048,576 rows"):
        node().save({"n": range(1_048_576)})


def test_a_file_that_is_no_workbook_is_neither_read_nor_replaced():
    path = write("t.xlsx", "a,b\n1,2\n")
    for attempt in (node().load, lambda: node().save(CLEAN)):
        with pytest.raises(DataError, match="workbook"):
            attempt()
    assert path.read_text() == "a,b\n1,2\n"


@pytest.mark.parametrize(
    "target", [Excel("t.ods"), Excel("t.xls"), Excel("t.xlsx", "a/b"), Excel("t.xlsx", 3)], ids=repr
)
def test_what_cannot_be_written_is_refused(target):
    with pytest.raises(DataError):
        target.save(CLEAN)


def test_a_formula_is_refused_once_the_cells_that_it_read_have_been_replaced():
    book = openpyxl.Workbook()
    book.active.title = "Ann's data"
    book.active.append(["n"])
    book.defined_names["total"] = DefinedName("total", attr_text="Direct!$A$2")
    for name, formula in {"Direct": "=SUM('Ann''s data'!A:A)", "Named": "=total*2", "Apart": "=SUBTOTAL(9,1)"}.items():
        book.create_sheet(name).append(["n"])
        book[name].append([formula])
    book.save("draft.xlsx")
    with zipfile.ZipFile("draft.xlsx") as draft, zipfile.ZipFile("t.xlsx", "w") as calculated:
        for name in draft.namelist():
            calculated.writestr(name, re.sub(rb"</f><v ?/>|</f><v></v>", b"</f><v>7</v>", draft.read(name)))
    direct, named, apart = (Excel("t.xlsx", name, exposed_type="values") for name in ("Direct", "Named", "Apart"))
    assert direct.load() == named.load() == [7]
    Excel("t.xlsx", "Ann's data").save([{"n": 1}])
    for node in (direct, named):
        with pytest.raises(DataError, match="saved since they were calculated"):
            node.load()
    direct.save([5])
    assert (direct.load(), apart.load()) == ([5], [7])


def test_two_words_above_a_header_are_asked_about_unless_flowline_saved_them():
    book = openpyxl.Workbook()
    for row in (["Sales", "report"], ["city", "n"], ["Oslo", 4]):
        book.active.append(row)
    book.save("t.xlsx")
    with pytest.raises(DataError, match="skip_rows=1"):
        Excel("t.xlsx").load()
    node = Excel("saved.xlsx", exposed_type="records")
    node.save(rows := [{"code": "x", "n": "y"}, {"code": "7", "n": "8"}])
    assert node.load() == rows


def calculated(value=7):
    """Give each formula a result, as a spreadsheet program would."""
    for part, xml in parts().items():
        if b"</f>" in xml:
            edit(part, rb"</f><v ?/>|</f><v></v>", b"</f><v>%d</v>" % value)


def orders_and(formula):
    book = workbook(Front=[["n"], [1]], Data=[["amount"], [1], [2]], Back=[["n"], [1]], Sums=[["n"], [formula]])
    book["Data"].add_table(Table(displayName="Orders", ref="A1:A3"))
    book["Back"].add_table(Table(displayName="Returns", ref="A1:A2"))
    book.defined_names["Rate"] = DefinedName("Rate", attr_text="Back!$A$2")
    book.defined_names["Twice"] = DefinedName("Twice", attr_text="_xlfn.LAMBDA(_xlpm.x,_xlpm.x*Data!$A$2)")
    book.save("t.xlsx")
    calculated()


@pytest.mark.parametrize(
    "formula",
    [
        "=SUM(Orders[amount])",
        "=SUM(Orders[[#Data],[amount]])",
        '=INDIRECT("Da"&"ta!A2")',
        "=SUM(Front:Back!A2)",
        "=SUM('Front:Back'!A2)",
        "=data!A2",
        "=Twice(2)",
        "=Unheard_of*2",
        "=SUM(Back!A1:Data!A2)",
    ],
)
def test_a_formula_that_may_read_a_saved_sheet_is_stale(formula):
    orders_and(formula)
    node(sheet="Data").save([{"amount": 100}])
    with pytest.raises(DataError, match="saved since they were calculated"):
        node(sheet="Sums").load()


@pytest.mark.parametrize(
    "formula", ["=SUM(Returns[[#Data],[n]])*Rate", '=IF(TRUE,LEN("Data!A2"),#N/A)', "=SUM(Back!A:A,$B$1:C9,2:2)*1.5E+3"]
)
def test_a_formula_that_is_known_to_read_other_cells_stays_fresh(formula):
    orders_and(formula)
    node(sheet="Data").save([{"amount": 100}])
    assert node(sheet="Sums").load() == [{"n": 7}]


@pytest.mark.parametrize(("formula", "is_stale"), [("=A2*2", False), ("=SUM(A:A)", True), ("=SUM(A2:A99)", True)])
def test_appending_outdates_the_formulas_that_read_the_new_rows(formula, is_stale):
    workbook(Data=[["a", "b"], [1, formula]])
    calculated()
    node().append({"a": 2})
    with pytest.raises(DataError, match="saved since") if is_stale else nullcontext():
        assert node().load() == [{"a": 1, "b": 7}, {"a": 2, "b": None}]


def test_the_zero_that_a_library_gives_a_formula_is_no_result():
    workbook(Data=[["a", "b"], [1, "=A2*2"]])
    calculated(0)
    with pytest.raises(DataError, match="B2 has never been calculated"):
        node().load()
    edit("xl/workbook.xml", rb"<calcPr[^>]*>", b'<calcPr calcId="191029"/>')
    assert node().load() == [{"a": 1, "b": 0}]


def test_only_a_sheet_of_exactly_that_name_is_written_to():
    node(sheet="Raw Data").save(CLEAN)
    for attempt in (node(sheet="raw data").save, node(sheet="raw_data").append):
        with pytest.raises(DataError, match="has a sheet 'Raw Data'"):
            attempt([{"n": 5}])
    node(sheet="raw_data").save([{"n": 5}])
    assert (node(sheet="Raw Data").load(), node(sheet="raw_data").load()) == (CLEAN, [{"n": 5}])


@pytest.mark.parametrize(
    ("rows", "hint", "option", "count"),
    [
        ([[1.5, 2], [3.5, 4]], "Row 1.*header=False", {"header": False}, 2),
        ([*GRID, *GRID], "Row 4 repeats.*later_headers=", {"later_headers": "skip"}, 4),
        ([*GRID, [], ["Returns"], ["item", "count"], ["bolt", 3]], "Row 6.*skip_rows=5", {"skip_rows": 5}, 1),
        ([["n", "day"], [1, "1/31/24"]], "Row 2.*%m/%d/%y", {"types": {"day": "%m/%d/%y"}}, 1),
    ],
    ids=["numbers first", "repeated header", "second table", "short year"],
)
def test_an_ambiguous_sheet_is_refused_with_its_row_and_an_option(rows, hint, option, count):
    workbook(Data=rows)
    with pytest.raises(DataError, match=hint):
        node().load()
    assert len(records(node(**option))) == count


def test_a_header_that_comes_again_in_another_order_is_not_a_row():
    book = openpyxl.Workbook()
    for row in (["city", "n"], ["Oslo", 4], ["Lima", 5], ["N", "City"], [6, "Rome"]):
        book.active.append(row)
    book.save("t.xlsx")
    with pytest.raises(DataError, match=r"Row 4 .* second table"):
        Excel("t.xlsx").load()
