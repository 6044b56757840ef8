"""CSV files that the first version saved load whole. These bytes are what it wrote."""

import re
from pathlib import Path

import pytest

from flowline.io import CSV, DataError


def loaded(name, text, **options):
    Path(name).write_text(text)
    return CSV(name, exposed_type="records", **options).load()


@pytest.mark.parametrize(
    ("name", "text", "rows"),
    [
        ("a.csv", '1,2\n"3","4"\n', [{"1": "3", "2": "4"}]),
        ("a.csv", 'a,b\n,kg\nx,"1"\n', [{"a": None, "b": "kg"}, {"a": "x", "b": "1"}]),
        ("a.csv", 'a,b\n"1/31/24","31-Jan-24"\n', [{"a": "1/31/24", "b": "31-Jan-24"}]),
        ("a.csv", 'a,b\nNA,x\n"1",y\n', [{"a": "NA", "b": "x"}, {"a": "1", "b": "y"}]),
        ("a.tsv", 'a\tb\nx\t"one\ttwo\nthree\tfour"\n', [{"a": "x", "b": "one\ttwo\nthree\tfour"}]),
    ],
)
def test_where_the_bytes_tell_no_option_is_needed(name, text, rows):
    assert loaded(name, text) == rows


@pytest.mark.parametrize(
    ("name", "text", "saved_with", "option", "rows"),
    [
        ("a.csv", "1.5,2.5\n4.5,5.5\n", {}, {"skip_rows": 0}, [{"1.5": 4.5, "2.5": 5.5}]),
        ("a.csv", "a,b\nx,y\na,b\n", {}, {"later_headers": "keep"}, [{"a": "x", "b": "y"}, {"a": "a", "b": "b"}]),
        ("a.tsv", 'a\tb\nx\t"one\ntwo\tthree"\n', {}, {"quotes": "always"}, [{"a": "x", "b": "one\ntwo\tthree"}]),
        ("a.csv", "a\n1\nNA\n", {"quotes": False}, {"types": {"a": str}}, [{"a": "1"}, {"a": "NA"}]),
        ("a.csv", "a\n1/31/24\n", {"quotes": False}, {"types": {"a": str}}, [{"a": "1/31/24"}]),
    ],
)
def test_bytes_that_another_table_has_too_load_with_the_option_that_the_error_names(
    name, text, saved_with, option, rows
):
    with pytest.raises(DataError, match=re.escape(f"{next(iter(option))}=")):
        loaded(name, text, **saved_with)
    assert loaded(name, text, **saved_with | option) == rows
