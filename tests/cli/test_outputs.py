import math
import os
import signal

import pytest

from flowline.io import JSON, YAML, JSONLines, NumPy, Parquet, Pickle

posix = pytest.mark.skipif(os.name != "posix", reason="needs signals")


@pytest.mark.parametrize(
    ("name", "node", "expected"),
    [
        ("out.PARQUET", lambda path: Parquet(path, exposed_type="values"), [2, 4, 6]),
        ("new/out.ndjson.gz", JSONLines, [{"m": 2}, {"m": 4}, {"m": 6}]),
        ("out.json", JSON, [{"m": 2}, {"m": 4}, {"m": 6}]),
        ("out.yml", YAML, [{"m": 2}, {"m": 4}, {"m": 6}]),
        ("out.npy", NumPy, [2, 4, 6]),
        ("out.pkl", Pickle, [2, 4, 6]),
    ],
)
def test_the_extension_chooses_the_format(here, name, node, expected):
    assert here.ok("run", "p.py", "-i", "n.jsonl", "-o", name) == ""
    assert list(node(here.path / name).load()) == expected


def test_a_table_can_go_to_standard_output(here):
    here.script('p = pipe.input("n").map("n", "m", abs).output("n", "m")')
    assert here.ok("run", "p.py", "-i", "n.jsonl", "--output-format", "tsv") == "n\tm\n1\t1\n2\t2\n3\t3\n"


@pytest.mark.heavy
def test_json_lines_can_be_strict_json_and_are_the_same_in_a_file(here):
    here.script(
        """
        import datetime as dt, numpy as np
        values = [
            np.array([[1.5, np.nan], [np.inf, -np.inf]], "float32"), np.int8(3), b"\\x00\\xff", {1: [b"a"]},
            dt.datetime(2024, 1, 31, 12), np.datetime64("2024-01-31"), dt.timedelta(seconds=90),
            'NaN \\\\" Infinity\\n\\u00e9\\udce9', ("NaN\\\\", float("nan")), 2**70,
        ]
        p = pipe.input("v").output("v")
        """
    )
    strict = "--output-option", "allow_nan=false"
    assert [row["v"] for row in here.rows("p.py", "-i", "p.py:values", *strict)] == [
        [[1.5, None], [math.inf, -math.inf]], 3, "AP8=", {"1": ["YQ=="]}, "2024-01-31T12:00:00", "2024-01-31", 90.0,
        'NaN \\" Infinity\n\u00e9\udce9', ["NaN\\", None], 2**70,
    ]  # fmt: skip
    here.ok("run", "p.py", "-i", "p.py:values", "-o", "out.jsonl")
    ascii_locale = {**os.environ, "LC_ALL": "C", "PYTHONIOENCODING": "ascii"}
    assert here.read("out.jsonl") == here.ok("run", "p.py", "-i", "p.py:values", env=ascii_locale, fresh=True)


def test_a_value_that_json_cannot_hold_names_its_column(here):
    here.script('p = pipe.input("n").map("n", "tags", lambda n: {n}).output("n", "tags")')
    assert "In the column 'tags': JSON cannot hold the set" in here.mistake("run", "p.py", "-i", "n.jsonl", status=1)


@pytest.mark.parametrize("value", ['"a\\nb"', '"\\ud800"', "7"])
def test_what_is_no_line_of_text_is_refused_after_the_lines_before_it(here, value):
    here.script(f'p, rows = pipe.input("line").output("line"), ["first", {value}]')
    done = here.flowline("run", "p.py", "-i", "p.py:rows", "--output-format", "txt")
    assert (done.returncode, done.stdout) == (1, "first\n")
    assert done.stderr.endswith("JSON Lines can hold it.\n")


@pytest.mark.heavy
def test_whatever_the_code_prints_goes_to_standard_error(here):
    here.script(
        """
        import atexit, os, sys
        print("import")
        atexit.register(print, "exit")
        def loud(n):
            print("print")
            print("original", file=sys.__stdout__)
            os.write(1, b"native\\n")
            os.system("echo child")
            return n
        p = pipe.input("n").map("n", "m", loud).output("m")
        """
    )
    done = here.flowline("run", "p.py", "-i", "n.jsonl", "--limit", "1", fresh=True)
    assert done.stdout == '{"m": 1}\n'
    assert done.stderr.split() == ["import", "print", "original", "native", "child", "exit"]


def test_skipped_rows_are_reported(here):
    here.script('p = pipe.input("text").map("text", "n", int, on_error="skip").output("n")')
    done = here.flowline("run", "p.py", "--input-format", "txt", input="1\nx\n3\ny\n")
    assert (done.returncode, done.stdout) == (0, '{"n": 1}\n{"n": 3}\n')
    assert "text='x'" in done.stderr
    assert done.stderr.endswith("flowline: The step 'int' skipped 2 failed rows.\n")


def test_a_bar_is_drawn_on_request(here):
    done = here.flowline("run", "p.py", "-i", "n.jsonl", "--progress")
    assert done.stdout.count("\n") == 3
    assert "3 rows" in done.stderr


@pytest.mark.parametrize("given", ["n.jsonl", "link.jsonl", "*.jsonl", "-"])
def test_the_input_is_never_the_output(here, given):
    os.link(here.path / "n.jsonl", here.path / "link.jsonl")
    with open(here.path / "n.jsonl") as redirected:
        assert "is the input" in here.mistake("run", "p.py", "-i", given, "-o", "./n.jsonl", stdin=redirected)
    assert here.read("n.jsonl") == "1\n2\n3\n"


def test_standard_output_is_not_appended_to_the_input(here):
    with open(here.path / "n.jsonl", "a") as redirected:
        assert "is the input" in here.mistake("run", "p.py", "-i", "n.jsonl", stdout=redirected)


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ("in/new.jsonl", "would be a part of it"),
        ("folder.csv", "is a folder"),
        ("n.jsonl/out.csv", "n.jsonl is a file"),
        ("out.parqet", "Did you mean '.parquet'?"),
    ],
)
def test_an_unusable_output_is_refused_before_the_run(here, output, message):
    here.script('p = pipe.input("n").map("n", "m", print).output("m")')
    here.write("in/a.jsonl", "1\n")
    (here.path / "folder.csv").mkdir()
    assert message in here.mistake("run", "p.py", "-i", "in", "-o", output)


def test_a_forgotten_input_does_not_empty_the_output(here):
    assert "nothing was piped in" in here.mistake("run", "p.py", "-o", "n.jsonl", input="")
    assert here.read("n.jsonl") == "1\n2\n3\n"


@pytest.mark.parametrize("ending", ["1 / 0", "sys.exit(0)"])
def test_a_failed_run_leaves_the_old_output(here, ending):
    here.script(f'import sys\np = pipe.input("n").map("n", "m", lambda n: n if n < 3 else {ending}).output("m")')
    here.write("out.jsonl", "old")
    assert here.flowline("run", "p.py", "-i", "n.jsonl", "-o", "out.jsonl").returncode == 1
    assert (here.read("out.jsonl"), here.names()) == ("old", ["n.jsonl", "out.jsonl", "p.py"])


STUCK = """
    import threading
    def step(n):
        if n == 3:
            print("stuck", flush=True)
            threading.Event().wait()
        return n
    p = pipe.input("n").map("n", "m", step{}).output("m")
"""


@posix
@pytest.mark.parametrize(("name", "status"), [("SIGINT", -2), ("SIGTERM", 143)])
@pytest.mark.parametrize("options", ["", ", executor='process'"])
@pytest.mark.heavy
def test_an_interrupted_run_is_quiet_and_leaves_the_old_output(here, name, status, options):
    # A test run in the background ignores Ctrl-C, and so would the command.
    here.script("    import signal; signal.signal(signal.SIGINT, signal.default_int_handler)" + STUCK.format(options))
    here.write("out.jsonl", "old")
    process = here.start("run", "p.py", "-i", "n.jsonl", "-o", "out.jsonl")
    assert process.stderr.read(5) == "stuck"
    process.send_signal(getattr(signal, name))
    assert (process.stderr.read().strip(), process.wait()) == ("", status)
    assert (here.read("out.jsonl"), here.names()) == ("old", ["n.jsonl", "out.jsonl", "p.py"])


@posix
@pytest.mark.parametrize("given", ["p.py:endless", "n.jsonl", "-"])
@pytest.mark.heavy
def test_a_reader_that_leaves_stops_the_run_quietly(here, given):
    here.script(STUCK.format("").replace('print("stuck", flush=True)', "pass") + "    endless = iter(lambda: 1, 0)")
    process = here.start("run", "p.py", "-i", given)
    process.stdin.write("1\n")
    assert process.stdout.readline() == '{"m": 1}\n'
    process.stdout.close()
    assert (process.stderr.read(), process.wait()) == ("", 141)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_full_disk_is_a_failure(here):
    with open("/dev/full", "w") as full:
        assert "No space left" in here.mistake("run", "p.py", "-i", "n.jsonl", stdout=full, status=1)


def test_the_command_writes_json_lines_as_the_library_does(here):
    here.script('values = [float("nan"), float("inf"), "é"]\np = pipe.input("x").output("x")')
    here.ok("run", "p.py", "-i", "p.py:values", "-o", "command.jsonl.zst")
    JSONLines(here.path / "library.jsonl.zst").save({"x": x} for x in (math.nan, math.inf, "é"))
    assert (here.path / "command.jsonl.zst").read_bytes() == (here.path / "library.jsonl.zst").read_bytes()


@pytest.mark.parametrize("output", [["-o", "out.jsonl"], []], ids=["to a file", "to standard output"])
def test_a_step_that_skips_every_row_fails_the_run(here, output):
    here.write("out.jsonl", "old\n")
    here.script('p = pipe.input("n").map("n", "m", lambda n: n / 0, on_error="skip").output("m")')
    done = here.flowline("run", "p.py", "-i", "n.jsonl", *output)
    assert (done.returncode, done.stdout, here.read("out.jsonl")) == (1, "", "old\n")
