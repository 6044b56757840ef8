"""Processes see the code and settings that the caller sees when a run starts."""

import textwrap

import pytest

from tests.workers.support import run_script

TUNING = """
    import functools, threading
    FACTOR, TABLE, MISSING, LOCK, client = 1, {"offset": 0}, object(), threading.Lock(), None

    def logged(function):
        @functools.wraps(function)
        def wrapper(*args):
            return function(*args)
        return wrapper

    @logged
    def scale(n, default=MISSING):
        with LOCK:
            return n * FACTOR + TABLE["offset"] + helper() + Model().size + (default is not MISSING)

    def helper():
        return 0

    def ask(n):
        return client is None

    class Model:
        width = 0

        @property
        def size(self):
            return self.width
"""
SERVICE = """
    import functools, random, sqlite3, threading, warnings, flowline, numpy, tuning
    warnings.filterwarnings("ignore", "unclosed database")  # Python 3.13 and later warn of those below.
    GENERATORS = [random.Random(), numpy.random.default_rng(), numpy.random.RandomState()]
    MISSING = object()
    RULES, OPTIONS, STATE, POOL = {"default": MISSING}, {"lock": threading.Lock(), "offset": 0}, {}, {}
    model, rate, _db, _is_ready = None, 1, None, False

    class Store:
        def __init__(self):
            self.lock, self.offset, self.db = threading.Lock(), 0, None

        def query(self):
            if self.db is None:
                self.db = sqlite3.connect(":memory:")
            return self.db.execute("select 1").fetchone()[0] + self.offset + OPTIONS["offset"]

    STORE = Store()

    def query(n):
        global _db, _is_ready
        if not _is_ready:
            _db, _is_ready = sqlite3.connect(":memory:"), True
        pooled = POOL.setdefault("main", sqlite3.connect(":memory:"))
        return _db.execute("select 1").fetchone()[0] + pooled.execute("select 1").fetchone()[0] + STORE.query()

    def start():
        global model, rate
        model, rate, STATE["model"] = 7, 2, 8

    def predict(n):
        return model, rate, STATE["model"], tuning.FACTOR

    class SetUp(flowline.Operator):
        def setup(self):
            self.factor = tuning.FACTOR
        def __call__(self, n):
            return self.factor

    class Visitor:
        def __call__(self, n):
            return getattr(self, "on_" + type(n).__name__)()
        def on_int(self):
            return tuning.FACTOR

    class Cached:
        def __call__(self, n):
            return self.factor()
        @functools.cache
        def factor(self):
            return tuning.FACTOR

    @functools.cache
    def cached(n):
        return tuning.FACTOR

    @functools.singledispatch
    def dispatched(n):
        return None

    @dispatched.register
    def _(n: int):
        return tuning.FACTOR
"""
PRELUDE = """
import importlib, multiprocessing, tuning
from concurrent.futures import ProcessPoolExecutor
sys.dont_write_bytecode = True
def elsewhere(func, executor="process", workers=1):
    return pipe.input("n").map("n", "m", func, executor=executor, workers=workers).output("m")
def edit(old, new):
    Path("tuning.py").write_text(Path("tuning.py").read_text().replace(old, new))
"""


@pytest.fixture
def run(tmp_path):
    (tmp_path / "tuning.py").write_text(textwrap.dedent(TUNING))
    (tmp_path / "service.py").write_text(textwrap.dedent(SERVICE))
    main = 'if __name__ == "__main__":\n'
    return lambda script: run_script(tmp_path, PRELUDE + main + textwrap.indent(textwrap.dedent(script), "    "), 60)


@pytest.mark.parametrize("executor", ['"process"', 'ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))'])
def test_each_run_sees_what_has_been_assigned(run, executor):
    script = f"""
        def lazily(n):
            from tuning import scale
            return scale(n) + base
        base, p = 0, elsewhere(lazily, {executor})
        for change in [
            "pass", "tuning.FACTOR = 100", "tuning.TABLE['offset'] = 20", "tuning.Model.width = 3",
            "tuning.helper = lambda: 4000", "base = 50000", "tuning.FACTOR = 1",
        ]:
            exec(change)
            print(p(1).get() == [lazily(1)], lazily(1), end=" ")
    """
    assert run(script) == " ".join(f"True {n}" for n in (1, 100, 120, 123, 4123, 54123, 54024))


def test_workers_run_the_code_that_was_imported_until_it_is_reloaded(run):
    script = """
        edit("return 0", "return 7"); edit("FACTOR, TABLE", "OTHER = 2; FACTOR, TABLE"); edit("= 1,", "= 500,")
        edit("return self.width", "return 30"); edit("n * FACTOR", "2 * n * FACTOR")
        p = elsewhere(lambda n: tuning.scale(n))
        print(p(1).get(), tuning.scale(1))
        edit("def helper():", "def new(): return 1000\\ndef helper():"); edit("return 7", "return new()")
        importlib.reload(tuning)
        print(p(1).get(), tuning.scale(1))
    """
    assert run(script).split("\n") == ["[1] 1", "[2030] 2030"]


def test_one_stream_never_mixes_values_and_operators_are_set_up_only_after_a_change(run):
    script = """
        class Scale(Operator):
            def setup(self):
                print("setup", end=" ")
            def __call__(self, n):
                return tuning.FACTOR, os.environ.get("REGION")
        p = elsewhere(Scale())
        print(*p(0), *p(0), end=" ")
        old = p.stream(range(20000))
        seen = {next(old)}
        tuning.FACTOR, os.environ["REGION"] = 2, "north"
        new = list(p(0))
        seen |= set(old)
        print(*new, *seen)
    """
    first, _, rest = run(script).partition("(1, None) (1, None) ")
    assert first == "setup " and rest.endswith("(2, 'north') (1, None)")


def test_a_setting_that_cannot_be_sent_is_refused_by_name(run):
    script = """
        tuning.client = threading.Lock()
        try:
            elsewhere(tuning.ask)(0)
        except WorkerError as error:
            print("tuning.client" in str(error))
    """
    assert run(script) == "True"


def test_code_that_is_called_without_being_named_or_is_cached_sees_a_change(run):
    script = """
        from service import *
        pipelines = [*map(elsewhere, (SetUp(), Visitor(), Cached(), cached, dispatched))]
        for tuning.FACTOR in (2, 3):
            print(*(p(0)[0] for p in pipelines), end=" ")
    """
    assert run(script) == "2 2 2 2 2 3 3 3 3 3"


def test_a_worker_opens_its_own_connections_and_gets_the_settings_beside_them(run):
    script = """
        import service
        p = elsewhere(service.query)
        print(service.query(0), *p(0), end=" ")
        service.STORE.offset, service.OPTIONS["offset"] = 10, 100
        print(service.query(0), *p(0))
    """
    assert run(script) == "3 3 113 113"


def test_what_an_executors_initializer_has_set_is_kept(run):
    script = """
        import service
        tuning.FACTOR = 5
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), service.start) as pool:
            print(*elsewhere(service.predict, pool)(0))
    """
    assert run(script) == "(7, 2, 8, 5)"


def test_a_sentinel_stays_itself_and_a_memory_map_stays_its_file(run):
    script = """
        import numpy, service
        service.RULES["new"], service.model = 1, numpy.memmap("table", int, "w+", shape=3)
        def write(n):
            service.model[n] = 9
            return service.RULES["default"] is service.MISSING
        print(*elsewhere(write)(1), service.model)
    """
    assert run(script) == "True [0 9 0]"


def test_workers_do_not_draw_the_same_numbers_from_a_modules_generators(run):
    script = """
        import service
        def draw(n):
            return [generator.random() for generator in service.GENERATORS]
        print(len({*elsewhere(draw)(0)[0], *elsewhere(draw)(0)[0]}))
    """
    assert run(script) == "6"


def test_a_module_that_a_function_imports_relatively_is_seen(run):
    script = """
        Path("app").mkdir()
        Path("app/limits.py").write_text("MOST = 1")
        Path("app/work.py").write_text("def most(n):\\n from .limits import MOST\\n return MOST")
        importlib.invalidate_caches()
        from app import limits, work
        limits.MOST = 5
        print(*elsewhere(work.most)(0))
    """
    assert run(script) == "5"


def test_a_flag_of_an_installed_package_is_sent(run):
    script = """
        from PIL import Image
        Image.MAX_IMAGE_PIXELS = 5
        print(*elsewhere(lambda n: Image.MAX_IMAGE_PIXELS)(0))
    """
    assert run(script) == "5"


def test_the_nodes_of_a_job_see_them_too(run):
    script = """
        from flowline.io import JSON
        tuning.FACTOR = 100
        run(node(lambda: tuning.scale(1), outputs=JSON("out.json")), executor="process", workers=1)
        print(JSON("out.json").load())
    """
    assert run(script) == "100"


@pytest.mark.parametrize("verb", ["map", "flat_map"])
def test_without_shared_memory_a_crash_still_loses_only_its_own_row(run, verb):
    script = f"""
        import logging, resource, numpy
        logging.disable()
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
        def call(n):
            return os._exit(3) if n in (133, 150) else [numpy.full(9000, n)]
        chain = pipe.input("n").{verb}("n", "m", call, executor="process", workers=2, on_error="skip")
        rows = chain.output("n", "m").stream(range(200))
        print([n for n, m in rows if numpy.all(numpy.equal(m, n))] == [n for n in range(200) if n not in (133, 150)])
        print([failure.row for failure in rows.failures])
    """
    assert run(script).split("\n") == ["True", "[133, 150]"]
