"""An installed flowline runs photos into training batches, far from the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PROGRAM = """
import pathlib, sys
from PIL import Image
import flowline, flowline_ops
from flowline import pipe
from flowline_ops import collate, image

for package in (flowline, flowline_ops):
    folder = pathlib.Path(package.__file__).parent
    assert folder.is_relative_to(sys.prefix), folder
    assert (folder / "py.typed").is_file()

Image.new("RGB", (500, 375), "orange").save("photo.jpg")
p = (
    pipe.input("path", "label")
    .map("path", "img", image.load(resize=256, crop=224))
    .window(("img", "label"), ("x", "y"), 32, 32, collate.stack())
    .map("x", "x", image.normalize())
    .output("x", "y")
)
for x, y in p.stream([("photo.jpg", label) for label in range(40)]):
    print(x.dtype, x.shape, y[-1])
"""


def run(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def modules(folder):
    return {path.relative_to(folder) for path in folder.rglob("*.py")}


@pytest.mark.heavy
@pytest.mark.timeout(900)
@pytest.mark.skipif(not (shutil.which("git") and (ROOT / ".git").exists()), reason="needs a git checkout")
@pytest.mark.parametrize("route", ["wheel", "git"])
def test_the_installed_commit_runs_outside_the_checkout(tmp_path, route):
    run(sys.executable, "-m", "venv", "env", cwd=tmp_path)
    python = tmp_path / "env" / ("Scripts" if os.name == "nt" else "bin") / "python"
    # A clone, so that nothing left over from an earlier build can slip into the wheel.
    run("git", "clone", "--quiet", ROOT, "clone", cwd=tmp_path)
    target = f"git+{(tmp_path / 'clone').as_uri()}"
    if route == "wheel":
        run(python, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", "dist", "./clone", cwd=tmp_path)
        (target,) = (tmp_path / "dist").glob("flowline_dataflow-*.whl")
    run(python, "-m", "pip", "install", "--no-compile", target, cwd=tmp_path)

    for package, source in (("flowline", "clone/flowline"), ("flowline_ops", "clone/operators/flowline_ops")):
        (installed,) = (tmp_path / "env").glob(f"[Ll]ib/**/site-packages/{package}")
        assert modules(installed) == modules(tmp_path / source)
    printed = run(python, "-c", PROGRAM, cwd=tmp_path)
    assert printed.splitlines() == ["float32 (32, 3, 224, 224) 31", "float32 (8, 3, 224, 224) 39"]
