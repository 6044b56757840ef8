import os
import pickle
import threading
from pathlib import Path

import pytest

from flowline.io import Parquet

ECHO = "p = pipe.input({0}).output({0})"


def echo(here, *columns):
    here.script(ECHO.format(", ".join(map(repr, columns))))


def test_several_files_give_their_rows_in_turn_each_by_its_own_header(here):
    echo(here, "a", "b")
    here.write("parts/1.csv", "A,b,c\n1,x,9\n")
    here.write("parts/2.jsonl", '{"b": "y", "a": 2}\n{"b": "z", "a": 3}\n')
    assert here.rows("p.py", "-i", "parts", "--limit", "2") == [{"a": 1, "b": "x"}, {"a": 2, "b": "y"}]


@pytest.mark.heavy
def test_a_folder_of_parquet_files_is_one_table(here):
    echo(here, "year")
    Parquet(here.path / "sales/year=2024/0.parquet").save([{"n": 1}])
    here.write("sales/_SUCCESS", "")
    assert here.rows("p.py", "-i", "sales") == [{"year": 2024}]


@pytest.mark.parametrize(
    ("column", "words", "names"),
    [
        ("img", ["files/*.jpg"], ["a.jpg", "b.jpg"]),
        ("img", ["files/b.jpg"], ["b.jpg"]),
        ("file_name", ["files"], ["a.jpg", "b.jpg", "c.txt"]),
        ("doc", ["files/c.txt", "--input-format", "paths"], ["c.txt"]),
    ],
)
def test_files_give_their_paths(here, column, words, names):
    echo(here, column)
    for name in ("b.jpg", "a.jpg", "c.txt", ".hidden"):
        here.write(f"files/{name}", "text\n")
    assert here.rows("p.py", "-i", *words) == [{column: str(here.path / "files" / name)} for name in names]


def test_a_column_declared_as_a_path_gets_paths(here):
    here.script('from pathlib import Path\np = pipe.input(f=Path).map("f", "s", lambda f: f.stem).output("s")')
    here.write("files/a.bin", "")
    assert here.rows("p.py", "-i", "files") == [{"s": "a"}]


@pytest.mark.parametrize(
    ("column", "given", "message"),
    [
        ("path", "lists/*.jsonl", "has a column 'path'. Pass --input-format paths"),
        ("text", "lists", "holds rows and"),
        ("text", "lists/notes.log", "tells no format. Pass --input-format paths"),
        ("text", "lists/*.csv", "There are no files in lists/*.csv"),
        ("text", "lists/b.jsonl", "There is no file or folder lists/b.jsonl. Did you mean 'lists/a.jsonl'?"),
    ],
)
def test_an_unclear_input_is_not_guessed(here, column, given, message):
    echo(here, column)
    here.write("lists/a.jsonl", '{"path": "a.jpg"}\n')
    here.write("lists/notes.log", "text\n")
    assert message in here.mistake("run", "p.py", "-i", given)


def test_a_missing_column_is_one_line_that_lists_the_others(here):
    line = here.mistake("run", "p.py", input='{"a": 1}\n' * 150, status=1)
    assert "standard input has no column 'n'. Its columns are: 'a'." in line


@pytest.mark.heavy
def test_options_reach_the_data_node(here):
    echo(here, "zip", "town")
    (here.path / "a.dat").write_bytes("zip|town\n1010|Köln\n".encode("cp1252"))
    words = ["p.py", "-i", "a.dat", "--input-format", "csv", "--input-option"]
    found = here.rows(*words, "encoding=cp1252", "--input-option", 'types={"zip": "str"}')
    assert found == [{"zip": "1010", "town": "Köln"}]
    assert '--input-option "encoding=..."' in here.mistake("run", *words[:-1], status=1)
    assert "Did you mean 'encoding'?" in here.mistake("run", *words, "encodng=cp1252")


def test_rows_and_data_nodes_come_from_python_code(here):
    here.script(
        """
        from flowline.io import JSON
        p = pipe.input("a", "b").output("a", "b")
        rows = ({"b": n, "c": -n} for n in range(10**9))
        """
    )
    here.write("catalog.py", "from flowline.io import JSON\nout = JSON('out.data')")
    here.ok("run", "p.py", "-i", "p.py:rows", "--column", "a=c", "--limit", "2", "-o", "catalog.py:out")
    assert here.read("out.data") == '[\n{"a": 0, "b": 0},\n{"a": -1, "b": 1}\n]\n'


@pytest.mark.heavy
def test_a_piped_row_is_answered_before_the_next_one_comes(here):
    here.script('p = pipe.input("n").map("n", "m", lambda n: n * 2, workers=2).output("m")')
    process = here.start("run", "p.py")
    for n in range(3):
        process.stdin.write(f"{n}\n")
        assert process.stdout.readline() == f'{{"m": {n * 2}}}\n'
    assert process.communicate() == ("", "")
    assert process.returncode == 0


@pytest.mark.heavy
def test_a_step_cannot_eat_the_piped_rows(here):
    here.script('import os\np = pipe.input("n").map("n", "ate", lambda n: len(os.read(0, 99999))).output("ate")')
    assert here.rows("p.py", "--input-format", "txt", input="a line\n" * 20_000) == [{"ate": 0}] * 20_000


def test_piped_text_that_is_not_json_names_the_option(here):
    line = here.mistake("run", "p.py", input="hello\n", status=1)
    assert "standard input: Line 1" in line
    assert "--input-format" in line


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_named_pipe_is_read_once(here):
    os.mkfifo(pipe := here.path / "rows")
    threading.Thread(target=Path.write_text, args=(pipe, "1\n2\n"), daemon=True).start()
    assert here.rows("p.py", "-i", "rows") == [{"m": 2}, {"m": 4}]


def test_paths_start_where_they_were_typed(here):
    here.script('import os\nos.chdir("elsewhere")\np = pipe.input("n").output("n")')
    here.write("elsewhere/n.jsonl", "9\n")
    here.ok("run", "p.py", "-i", "n.jsonl", "-o", "out.jsonl", "--limit", "1")
    assert here.read("out.jsonl") == '{"n": 1}\n'


@pytest.mark.heavy
def test_a_seed_fixes_the_order(here):
    here.script(
        'p = pipe.input("n").shuffle("n", "n", 50).output("n")\nrows = range(50)\nfirst = list(p.stream(rows, seed=7))'
    )
    expected = here.python("-c", "import p; print(p.first)").stdout
    assert f"{[row['n'] for row in here.rows('p.py', '-i', 'p.py:rows', '--seed', '7')]}\n" == expected


class LeavesAMark:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


@pytest.mark.parametrize("words", [["in"], ["in/*"], ["in/*.pkl"], ["in", "--input-format", "pickle"]], ids=" ".join)
def test_a_pickle_that_is_found_rather_than_named_is_never_loaded(here, words):
    here.write("in/a.jsonl", "1\n")
    (here.path / "in/model.pkl").write_bytes(pickle.dumps([LeavesAMark()]))
    assert "Name each pickle that you trust" in here.mistake("run", "p.py", "-i", *words)
    assert "unpickled" not in here.names()


def test_a_pickle_that_is_named_is_loaded(here):
    (here.path / "n.pkl").write_bytes(pickle.dumps([4]))
    assert here.rows("p.py", "-i", "n.pkl") == [{"m": 8}]
