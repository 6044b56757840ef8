import pytest

DOUBLED = [{"m": 2}, {"m": 4}, {"m": 6}]


def test_a_file_imports_its_siblings_and_its_main_blocks_do_not_run(here):
    here.write("src/helper.py", "def double(n): return n * 2")
    here.script(
        """
        import sys
        from helper import double
        p = pipe.input("n").map("n", "m", double).output("m")
        assert sys.argv == ["src/a:b.py"]
        if __name__ == "__main__":
            raise SystemExit("guard")
        if __name__.endswith("main__") or "__main__" in __name__:
            raise SystemExit("other guard")
        __name__ != "__main__" or sys.exit("expression")
        """,
        "src/a:b.py",
    )
    assert here.rows("src/a:b.py:p", "-i", "n.jsonl") == DOUBLED


@pytest.mark.parametrize("target", ["shop.steps:p", "shop/steps.py:p"])
def test_a_package_is_found_from_the_working_directory(here, target):
    here.write("shop/__init__.py", "FACTOR = 2")
    text = 'from . import FACTOR\np = pipe.input("n").map("n", "m", lambda n: n * FACTOR).output("m")'
    here.script(text, "shop/steps.py")
    assert here.rows("--input", "n.jsonl", target) == DOUBLED


def test_a_function_is_called_only_when_asked(here):
    here.script('def build(by): return pipe.input("n").map("n", "m", lambda n: n * by).output("m")')
    assert here.rows("p.py:build(by=2)", "-i", "n.jsonl") == DOUBLED
    assert "write 'p.py:build()'" in here.mistake("run", "p.py:build", "-i", "n.jsonl")
    assert "missing a required argument: 'by'" in here.mistake("run", "p.py:build()", "-i", "n.jsonl")


@pytest.mark.heavy
def test_worker_processes_get_the_files_classes_and_do_not_run_it_again(here):
    here.script(
        """
        from dataclasses import dataclass
        print("loaded")
        @dataclass
        class Box:
            n: int
        def box(n):
            print("in a worker")
            return Box(n * 2)
        chain = pipe.input("n").map("n", "box", box, executor="process")
        p = chain.map("box", "m", lambda box: type(box) is Box and box.n).output("m")
        """
    )
    done = here.flowline("run", "p.py", "-i", "n.jsonl")
    assert done.stdout == '{"m": 2}\n{"m": 4}\n{"m": 6}\n'
    assert done.stderr == "loaded\n" + "in a worker\n" * 3


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["run", "two.py:frist"], "two.py has no 'frist'. Did you mean 'first'?"),
        (["run", "two.py"], "two.py has first, second. Name one, as in two.py:first."),
        (["run", "tow.py:first"], "There is no file tow.py. Did you mean 'two.py'?"),
        (["run", "twoo:first"], "There is no module 'twoo'. Did you mean 'two'?"),
        (["run", r"C:\work\two.py:first"], r"There is no file C:\work\two.py."),
        (["run", "n.jsonl"], "n.jsonl is no Python file"),
        (["run", "two.py:chain"], "End it with .output(...)"),
        (["run", "two.py:first", "--force"], "--force is for a job"),
        (["run", "two.py:first"], "The pipeline takes (n). Give it an --input"),
        (["run", "two.py:first", "--ouptut", "x"], "Did you mean '--output'?"),
        (["run", "two.py:first", "--seed", "-1"], "--seed: takes a whole number, 0 or more"),
        (["run", "two.py:first", "-i", ""], "--input is empty"),
        (["run"], "Give a TARGET"),
        ([], "Give a command"),
    ],
)
def test_a_mistake_gets_one_line(here, words, message):
    here.script('chain = pipe.input("n")\nfirst, second = chain.output("n"), chain.output("n")', "two.py")
    assert message in here.mistake(*words)


def test_a_pipeline_under_the_guard_is_explained(here):
    here.script('if __name__ == "__main__":\n    p = pipe.input("n").output("n")')
    assert "Code under if __name__ == '__main__' is not run" in here.mistake("explain", "p.py:p")


def test_explain_prints_the_plan_alone(here):
    here.script('print("noise")\np = pipe.input("n").map("n", "m", abs).output("m")\nplan = p.explain()')
    assert here.ok("explain", "p.py") == here.python("-c", "import p; print(p.plan.rstrip())").stdout[len("noise\n") :]


def test_help_imports_no_more_than_it_needs(here):
    done = here.python("-X", "importtime", "-m", "flowline", "run", "--help")
    assert "--scenario" in done.stdout
    assert "flowline.cli.arguments" in done.stderr
    assert not {"numpy", "flowline.io", "flowline.jobs", "flowline.cli.commands"} & set(done.stderr.split())
