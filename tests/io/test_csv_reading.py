import csv
import gzip
import io
import math
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from flowline.io import CSV, DataError
from tests.io.support import records, typed, write

CLEAN = [{"id": 1, "p": 2.5, "city": "Zürich"}, {"id": 2, "p": 1234.75, "city": "Oslo"}]
TEXT = "id,p,city\n1,2.5,Zürich\n2,1234.75,Oslo\n"


def read(contents, name="t.csv", **options):
    return records(CSV(write(name, contents), exposed_type="records", **options))


def column(cells, delimiter=",", **options):
    text = f"n{delimiter}x\n" + "".join(f"{n}{delimiter}{cell}\n" for n, cell in enumerate(cells))
    return [row["x"] for row in read(text, **options)]


def numbered(*rows):
    return [{f"column_{number}": cell for number, cell in enumerate(row, 1)} for row in rows]


SAVED_FORMS = {
    "clean": TEXT,
    "byte-order mark": TEXT.encode("utf-8-sig"),
    "Windows line ends": TEXT.replace("\n", "\r\n"),
    "old Mac line ends": TEXT.replace("\n", "\r"),
    "many empty rows first": ",,\n" * 100 + TEXT,
    "doubled line ends": TEXT.replace("\n", "\r\r\n"),
    "no last line end": TEXT.rstrip(),
    "semicolons": TEXT.replace(",", ";"),
    "bars": TEXT.replace(",", "|"),
    "decimal commas": "id;p;city\n1;2,5;Zürich\n2;1234,75;Oslo\n",
    "thousands points": "id;p;city\n1;2,5;Zürich\n2;1.234,75;Oslo\n",
    "thousands spaces": "id;p;city\n1;2,5;Zürich\n2;1\u00a0234,75;Oslo\n",
    "thousands commas": 'id,p,city\n1,2.5,Zürich\n2,"1,234.75",Oslo\n',
    "exponents": "id,p,city\n1,2.5E+00,Zürich\n2,1.23475e3,Oslo\n",
    "separator hint": "sep=;\n" + TEXT.replace(",", ";"),
    "title": "Sales report\n" + TEXT,
    "title and gap": "Sales, 2024\n\n" + TEXT,
    "title from a spreadsheet": "Sales report,,\n,,\n" + TEXT,
    "title over semicolons": "Sales, 2024\n\n" + TEXT.replace(",", ";"),
    "comments": "# Exported: Jan 1, 2024\n# Source: shop\n" + TEXT,
    "export details": "Account,1234\nFrom,2024-01-01\n\n" + TEXT,
    "empty rows": "\nid,p,city\n\n1,2.5,Zürich\n,,\n   \n2,1234.75,Oslo\n,,\n\n",
    "everything quoted": '"id","p","city"\n"1","2.5","Zürich"\n"","",""\n"2","1234.75","Oslo"\n',
    "values quoted": 'id,p,city\n"1","2.5","Zürich"\n"2","1234.75","Oslo"\n',
    "spaces after separators": 'id, p, city\n1, 2.5, "Zürich"\n2, 1234.75, Oslo\n',
    "spaces except before quotes": 'id, p, city\n1, 2.5,"Zürich"\n2, 1234.75, Oslo\n',
    "spaces around names and numbers": "id , p,city \n 1,2.5 ,Zürich\n2,1234.75,Oslo\n",
    "separator at each line's end": TEXT.replace("\n", ",\n"),
    "separator at each row's end": "id,p,city\n1,2.5,Zürich,\n2,1234.75,Oslo,\n",
    "separator at the header's end": "id,p,city,\n1,2.5,Zürich\n2,1234.75,Oslo\n",
    "empty first column": ",id,p,city\n,1,2.5,Zürich\n,2,1234.75,Oslo\n",
}


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_a_file_as_people_save_it_reads_like_a_clean_one(form, monkeypatch):
    assert typed(read(SAVED_FORMS[form])) == typed(CLEAN)
    monkeypatch.setattr("flowline.io.csv.cells.BLOCK_BYTES", 8)
    assert typed(read(SAVED_FORMS[form])) == typed(CLEAN)


def test_two_lines_with_a_decimal_comma_are_enough():
    assert read("id;p\n1;2,5") == [{"id": 1, "p": 2.5}]


@pytest.mark.parametrize(
    "cells",
    [
        ["0042", "17"],
        ["17", "-007"],
        ["NA", "null", "None", "n/a"],
        ["12", "NA", "x"],
        ["1.5", "#DIV/0!"],
        ["+4712345678", "47"],
        ["0x1F", "5"],
        ["5", "0x1F"],
        ["1_000", "5"],
        ["2310009E13", "5"],
        ["1.5", "00.5"],
        ["1.5", "1e999"],
        ["1.5", "1e-999"],
        ["0.5", "9007199254740993"],
        ["0.5", "0.12345678901234567890123"],
        ["123456789012345678901234567890", "1"],
        ["-1", "18446744073709551615"],
        ["１２", "3"],
        ["192.168.100.200", "172.217.164.110"],
        ["555 123 456", "555 654 321"],
        ["Nan", "Inf"],
        ["yes", "no"],
        ["true", "1"],
        ["12:30", "1:0"],
        ["2024-02-30", "2024-01-01"],
        ["31/02/2024", "31/01/2024"],
        ["0000-01-01", "2024-01-01"],
        ["1.2.24", "1.3.10"],
        ["2024-01-01 10:00:00", "2024-01-01 10:00:00Z"],
        ["2024-01-01 10:00:00.1234567891", "2024-01-01 10:00:00"],
        [" padded ", "x"],
    ],
    ids=" ".join,
)
def test_a_column_stays_text_if_any_other_type_would_lose_something(cells):
    assert column(cells) == cells


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["9007199254740993", "", "-5"], [9007199254740993, None, -5]),
        (["18446744073709551615", "0"], [2**64 - 1, 0]),
        (["1", "2.5", ".5", "+0.25", "−3"], [1.0, 2.5, 0.5, 0.25, -3.0]),
        (["1.234", "5"], [1.234, 5.0]),
        (["1.000000000000000056e-01", "NaN", "-inf"], [0.1, math.nan, -math.inf]),
        (['"1,234,567"', "12"], [1234567, 12]),
        (["TRUE", "false", " "], [True, False, None]),
        (["2024-01-31", ""], [date(2024, 1, 31), None]),
        (["01/02/2024", "31/01/2024"], [date(2024, 2, 1), date(2024, 1, 31)]),
        (["1/2/2024", "1/31/2024"], [date(2024, 1, 2), date(2024, 1, 31)]),
        (["01/01/2024"], [date(2024, 1, 1)]),
        (["01.02.2024"], [date(2024, 2, 1)]),
        (["2024/02/01"], [date(2024, 2, 1)]),
        (["1 May 2024", "3 Jan 2024"], [date(2024, 5, 1), date(2024, 1, 3)]),
        (['"January 3, 2024"'], [date(2024, 1, 3)]),
        (["1/31/2024 1:05 PM"], [datetime(2024, 1, 31, 13, 5)]),
        (["2024-01-31", "9999-12-31T10:00:00.5"], [datetime(2024, 1, 31), datetime(9999, 12, 31, 10, 0, 0, 500000)]),
        (["2024-01-31T12:00:00+05:30", "2024-01-31 06:30Z"], [datetime(2024, 1, 31, 6, 30, tzinfo=UTC)] * 2),
        (["10:30:00", "23:59:59.5"], [time(10, 30), time(23, 59, 59, 500000)]),
        (["", ""], [None, None]),
        (["NA", "12", " N/A ", "\\N"], [None, 12, None, None]),
        (["2.5", "#N/A", "null"], [2.5, None, None]),
        (["NULL", "2024-01-31", "NaT"], [None, date(2024, 1, 31), None]),
        (["31.01.2024", "n/a"], [date(2024, 1, 31), None]),
        (["TRUE", "NA"], [True, None]),
    ],
    ids=str,
)
@pytest.mark.parametrize("blocks", ["one block", "many blocks"])
def test_a_column_gets_the_type_that_keeps_every_value(cells, values, blocks, monkeypatch):
    if blocks == "many blocks":
        monkeypatch.setattr("flowline.io.csv.cells.BLOCK_BYTES", 1)
    assert typed(column(cells)) == typed(values)


@pytest.mark.parametrize("position", [0, 20, 40])
@pytest.mark.parametrize(("odd", "kind"), [("0042", str), ("x", str), ("0.5", float), ("", int)])
def test_it_does_not_matter_where_the_odd_value_sits(small_blocks, position, odd, kind):
    cells = [str(n) for n in range(40)]
    cells.insert(position, odd)
    assert typed(column(cells)) == typed([kind(cell) if cell else None for cell in cells])


def test_an_odd_value_at_the_end_of_a_large_file_counts_too():
    node = CSV(write("t.csv", "a,b\n" + "123456789,1\n" * 400_000 + "007,1\n"))
    assert node.load()["a"].iloc[[0, -1]].tolist() == ["123456789", "007"]
    assert next(iter(node.rows())) == {"a": "123456789", "b": 1}


def test_integers_stay_exact_beside_missing_cells_in_a_dataframe():
    frame = CSV(write("t.csv", "a,b\n9007199254740993,x\n,y\n")).load()
    assert str(frame["a"].dtype) == "Int64"
    assert frame["a"][0] == 9007199254740993


@pytest.mark.parametrize(
    ("contents", "hint", "option", "expected"),
    [
        ("d,n\n01/02/2024,1\n", "%d/%m/%Y", {"types": {"d": "%d/%m/%Y"}}, [{"d": date(2024, 2, 1), "n": 1}]),
        ("a;b\n1.234;x\n", "decimal=", {"decimal": ","}, [{"a": 1234, "b": "x"}]),
        ("a;b\n1,234;x\n", "decimal=", {"decimal": ","}, [{"a": 1.234, "b": "x"}]),
        ('a,b\n"1,234",x\n', "decimal=", {"decimal": "."}, [{"a": 1234, "b": "x"}]),
        ('a,b\n"1,234",x\n', "decimal=", {"types": {"a": str}}, [{"a": "1,234", "b": "x"}]),
        ('a,b\n"1,2",x\n', "decimal=", {"decimal": ","}, [{"a": 1.2, "b": "x"}]),
        ("a\nZürich\n".encode("cp1252"), "encoding=", {"encoding": "cp1252"}, [{"a": "Zürich"}]),
        ("a\tb\nZürich\t1\n".encode("utf-16"), "utf-16", {"encoding": "utf-16"}, [{"a": "Zürich", "b": 1}]),
        ("\ufeffa\nZürich\n".encode("utf-16-be"), "utf-16", {"encoding": "utf-16"}, [{"a": "Zürich"}]),
        ("a,b\nx,1\n".encode("utf-16-le"), "utf-16", {"encoding": "utf-16-le"}, [{"a": "x", "b": 1}]),
        ("Sales,report\ncity,n\nOslo,4\n", "skip_rows=1", {"skip_rows": 1}, [{"city": "Oslo", "n": 4}]),
        ("Sales, report\ncity, n\nOslo, 4\n", "skip_rows=1", {"skip_rows": 1}, [{"city": "Oslo", "n": 4}]),
        ("Who;Size;Size\na;w;h\nx;1;2\n", "skip_rows=1", {"skip_rows": 1}, [{"a": "x", "w": 1, "h": 2}]),
        ("Guests, May\nname,city\nAnn,Oslo\n", "skip_rows=1", {"skip_rows": 1}, [{"name": "Ann", "city": "Oslo"}]),
        ("a,w\n-,kg\nx,1\n", "skip_rows=0", {"skip_rows": 0}, [{"a": "-", "w": "kg"}, {"a": "x", "w": "1"}]),
        ("price\n1,5\n2,5\n", "skip_rows=", {"delimiter": ";"}, [{"price": 1.5}, {"price": 2.5}]),
        ("name\nDoe, J\nRoe, K\n", "skip_rows=", {"delimiter": ";"}, [{"name": "Doe, J"}, {"name": "Roe, K"}]),
        ("Who,,Sums\na,b,c\nx,y,1\n", "skip_rows=1", {"skip_rows": 1}, [{"a": "x", "b": "y", "c": 1}]),
        ("Guests\n\nname\nAnn\n", "skip_rows=2", {"skip_rows": 2}, [{"name": "Ann"}]),
        ("Sales, by town\na,b\nx,1\n", "skip_rows=1", {"skip_rows": 1}, [{"a": "x", "b": 1}]),
        ("all tags\na|b\nc|b\n", "delimiter=", {"delimiter": ","}, [{"all tags": "a|b"}, {"all tags": "c|b"}]),
        ("a\tb\n8,20\tx\n", "decimal=", {"types": {"a": str}}, [{"a": "8,20", "b": "x"}]),
        ("From,2024\n\na,b\nx,1\n", "skip_rows=2", {"skip_rows": 2}, [{"a": "x", "b": 1}]),
        ("1.5,2\n3.5,4\n", "Row 1.*header=False", {"header": False}, numbered([1.5, 2], [3.5, 4])),
        ("a.jpg,0\nb.jpg,1\n", "header=False", {"header": False}, numbered(["a.jpg", 0], ["b.jpg", 1])),
        ("0,1\n1,2\n", "header=False", {"header": False}, numbered([0, 1], [1, 2])),
        ("2001,NA\n2002,4\n", "header=False", {"header": False}, numbered([2001, None], [2002, 4])),
        ("a,p\n,$\nx,2.5\n", "Row 2.*units.*skip_rows=2", {"skip_rows": 2, "header": False}, numbered(["x", 2.5])),
        ("7,8\n", "header=False", {"header": False}, numbered([7, 8])),
        ("400,450\n1,2\n", "skip_rows=0", {"skip_rows": 0}, [{"400": 1, "450": 2}]),
        ("a,b\nx,y\n\nc,d,e\nz,1,2\n", "skip_rows=3", {"skip_rows": 3}, [{"c": "z", "d": 1, "e": 2}]),
        ("a,b,c\nx,y,z\n\nd,e\nz,1\n", "skip_rows=3", {"skip_rows": 3}, [{"d": "z", "e": 1}]),
        ("n,d\n1,1/31/24\n", "Line 2.*%m/%d/%y", {"types": {"d": "%m/%d/%y"}}, [{"n": 1, "d": date(2024, 1, 31)}]),
        ("d\nNA\n31-Jan-24\n", "Line 3.*%d-%b-%y", {"types": "%d-%b-%y"}, [{"d": None}, {"d": date(2024, 1, 31)}]),
        ('a\tb\nx\t"y\nz\tw"\n', "Line 2.*always", {"quotes": "always"}, [{"a": "x", "b": "y\nz\tw"}]),
        (
            'a|b\nx|"y\nz|w"\n',
            "Line 2.*quotes=False",
            {"quotes": False},
            [{"a": "x", "b": '"y'}, {"a": "z", "b": 'w"'}],
        ),
        (
            'a\tb\nx\t"y\nz"\tw\n',
            "Line 2.*quotes=False",
            {"quotes": False},
            [{"a": "x", "b": '"y'}, {"a": 'z"', "b": "w"}],
        ),
        ("a,b\n1,2\n3\n", "Line 3.*pad_rows=True", {"pad_rows": True}, [{"a": 1, "b": 2}, {"a": 3, "b": None}]),
        ('a\tb\n"Hi" she said\t1\n', "Line 2.*quotes=False", {"quotes": False}, [{"a": '"Hi" she said', "b": 1}]),
    ],
    ids=str,
)
def test_an_ambiguous_file_is_refused_with_the_option_that_settles_it(contents, hint, option, expected):
    node = CSV(write("t.csv", contents))
    for attempt in (node.load, lambda: list(node.rows())):
        with pytest.raises(DataError, match=f"t.csv: .*{hint}"):
            attempt()
    assert typed(read(contents, **option)) == typed(expected)


def test_another_column_settles_the_decimal_mark():
    node = CSV(write("t.csv", "a;b\n1.234;2,5\n"), exposed_type="records")
    assert typed(records(node)) == typed([{"a": 1234, "b": 2.5}])
    assert list(node.__flowline_rows__(("a",))) == [(1234,)]


@pytest.mark.parametrize(
    ("row", "message"), [("1,2,3", "Line 42 has 3 cells"), ('1,"open', "Line 42 has a quotation mark")]
)
def test_a_damaged_row_is_refused_by_its_line(small_blocks, row, message):
    with pytest.raises(DataError, match=message):
        read("a,b\n" + '1,"two\nlines"\n' * 20 + row + "\n5,6\n")


def test_a_quote_inside_a_cell_is_a_character():
    assert read('a,b\n5" disk,1\n3" disk,2\n') == [{"a": '5" disk', "b": 1}, {"a": '3" disk', "b": 2}]


def test_line_breaks_in_quotes_give_the_same_rows_in_a_file_of_many_blocks():
    text = 'one\n"two",\r\n' * 30
    rows = read("n,text\n" + "".join(f'{n},"{text.replace(chr(34), chr(34) * 2)}"\n' for n in range(12_000)))
    assert rows == [{"n": n, "text": text} for n in range(12_000)]


def test_a_cell_may_be_larger_than_a_block():
    long = "x\n" * 1_500_000
    assert read(f'a,b\n1,"{long}"\n2,y\n') == [{"a": 1, "b": long}, {"a": 2, "b": "y"}]


@settings(derandomize=True, max_examples=150, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    rows=st.lists(st.lists(st.text('ab,;" \r\n\0é', max_size=5), min_size=2, max_size=2), max_size=8),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    block=st.integers(1, 60),
)
def test_any_file_of_the_csv_module_reads_as_it_was_written(monkeypatch, rows, quoting, block):
    monkeypatch.setattr("flowline.io.csv.cells.BLOCK_BYTES", block)
    csv.writer(text := io.StringIO(), quoting=quoting).writerows([["a", "b", "c"], *([a, "k", c] for a, c in rows)])
    assert read(text.getvalue()) == [{"a": a or None, "b": "k", "c": c or None} for a, c in rows]


def test_declared_types_and_missing_values_override():
    contents = "a,b,c,d,e,f,g\n0042,1,0.10,yes,2024-01-31,NA,[1]\n-,2,,N,-,5,\n"
    types = {"a": int, "b": str, "c": Decimal, "d": bool, "e": datetime, "g": list}
    first, second = read(contents, types=types, na=["-", "NA"])
    assert typed(list(first.values())) == typed([42, "1", Decimal("0.10"), True, datetime(2024, 1, 31), None, [1]])
    assert list(second.values()) == [None, "2", None, False, None, 5, None]


@pytest.mark.parametrize(("kind", "cell"), [(int, "1.5"), (int, "few"), ("int8", "300"), (float, "x"), (date, "soon")])
def test_a_value_that_does_not_fit_its_declared_type_is_named(kind, cell):
    with pytest.raises(DataError, match=f"'x' is declared as .*, but holds '{cell}'"):
        column(["", cell, ""], types={"x": kind})


def test_a_type_for_a_column_that_is_not_there_is_refused():
    with pytest.raises(DataError, match=r"'zip'.*'id', 'p', 'city'"):
        read(TEXT, types={"zip": str})


def test_no_column_is_lost_for_a_repeated_or_missing_name():
    assert read(",a,a\n0,1,2\n") == [{"column_1": 0, "a": 1, "a_2": 2}]
    assert read(",a\n0,x\n1,y\n") == [{"column_1": 0, "a": "x"}, {"column_1": 1, "a": "y"}]


def test_a_title_is_found_above_a_table_of_words():
    assert read("Guest list\nname,city\nAnn,Oslo\n") == [{"name": "Ann", "city": "Oslo"}]


def test_without_a_header_every_row_is_data():
    assert read("a,1\nb,2\n", header=False) == [{"column_1": "a", "column_2": 1}, {"column_1": "b", "column_2": 2}]


def test_punctuation_in_a_single_column_separates_nothing():
    assert read("text\nhello\nthis; that\nbye\n") == [{"text": "hello"}, {"text": "this; that"}, {"text": "bye"}]


def test_a_header_alone_is_a_table_without_rows_but_an_empty_file_is_refused():
    assert list(CSV(write("t.csv", "a,b\n")).load().columns) == ["a", "b"]
    with pytest.raises(DataError, match="empty"):
        read("")


def test_a_compressed_file_that_is_cut_short_is_refused():
    whole = gzip.compress(TEXT.encode())
    assert read(whole, "t.csv.gz") == CLEAN
    with pytest.raises(DataError, match="Not a whole"):
        read(whole[:-10], "t.csv.gz")


def test_an_amount_whose_cents_no_float_keeps_stays_text():
    write("t.csv", "amount\n1.5\n999999999999999.99\n")
    assert CSV("t.csv", exposed_type="values").load() == ["1.5", "999999999999999.99"]


def test_a_title_as_wide_as_the_header_is_not_taken_for_it(tmp_path):
    path = tmp_path / "report.csv"
    path.write_text("Report,2024\ncity,n\nOslo,4\n")
    with pytest.raises(DataError, match="skip_rows=1"):
        CSV(path).load()
    assert CSV(path, skip_rows=1, exposed_type="records").load() == [{"city": "Oslo", "n": 4}]


@pytest.mark.parametrize(
    ("gap", "options"),
    [("NA", {}), ("-", {}), ("#DIV/0!", {}), ("later", {"na": "later"}), ("about 2", {}), ("<5", {})],
)
def test_a_first_row_with_a_gap_is_not_taken_for_a_second_header(gap, options):
    assert [row["city"] for row in read(f"city,n\nOslo,{gap}\nLima,4\n", **options)] == ["Oslo", "Lima"]


@pytest.mark.parametrize("first", ["a.mp3,x", "a,dog"])
def test_a_first_row_that_is_like_the_others_is_data_whatever_its_note(first):
    assert len(read(f"path,label,votes\n{first},pending\nb.mp3,dog,3\nc.mp3,cat,0\n")) == 3


@pytest.mark.parametrize("header", ["0,1,2", ",0,1", "id,2023,2024", "id,2024-01-31,2024-02-29", '"5","7","9"'])
def test_years_dates_and_the_numbers_that_pandas_gives_can_name_columns(header):
    assert [list(row.values()) for row in read(f"{header}\n4,5,6\n")] == [[4, 5, 6]]


def test_rising_whole_numbers_name_columns_of_fractions():
    assert read("id,400,450\na,0.5,2.0\n") == [{"id": "a", "400": 0.5, "450": 2.0}]


@pytest.fixture(params=[1, 40, 1 << 20], ids="blocks of {}".format)
def any_blocks(request, monkeypatch):
    monkeypatch.setattr("flowline.io.csv.cells.BLOCK_BYTES", request.param)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("again", ["id,n", '"id","n"', "\ufeffid,n"])
@pytest.mark.parametrize("row", ["x,1", "x,y", 'x"y,1'])
def test_a_repeated_header_is_never_silently_a_row(any_blocks, newline, again, row):
    text = newline.join(["id,n", *[row] * 70, again, row, ""])
    node = CSV(write("t.csv", text))
    for attempt in (node.load, lambda: list(node.__flowline_rows__(("id",)))):
        with pytest.raises(DataError, match=r"Line 72 repeats the header\. Pass later_headers="):
            attempt()
    assert read(text, later_headers="skip") == read(f"id,n\n{row}\n") * 71
    assert len(read(text, later_headers="keep")) == 72


def test_a_list_of_words_may_hold_its_own_title():
    assert read("word\na\nword\n") == [{"word": "a"}, {"word": "word"}]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("between", [[""], [",", ""], ["", "Stock,"]], ids=str)
@pytest.mark.parametrize("second", [["item,count", "bolt,3"], ["item,count,price", "bolt,3,2.5"]], ids=len)
def test_a_second_table_is_never_silently_more_rows(any_blocks, newline, between, second):
    text = newline.join([*(above := ["name,age", *["Ann,7"] * 70, *between]), *second, ""])
    with pytest.raises(DataError, match=f"Line {len(above) + 1} .* second table. Pass skip_rows={len(above)} "):
        read(text)
    assert [row["count"] for row in read(text, skip_rows=len(above))] == [3]


def test_rows_in_groups_are_one_table(any_blocks):
    assert [row["n"] for row in read("a,n\nx,1\nx,2\n\ny,NA\ny,3\n\nTotal,6\n")] == [1, 2, None, 3, 6]


def test_a_tsv_cell_may_hold_tabs_and_lines_that_look_like_no_rows():
    assert read('a\tb\nx\t"y\nz"\nx\t"y\tz"\n') == [{"a": "x", "b": "y\nz"}, {"a": "x", "b": "y\tz"}]


#: Columns of text as the first release saved them, when marks such as NA were not missing values.
SAVED_AS_TEXT = {
    'v\n"12"\nNA\n': ["12", "NA"],
    'v\nNA\n"#N/A"\n"2.5"\n': ["NA", "#N/A", "2.5"],
    'v\n"1,234"\nNA\n': ["1,234", "NA"],
    'v\n"1,234"\nnull\n"5"\n': ["1,234", "null", "5"],
    'v\n"2024-01-31"\nN/A\n': ["2024-01-31", "N/A"],
    'v\n"1/31/24"\n': ["1/31/24"],
}


@pytest.mark.parametrize("contents", SAVED_AS_TEXT)
def test_saved_text_stays_text_beside_a_mark(contents):
    node = CSV(write("t.csv", contents), exposed_type="values")
    assert node.load() == list(node.rows()) == SAVED_AS_TEXT[contents]
    node.save({"v": SAVED_AS_TEXT[contents]})
    assert node.load() == SAVED_AS_TEXT[contents]


@settings(derandomize=True, max_examples=300, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    lines=st.lists(st.lists(st.sampled_from(["", "", " ", "x", "7", '""', '"a,""\n"', "\u3000", "é"]), max_size=3)),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    header=st.sampled_from(["a", "a,b", '"a","b"']),
)
def test_cutting_by_position_gives_what_the_csv_module_does(monkeypatch, lines, newline, header):
    def outcome():
        try:
            return CSV("t.csv", delimiter=",", skip_rows=0, types=str, exposed_type="records").load()
        except DataError as error:
            return str(error)

    write("t.csv", newline.join([header, *map(",".join, lines)]))
    by_position = outcome()
    with monkeypatch.context() as patch:
        patch.setattr("flowline.io.csv.cells.end_of_rows", lambda *_: None)
        assert outcome() == by_position


def test_the_header_of_a_very_wide_table_is_found_below_a_title():
    names, row = [f"c{index}" for index in range(700)], ",".join(["1"] * 700) + "\n"
    table = CSV(write("t.csv", ("Title" + "," * 699 + "\n") * 8 + "\n" + ",".join(names) + "\n" + row * 9)).load()
    assert (list(table.columns), len(table)) == (names, 9)


@pytest.mark.parametrize("again", ["ID,N", "n,id", " id , n "])
def test_a_header_that_comes_again_in_another_spelling_or_order_is_neither_a_row_nor_skipped(any_blocks, again):
    text = "id,n\n" + "x,1\n" * 70 + f"{again}\nx,2\n"
    for option in (None, "skip"):
        with pytest.raises(DataError, match=r"Line 72 .* second table"):
            read(text, later_headers=option)


@pytest.mark.parametrize("text", ['"1","2"\n"3","4"\n', '"007",1\n"008",2\n'])
def test_a_first_row_of_numbers_is_asked_about_in_quotes_too(text):
    with pytest.raises(DataError, match=r"Row 1, .* header=False"):
        read(text)
    assert len(read(text, header=False)) == 2


def test_nan_is_missing_among_dates_and_truth_values_but_a_float_among_numbers():
    assert column(["NaN", "2024-01-31", "NA"]) == [None, date(2024, 1, 31), None]
    assert column(["2024-01-31", "nan"], types={"x": date}) == [date(2024, 1, 31), None]
    assert column(["true", "nan"]) == [True, None]
    assert typed(column(["1", "NaN"])) == typed([1.0, math.nan])
    assert column(["NaN", "x"]) == ["NaN", "x"]
    assert column(["NaN", str(2**60 + 1)]) == ["NaN", str(2**60 + 1)]


#: Tables as the first release saved them, with no quotes around names that look like values.
SAVED_TABLES = {
    'a,2\n"2",true\n': [["2", True]],
    '2021,n\ninf,"2"\n1.0,"2"\n': [[math.inf, "2"], [1.0, "2"]],
    "a,b\n,inf\nx,2.5\ny,1.0\n": [[None, math.inf], ["x", 2.5], ["y", 1.0]],
}


@pytest.mark.parametrize("contents", SAVED_TABLES)
def test_saved_tables_with_odd_first_rows_load_as_they_did(contents):
    assert [list(row.values()) for row in read(contents)] == SAVED_TABLES[contents]


def test_without_quotes_a_mark_among_numbers_may_be_saved_text():
    with pytest.raises(DataError, match=r"'x' has marks such as NA.* na=.*'x': str"):
        column(["1", "NA"], quotes=False)
    assert column(["1", "NA"], quotes=False, types={"x": str}) == ["1", "NA"]
    assert column(["1", "NA"], quotes=False, na="NA") == [1, None]
    assert column(["1", "NA"], quotes=False, types={"x": int}) == [1, None]


@pytest.mark.parametrize("usual", [["1", "2"], ["0.5", "2"], ["1.234", "2"]], ids=str)
@pytest.mark.parametrize("odd", ["3", "-3", "2.5", "007", "NA", "x", "", "1,234", str(2**63), "0." + "1" * 30])
def test_a_column_of_a_wide_table_reads_as_it_does_in_a_narrow_one(usual, odd):
    def outcome(width):
        rows = [[f"c{index}" for index in range(width)], [usual[0]] * width, [odd, *[usual[1]] * (width - 1)]]
        try:
            return typed([[row["c0"], row["c1"]] for row in read("\n".join(map("\t".join, rows)), "t.tsv")])
        except DataError as error:
            return str(error)

    assert outcome(30) == outcome(2)
