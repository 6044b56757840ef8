"""The manual is whole: its links lead somewhere, each page is listed, and the reference has every public name."""

import doctest
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks import chart

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
REFERENCE = "\n".join(page.read_text(encoding="utf-8") for page in sorted(ROOT.glob("docs/reference/*.md")))
MODULES = re.findall(r"automodule:: (\S+)", REFERENCE)
#: For each module, what the reference of version 0.1.0 listed in it.
RELEASED = dict(part.split(":") for part in (ROOT / "tests" / "released_names.txt").read_text().split("\n\n"))


def text_of(page):
    return re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL | re.MULTILINE)


def links(page):
    return [link for link in re.findall(r"\]\(([^)\s]+)\)", text_of(page)) if "://" not in link]


def anchors(page):
    titles = re.findall(r"^#+ (.*)", text_of(page), flags=re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for link in links(page):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_lists_every_page():
    listed = {link.partition("#")[0] for link in links(ROOT / "README.md")}
    assert {f"docs/{page.name}" for page in ROOT.glob("docs/*.md")} - listed == set()


def test_the_sites_navigation_lists_every_page():
    trees = re.findall(r"```{toctree}.*?\n\n(.*?)```", (ROOT / "docs" / "index.md").read_text("utf-8"), re.DOTALL)
    listed = {ROOT / "docs" / f"{line.split()[-1].strip('<>')}.md" for line in "".join(trees).splitlines()}
    assert listed == set(ROOT.glob("docs/**/*.md")) - {ROOT / "docs" / "index.md"}


@pytest.mark.parametrize(
    "module", [pytest.param(name, marks=[pytest.mark.heavy] * (name == "flowline.torch")) for name in RELEASED]
)
def test_every_released_name_keeps_its_import_path(module):
    for name in RELEASED[module].split():
        pkgutil.resolve_name(f"{module}:{name}")
        assert name.partition(".")[0] in pkgutil.resolve_name(module).__all__


def test_every_public_module_has_a_page_in_the_reference():
    files = [*ROOT.glob("flowline/*.py"), *ROOT.glob("flowline/*/__init__.py")]
    files += [*ROOT.glob("operators/flowline_ops/*.py"), *ROOT.glob("operators/flowline_ops/*/__init__.py")]
    public = [file for file in files if "__all__" in file.read_text("utf-8")]
    names = {re.sub(r"^operators/|(/__init__)?\.py$", "", file.relative_to(ROOT).as_posix()) for file in public}
    internal = {"flowline.cache", "flowline.fingerprint"}
    assert {name.replace("/", ".") for name in names} - internal == set(MODULES)


def test_the_chart_shows_the_published_figures():
    assert chart.PICTURE.read_text(encoding="utf-8") == chart.picture()


@pytest.mark.heavy
def test_the_site_builds_and_its_reference_has_every_public_name(tmp_path):
    subprocess.run([sys.executable, "-m", "sphinx", "-q", "-W", ROOT / "docs", tmp_path], check=True)
    site = "".join(page.read_text(encoding="utf-8") for page in tmp_path.glob("reference/*.html"))
    documented = set(re.findall(r'<dt class="sig[^>]* id="([\w.]+)"', site))
    public = {f"{module}.{name}" for module in MODULES for name in pkgutil.resolve_name(module).__all__}
    released = {f"{module}.{name}" for module, names in RELEASED.items() for name in names.split()}
    # flowline.io exports this class too, and its entry there is the one that links lead to.
    assert (public | released) - documented == {"flowline.storage.DataError"}


@pytest.mark.heavy
def test_the_tutorials_program_goes_on_from_its_checkpoint(tmp_path, monkeypatch, capsys):
    page = (ROOT / "docs" / "tutorial.md").read_text(encoding="utf-8")
    [program] = re.findall(r"```py\n(.*?)```", page, re.DOTALL)
    make_photos = doctest.script_from_examples(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[0])

    def run(folder, **names):
        (tmp_path / folder).mkdir(exist_ok=True)
        monkeypatch.chdir(tmp_path / folder)
        exec(f"{make_photos}\nimport torch\ntorch.manual_seed(0)\n{program}", names)
        return capsys.readouterr().out.splitlines()

    def print_and_stop_at_the_fourth(line):
        before.append(line)
        if len(before) == 4:
            raise KeyboardInterrupt

    whole, before = run("whole"), []
    with pytest.raises(KeyboardInterrupt):
        run("stopped", print=print_and_stop_at_the_fourth)
    assert len(whole) == 9
    assert before + run("stopped") == whole
