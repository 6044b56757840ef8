import html
import itertools
import random
import re
import runpy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

import pytest

from flowline import STREAM, Scenario, draw, node, pipe
from flowline.io import CSV, JSON, SQL, Excel, Files, Generic, Text, Value

ROOT = Path(__file__).parents[2]
SVG = "{http://www.w3.org/2000/svg}"
ODD_NAMES = [
    "<script>alert(1)</script>",
    'a"] --> x["b',
    "a & b &amp; #35; $$x$$",
    "`*a*` _b_ [c](d) fa:fa-car",
    "%%{init: {}}%% direction LR",
    r"日本語 C:\new",
]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def texts(drawable):
    return ["".join(text.itertext()) for text in ElementTree.fromstring(drawable.to_svg()).iter(f"{SVG}text")]


def arrows(drawable):
    """Each as the titles of its ends, with Mermaid's sign between them."""
    text = drawable.to_mermaid()
    titles = dict(re.findall(r'(n\d+)\(?\["(.*?)(?:<br>| · |")', text))
    return {f"{titles[a]} {sign} {titles[b]}" for a, sign, b in re.findall(r"(n\d+) (-\S+>) (n\d+)", text)}


def tangle(count, seed):
    rng, values, nodes = random.Random(seed), [Value(0), Value(1)], []
    for number in range(count):
        inputs = [rng.choice(values[-4:]), *rng.sample(values, rng.randint(0, 2))]
        values.append(Value(name="v" * rng.randint(1, 20)))
        nodes.append(node(lambda *values: 0, inputs=inputs, outputs=values[-1], name=f"t{number}"))
    return draw(nodes)


def test_branches_part_and_meet_as_they_were_written():
    base = pipe.input("n")
    odd = base.filter("n", "odd", "n", lambda n: n % 2, name="is_odd").map("odd", "m", abs)
    assert arrows(odd.concat(base).output("n", "m")) == {
        "input n --> filter is_odd",
        "filter is_odd --> map abs",
        "map abs --> concat",
        "input n --> concat",
        "concat --> output n, m",
    }


def test_a_notebook_gets_the_picture_of_a_chain_and_of_a_pipeline():
    chain = pipe.input("a").map("a", "b", abs)
    assert texts(chain) == ["input a", "map abs", "a → b"]
    assert texts(chain.output("b")) == [*texts(chain), "output b"]
    assert chain._repr_svg_() == chain.to_svg()


async def fetch(value):
    return value


@pytest.mark.parametrize(
    ("func", "options", "line"),
    [
        (abs, {"workers": 4, "batch_size": 32}, "4 threads · batches of 32"),
        (abs, {"executor": "process"}, "a process per core"),
        (abs, {"executor": "process", "workers": 1}, "1 process"),
        (abs, {"executor": "ray", "workers": 2, "resources": {"GPU": 0.5}}, "2 workers on ray · 0.5 GPU"),
        (abs, {"executor": ThreadPoolExecutor(3)}, "3 workers on ThreadPoolExecutor"),
        (fetch, {"workers": 50, "ordered": False}, "50 coroutines · unordered"),
        (abs, {"retries": 2, "timeout": 1.5, "on_error": "skip"}, "retries=2 · timeout=1.5 · skips failures"),
    ],
)
def test_a_step_shows_where_and_how_it_runs(func, options, line):
    assert texts(pipe.input("a").map("a", "b", func, **options))[3:] == [line]


def test_a_window_shows_how_it_gathers():
    start = pipe.input("v", "ms")
    assert texts(start.window("v", "w", 3, 2, list, per=STREAM))[-1] == "3 rows · every 2 · per=STREAM"
    assert texts(start.time_window("v", "w", "ms", 0.5, 0.5, list, key="v"))[-1] == "0.5 s of ms · key=v"
    assert texts(start.shuffle("v", "v", 1000))[-1] == "buffer of 1,000"


def test_an_inner_pipeline_is_drawn_inside_its_step():
    inner = pipe.input("x").map("x", "y", abs).output("y")
    outer = pipe.input("a").map("a", "b", inner, name="inside")
    assert texts(outer) == ["input a", "map inside", "a → b", *texts(inner)]
    assert re.search(r'subgraph n1\["map inside.*map abs.*\n    end\n    n0 --> n1', outer.to_mermaid(), re.DOTALL)


def test_pipelines_that_double_at_each_level_stay_a_small_picture():
    p = pipe.input("a").output("a")
    for _ in range(30):
        p = pipe.input("a").map("a", "a", p).map("a", "a", p).output("a")
    assert "its steps are not shown" in texts(p)
    assert len(texts(p)) < 500


@pytest.mark.parametrize("name", ODD_NAMES)
def test_a_name_stays_text(name):
    chain = pipe.input("a").map("a", "b", abs, name=name)
    assert texts(chain)[1] == f"map {name}"
    label = re.search(r'n1\["(.*)<br>a → b"\]\n', chain.to_mermaid())[1]
    assert not re.search(r'["<>&`*$%:[]|direction |(?<!\w)_', label)
    decoded = html.unescape(re.sub(r"#(\d+);", r"&#\1;", label))
    assert not re.search(r"\$\$|fa:fa-|\\n", decoded)
    assert decoded.replace("\N{WORD JOINER}", "") == f"map {name}"


def test_unseen_characters_are_spelled_out_and_long_names_are_cut():
    assert texts(pipe.input("a").map("a", "b", abs, name="a\n\x00\udc80\u202e"))[1] == r"map a\n\x00\udc80\u202e"
    assert re.fullmatch("map a{21}…z{22}", texts(pipe.input("a").map("a", "b", abs, name="a" * 999 + "z" * 999))[1])


def test_a_picture_refers_to_nothing_outside_itself():
    root = ElementTree.fromstring(tangle(5, 0).to_svg())
    assert {element.tag.removeprefix(SVG) for element in root.iter()} == {"svg", "g", "path", "rect", "text", "tspan"}
    assert not re.search(r"href|url\(| id=", tangle(5, 0).to_svg())


@pytest.mark.parametrize("seed", range(25))
def test_boxes_do_not_overlap_and_lines_join_just_the_boxes_that_they_should(seed):
    diagram = tangle(15, seed)
    root = ElementTree.fromstring(diagram.to_svg())
    boxes = []
    for group in root.findall(f"{SVG}g[@transform]"):
        x, y = map(int, re.findall(r"-?\d+", group.get("transform")))
        width, height = (int(group[0].get(side)) for side in ("width", "height"))
        boxes.append((x - width / 2, y, x + width / 2, y + height))
    for a, b in itertools.combinations(boxes, 2):
        assert a[2] < b[0] or b[2] < a[0] or a[3] < b[1] or b[3] < a[1]
    assert all(box[0] > -4 and box[2] < int(root.get("width")) and box[3] < int(root.get("height")) for box in boxes)

    onward = {}
    for path in root.find(f"{SVG}g"):
        x, top, floor, *_, end_x, end_y = map(int, re.findall(r"-?\d+", path.get("d")))
        assert not any(left < x < right and top < bottom and up < floor for left, up, right, bottom in boxes)
        onward.setdefault((x, top), []).append((end_x, end_y))

    def reached(point):
        if point in onward:
            return {box for end in onward[point] for box in reached(end)}
        return {n for n, box in enumerate(boxes) if box[0] < point[0] < box[2] and 0 <= box[1] - point[1] <= 8}

    starts = [(round((left + right) / 2), bottom) for left, _, right, bottom in boxes]
    drawn = {(n, head) for n, start in enumerate(starts) for head in reached(start)}
    assert drawn == {(int(a), int(b)) for a, b in re.findall(r"n(\d+) --> n(\d+)", diagram.to_mermaid())}


def test_a_thousand_steps_make_a_picture_that_grows_only_with_them():
    base = line = comb = pipe.input("a")
    steps = [line := line.map("a", "a", abs) for _ in range(1000)]
    for _ in range(500):
        comb = comb.concat(base.map("a", "b", abs))
    for drawable, boxes in [(line, 1001), (comb, 1001), (base.concat(*steps), 1002), (tangle(1000, 0), 2002)]:
        picture = drawable.to_svg()
        assert picture.count("<rect") == boxes
        assert len(picture) < 1200 * boxes


def test_a_job_is_drawn_without_running_it_or_needing_its_inputs():
    def fail(*values):
        raise AssertionError

    model = JSON(name="model")
    fit = node(fail, inputs=CSV("data/a.csv").rows(), depends_on=Text("notes.txt"), outputs=model, name="fit")
    report = node(fail, inputs=[model, model, CSV("data/a.csv")], outputs=Excel("b.xlsx", sheet="S"), name="report")
    assert arrows(draw(report, fit)) == {
        "CSV data/a.csv --> node fit",
        "Text notes.txt -.-> node fit",
        "node fit --> JSON model",
        "JSON model --> node report",
        "CSV data/a.csv --> node report",
        "node report --> Excel b.xlsx",
    }
    assert list(Path().iterdir()) == []


def test_a_file_leads_to_the_node_that_lists_its_folder():
    write = node(lambda: "", outputs=Text("out/a.txt"), name="write")
    assert "Text out/a.txt -.-> node read" in arrows(draw(node(len, inputs=Files("out"), name="read"), write))


def test_a_picture_shows_no_secret():
    inputs = [
        Value("hunter2"),
        Value("hunter2", name="api_key"),
        Value({"password": "hunter2"}, name="login"),
        SQL("postgresql://ann:hunter2@db.invalid/shop", query="SELECT 'hunter2'"),
        CSV("https://files.invalid/a.csv?token=hunter2"),
        Generic(read=lambda: "hunter2"),
    ]
    diagram = draw(node(lambda *values: 0, inputs=inputs))
    assert "Value api_key" in texts(diagram)
    assert "hunter2" not in diagram.to_svg() + diagram.to_mermaid()


def test_drawing_what_is_no_job_says_so():
    with pytest.raises(TypeError, match="nothing to draw"):
        draw()
    with pytest.raises(TypeError, match="made of nodes and modules"):
        draw(len)


def test_a_scenario_shows_its_own_parameters_and_paths_and_its_last_submission():
    rate, log = Value(0.1, name="rate"), Text("{scenario}.txt")
    task = node(lambda rate: (rate, ""), inputs=rate, outputs=[JSON(name="price"), log], name="pay", skippable=True)
    high = Scenario("high", task)
    high[rate] = 0.5
    assert texts(high) == ["Value rate", "0.5", "node pay", "skippable", "JSON price", "Text high.txt"]
    high["price"] = JSON("elsewhere.json")
    high.submit()
    assert texts(high)[3:5] == ["skippable · last time: ran", "JSON elsewhere.json"]
    assert texts(Scenario.open("high")) == ["Scenario high", "opened without its nodes"]


def test_nothing_is_imported_before_it_is_needed():
    program = """
import sys
from flowline import pipe
p = pipe.input("a").map("a", "b", abs).output("b")
p(1)
assert "flowline.display" not in sys.modules
p.to_svg(), p.to_mermaid()
assert not {"numpy", "PIL", "flowline.jobs"} & set(sys.modules)
p(1)._repr_html_()
assert not {"flowline.jobs", "flowline_ops", "soundfile"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True, cwd=ROOT)


def test_the_picture_in_the_manual_is_current():
    """To renew it, write `by_second.to_svg()` to that file."""
    by_second = runpy.run_path(ROOT / "examples" / "picture_and_sound.py")["by_second"]
    assert (ROOT / "docs" / "images" / "picture-and-sound.svg").read_text(encoding="utf-8") == by_second.to_svg()
