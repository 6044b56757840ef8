import re

import pytest


def files_shown(text):
    return [path.rpartition("/")[2] for path in re.findall(r'File "(.*)", line', text.replace("\\", "/"))]


@pytest.mark.parametrize("options", ["", ", workers=2", ", executor='process'"])
def test_an_error_in_a_step_shows_the_users_line_after_the_rows_before_it(here, options):
    here.script(
        f'def invert(n):\n    return 6 // (3 - n)\np = pipe.input("n").map("n", "m", invert{options}).output("m")'
    )
    done = here.flowline("run", "p.py", "-i", "n.jsonl")
    assert (done.returncode, done.stdout) == (1, '{"m": 3}\n{"m": 6}\n')
    assert files_shown(done.stderr) == ["p.py"]
    assert "line 3, in invert\n    return 6 // (3 - n)" in done.stderr
    assert done.stderr.count("ZeroDivisionError") == 1
    assert done.stderr.endswith("at input row 2, with n=3\n")


@pytest.mark.parametrize(
    ("code", "error"),
    [
        ("import no_such_thing", "ModuleNotFoundError"),
        ("def (", "SyntaxError"),
        ('pipe.input("n").map("x", "m", abs)', "reads column 'x'"),
        ("raise BrokenPipeError", "BrokenPipeError"),
    ],
)
@pytest.mark.parametrize("target", ["p.py:p", "p:p"])
def test_an_error_while_loading_shows_where(here, code, error, target):
    here.script(code)
    done = here.flowline("explain", target)
    assert (done.returncode, files_shown(done.stderr)) == (1, ["p.py"])
    assert "line 2" in done.stderr
    assert error in done.stderr


def test_a_step_without_code_of_the_users_gets_one_line_unless_all_frames_are_asked_for(here):
    here.script('p = pipe.input("n").map("n", "m", len).output("m")')
    line = here.mistake("run", "p.py", "-i", "n.jsonl", status=1)
    assert "TypeError: object of type 'int' has no len(). In map 'len' (p.py:2), at input row 0, with n=1." in line
    assert "piping.py" in files_shown(here.flowline("run", "p.py", "-i", "n.jsonl", "--traceback").stderr)


@pytest.mark.parametrize("name", ["bad.parquet", "bad.json", "bad.jsonl.gz", "bad.yaml"])
def test_a_damaged_file_gets_one_line_that_names_it(here, name):
    here.write(name, "[{ damaged")
    assert name in here.mistake("run", "p.py", "-i", name, status=1)
