"""A user's project in a folder: `job.py` with its modules, run in a fresh process or freshly imported."""

import importlib
import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from textwrap import dedent

from flowline import run

HEADER = """\
import dataclasses, enum, functools, os, signal
from flowline import Operator, Scenario, node, pipe, run
from flowline.io import *
"""
_RUN = "import job, json; r = job.run(job); print(json.dumps([r.status, r.reasons]))"


class Project:
    def __init__(self, folder):
        self.folder = folder

    def write(self, **modules):
        for name, text in modules.items():
            (self.folder / f"{name}.py").write_text(HEADER + dedent(text))

    def edit(self, old, new):
        (path,) = [path for path in self.folder.glob("*.py") if old in path.read_text()]
        path.write_text(path.read_text().replace(old, new))

    def start(self, code=_RUN, **environment):
        paths = [str(Path(__file__).parents[2]), *filter(None, [environment.pop("PYTHONPATH", None)])]
        environment = os.environ | environment | {"PYTHONPATH": os.pathsep.join(paths)}
        # Python itself misses an edit that keeps a module's size within a second, unless it caches no bytecode.
        command = [sys.executable, "-B", "-c", code]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(command, cwd=self.folder, env=environment, **pipes)

    def python(self, code, **environment):
        process = self.start(code, **environment)
        out, self.errors = process.communicate()
        assert process.returncode == 0, self.errors
        return out.strip()

    def run(self, **environment):
        """The status of each node, from a fresh process."""
        status, self.reasons = json.loads(self.python(_RUN, **environment))
        return status

    def crash(self, **environment):
        process = self.start(**environment)
        self.errors = process.communicate()[1]
        return process.returncode

    @contextmanager
    def imported(self):
        before, sys.dont_write_bytecode = sys.dont_write_bytecode, True
        sys.path.insert(0, str(self.folder))
        importlib.invalidate_caches()
        try:
            yield importlib.import_module("job")
        finally:
            sys.dont_write_bytecode = before
            sys.path.remove(str(self.folder))
            for path in self.folder.glob("*.py"):
                sys.modules.pop(path.stem, None)

    def run_here(self):
        with self.imported() as job:
            result = run(job)
        self.reasons = result.reasons
        return result.status
