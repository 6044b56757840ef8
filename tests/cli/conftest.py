import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

#: With -P, its module path is that of the installed script.
FRESH = "-P", "-m", "flowline"
# As in a user's shell. Compiling flowline anew would also double the time of each command.
UNSET = "PYTHONDONTWRITEBYTECODE", "PYTHONUNBUFFERED"


class Folder:
    """A working directory in which to type commands."""

    imports = "pipe"

    def __init__(self, path, command):
        self.path, self.command, self._started = path, command, []

    def write(self, name, text):
        (file := self.path / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
        return file

    def script(self, text, name="p.py"):
        return self.write(name, f"from flowline import {self.imports}\n" + textwrap.dedent(text).lstrip("\n"))

    def read(self, name):
        return (self.path / name).read_text(encoding="utf-8")

    def names(self):
        return sorted(set(os.listdir(self.path)) - {"__pycache__"})

    def python(self, *words, **options):
        if "input" not in options:
            options.setdefault("stdin", subprocess.DEVNULL)
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8", **options}
        return subprocess.run([sys.executable, *words], cwd=self.path, timeout=100, **options)

    def flowline(self, *words, fresh=False, **options):
        return self.python(*(FRESH if fresh else self.command), *words, **options)

    def start(self, *words):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [sys.executable, *FRESH, *words]
        self._started.append(subprocess.Popen(command, cwd=self.path, text=True, bufsize=1, **pipes))
        return self._started[-1]

    def ok(self, *words, **options):
        done = self.flowline(*words, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def rows(self, *words, **options):
        lines = self.ok("run", *words, **options).splitlines()
        return [json.loads(line, parse_constant=pytest.fail) for line in lines]

    def mistake(self, *words, status=2, **options):
        """The one line that the command fails with."""
        done = self.flowline(*words, **options)
        assert (done.returncode, done.stdout or "") == (status, ""), done.stderr
        (line,) = done.stderr.splitlines()
        assert line.startswith("flowline: ")
        return line

    def close(self):
        for process in self._started:
            with process:
                process.kill()


@pytest.fixture(scope="session")
def command(tmp_path_factory):
    """Python's arguments for the command."""
    if sys.platform != "linux":
        yield FRESH
        return
    folder, program = tmp_path_factory.mktemp("warm"), Path(__file__).with_name("warm.py")
    words = [sys.executable, "-P", "-Wignore:This process", program, "serve"]
    env = {name: value for name, value in os.environ.items() if name not in UNSET}
    with subprocess.Popen(words, cwd=folder, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        assert server.stdout.readline() == b"ready\n"
        yield "-IS", str(program), str(folder)


@pytest.fixture
def here(tmp_path, monkeypatch, command):
    for name in UNSET:
        monkeypatch.delenv(name, raising=False)
    folder = Folder(tmp_path, command)
    folder.write("n.jsonl", "1\n2\n3\n")
    folder.script('p = pipe.input("n").map("n", "m", lambda n: n * 2).output("m")')
    yield folder
    folder.close()
