import doctest
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

MANUAL = Path(__file__).parents[2] / "docs" / "command-line.md"


@pytest.mark.skipif(os.name != "posix", reason="the examples are for a POSIX shell")
@pytest.mark.heavy
def test_the_manuals_commands_print_what_it_shows(here, tmp_path):
    commands = 0
    for language, block in re.findall(r"^```(\w+)\n(.*?)^```", MANUAL.read_text(encoding="utf-8"), re.M | re.S):
        if language == "python":
            (tmp_path / block.split()[1]).write_text(block)
            continue
        for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block, re.M):
            script = f'flowline() {{ "$0" {shlex.join(here.command)} "$@"; }}; exec 2>&1; {command}'
            done = subprocess.run(
                ["sh", "-c", script, sys.executable], cwd=tmp_path, input="", capture_output=True, text=True
            )
            assert done.returncode == 0, done.stdout
            assert doctest.OutputChecker().check_output(shown, done.stdout, doctest.ELLIPSIS), (command, done.stdout)
            commands += 1
    assert commands > 10
