import tracemalloc
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pytest

from flowline.io import SQL, DataError
from tests.io.support import execute, records, typed

ROWS = [{"id": 1, "name": "Ann"}, {"id": 2, "name": "Bob"}]


def test_a_failed_replacement_leaves_the_old_rows_and_columns(db, table):
    execute(db, "CREATE TABLE t (id INTEGER, name TEXT, CHECK (id < 9000))")
    table.save(ROWS)
    with pytest.raises(DataError, match=r"(?i)check"):
        table.save({"id": n, "other": "x"} for n in range(10_000))
    assert records(table) == ROWS


def test_a_replaced_table_keeps_its_indexes_also_when_its_columns_change(db, table):
    table.save(ROWS)
    execute(db, "CREATE UNIQUE INDEX by_id ON t (id)")
    for rows in (ROWS[:1], [{"id": 1, "name": 5, "extra": "0042"}], [{"id": 1}]):
        table.save(rows)
        assert typed(records(table)) == typed(rows)
        with pytest.raises(DataError, match=r"(?i)unique"):
            table.append(rows)
    with pytest.raises(DataError, match="lacks 'id'"):
        table.save([{"name": "Eve"}])


def test_columns_that_the_database_fills_may_be_left_out(db, table):
    key = "SERIAL" if "://" in db else "INTEGER"
    execute(db, f"CREATE TABLE t (id {key} PRIMARY KEY, name TEXT, state TEXT DEFAULT 'new')")
    table.save([{"name": "Ann"}])
    assert records(table) == [{"id": 1, "name": "Ann", "state": "new"}]


@pytest.mark.parametrize(
    ("column", "value"),
    [
        ("INTEGER", "0042"),
        ("INTEGER", 1.5),
        ("TEXT", 5),
        ("DATE", datetime(2024, 1, 1, 5)),
        ("DOUBLE PRECISION", 2**53 + 1),
        ("TIMESTAMP", datetime(2024, 1, 1, tzinfo=UTC)),
    ],
    ids=str,
)
def test_a_column_never_changes_an_appended_value(db, table, column, value):
    execute(db, f"CREATE TABLE t (v {column})")
    with pytest.raises(DataError, match="would change"):
        table.append({"v": value})
    table.save([{"v": value}])
    assert typed(records(table)) == typed([{"v": value}])


def test_rich_values_load_back_as_they_were(table):
    row = {
        "big": 2**64 - 1,
        "bytes": b"\0\xff",
        "price": Decimal("0.10"),
        "at": datetime(2024, 1, 1, tzinfo=UTC),
        "id": uuid.UUID(int=5),
        "inf": float("inf"),
        "doc": {"a": [1, "x"]},
    }
    rows = [row, dict.fromkeys(row), row | {"doc": [{"b": None}]}]
    table.save(rows)
    table.append(rows)
    assert records(table) == rows * 2


def test_upsert_updates_the_given_columns_and_adds_new_keys(table):
    table.upsert(
        [{"shop": 1, "id": 1, "name": "Ann", "n": 1}, {"shop": 2, "id": 1, "name": "Bob", "n": 2}], ["shop", "id"]
    )
    table.upsert(
        [{"id": 1, "shop": 2, "n": 7}, {"id": 5, "shop": 2, "n": 8}, {"id": 5, "shop": 2, "n": 9}], ("shop", "id")
    )
    assert sorted(tuple(row.values()) for row in records(table)) == [
        (1, 1, "Ann", 1),
        (2, 1, "Bob", 7),
        (2, 5, None, 9),
    ]


@pytest.mark.parametrize(
    "rows", [[{"id": None, "name": "x"}], [{"name": "x"}], [{"id": 1}, {"id": 2, "name": "x"}]], ids=str
)
def test_an_upsert_that_could_lose_values_is_refused(table, rows):
    table.save(ROWS)
    with pytest.raises(DataError):
        table.upsert(rows, key="id")
    assert records(table) == ROWS


@pytest.mark.parametrize(
    "name", ['x"; DROP TABLE kept; --', "a%sb", "%(x)s", ":x ?", "select", "it's", "a.b", "Ünï code"]
)
def test_a_name_is_only_ever_a_name(db, name):
    execute(db, "CREATE TABLE kept (n INTEGER)")
    node = SQL(db, table=name, exposed_type="records")
    node.save([{"old": 1}])
    node.save([{name: 1, "v": name}])
    node.upsert([{name: 1, "v": "new"}, {name: 2, "v": name}], key=name)
    assert records(node) == [{name: 1, "v": "new"}, {name: 2, "v": name}]
    assert execute(db, "SELECT count(*) FROM kept") == [(0,)]


def test_parameters_are_only_ever_values(db, table):
    table.save(ROWS)

    def ids(where, params=None):
        return SQL(db, query=f"SELECT id FROM t WHERE {where}", params=params, exposed_type="values").load()

    assert ids("name = :name", {"name": "x' OR '1'='1"}) == []
    assert ids("name IN :names", {"names": ["Bob", "Eve"]}) == [2]
    assert ids("name = %s" if "://" in db else "name = ?", ["Ann"]) == [1]
    assert ids("name LIKE 'A%' AND name <> ':x'") == [1]


def test_a_query_only_reads(db, table):
    table.save(ROWS)
    query = SQL(db, query="DELETE FROM t RETURNING id")
    with pytest.raises(DataError):
        query.load()
    with pytest.raises(TypeError, match="read-only"):
        query.save(ROWS)
    assert records(table) == ROWS


def test_a_query_keeps_columns_of_one_name_and_has_a_fingerprint(db, table):
    table.save(ROWS)
    query = SQL(db, query="SELECT a.id, b.id FROM t a JOIN t b ON a.id < b.id", exposed_type="records")
    before = query.fingerprint()
    assert records(query) == [{"id": 1, "id_2": 2}]
    execute(db, "UPDATE t SET id = 3 WHERE id = 2")
    assert query.fingerprint() != before


def test_a_missing_table_is_named_beside_those_present(db):
    execute(db, "CREATE TABLE orders (n INTEGER)")
    with pytest.raises(DataError, match=r"no table 'order'.*'orders'"):
        SQL(db, table="order").load()


def test_writers_at_once_lose_no_row(table):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: table.upsert([{"id": n % 6}], key="id"), range(12)))
    assert sorted(row["id"] for row in records(table)) == list(range(6))


def test_reading_makes_no_sqlite_file():
    with pytest.raises(FileNotFoundError):
        SQL("absent.db", table="t").load()
    assert not Path("absent.db").exists()


@pytest.mark.parametrize("position", [0, 3000])
def test_a_sqlite_column_has_one_type_wherever_its_odd_value_sits(position):
    rows = ["(1, 1, '2024-01-31', '2024-01-31', 1)"] * 3000
    rows.insert(position, "('many', 0.5, 'soon', NULL, 2)")
    execute(
        "t.db", "CREATE TABLE t (a INTEGER, b, c DATE, d DATE, e BOOLEAN)", f"INSERT INTO t VALUES {', '.join(rows)}"
    )
    usual = records(SQL("t.db", table="t", exposed_type="records"))[1]
    assert typed(usual) == typed({"a": "1", "b": 1.0, "c": "2024-01-31", "d": date(2024, 1, 31), "e": 1})


def test_sqlite_makes_no_number_of_a_code_in_a_column_of_an_unknown_type():
    execute("t.db", "CREATE TABLE t (code STRING)")
    (node := SQL("t.db", table="t", exposed_type="values")).append(["A1"])
    with pytest.raises(DataError, match="would change"):
        node.append(["0042"])
    assert node.load() == ["A1"]


def test_an_index_does_not_change_the_order_of_sqlite_rows():
    execute("t.db", "CREATE TABLE t (a, b)", "CREATE INDEX i ON t (a)", "INSERT INTO t VALUES (2, 0), (1, 0)")
    assert list(SQL("t.db", table="t").__flowline_rows__(("a",))) == [(2,), (1,)]


@pytest.mark.heavy
def test_a_large_postgres_query_streams_in_the_memory_of_a_chunk(postgres):
    query = SQL(postgres, query="SELECT n, repeat('x', 2000) AS text FROM generate_series(1, 200000) n")
    count, arrow_peak = 0, 0
    list(SQL(postgres, query="SELECT 1").rows())
    tracemalloc.start()
    for count, _ in enumerate(query.rows(), 1):
        if count == 1:  # The rest of the rows are still on the server.
            assert execute(postgres, "SELECT count(*) FROM pg_stat_activity WHERE query LIKE 'FETCH%'") == [(1,)]
        arrow_peak = max(arrow_peak, pa.total_allocated_bytes())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 200_000
    assert peak + arrow_peak < 50e6


@pytest.mark.heavy
def test_postgres_types_load_and_save_unchanged(postgres):
    execute(
        postgres,
        "CREATE SCHEMA shop",
        "CREATE TABLE shop.t (price NUMERIC(5, 2), tags TEXT[], doc JSONB, host INET, r REAL)",
        """INSERT INTO shop.t VALUES (1.5, '{a,b}', '"text"', '127.0.0.1', 0.1), (NULL, '{}', '5', NULL, NULL)""",
    )
    node = SQL(postgres, table="t", schema="shop", types={"doc": "json"}, exposed_type="records")
    before = records(node)
    assert before[0] == {"price": Decimal("1.50"), "tags": ["a", "b"], "doc": "text", "host": "127.0.0.1", "r": 0.1}
    definition = "SELECT column_name, data_type FROM information_schema.columns WHERE table_schema = 'shop' ORDER BY 1"
    columns = execute(postgres, definition)
    node.save(before)
    assert (records(node), execute(postgres, definition)) == (before, columns)
    assert SQL(postgres, query="SELECT doc FROM shop.t", exposed_type="values").load() == ["text", 5]
    with pytest.raises(DataError, match="would change"):
        node.append({"price": 1.005})
    with pytest.raises(DataError, match="too long"):
        SQL(postgres, table="t").save([{"x" * 64: 1}])


@pytest.mark.heavy
def test_replacing_a_postgres_table_deletes_no_rows_of_another(postgres):
    execute(
        postgres,
        "CREATE TABLE t (id INTEGER PRIMARY KEY)",
        "CREATE TABLE child (id INTEGER REFERENCES t ON DELETE CASCADE)",
        "INSERT INTO t VALUES (1)",
        "INSERT INTO child VALUES (1)",
    )
    with pytest.raises(DataError, match="'child'"):
        SQL(postgres, table="t").save([{"id": 1}])
    assert execute(postgres, "SELECT * FROM child") == [(1,)]


def test_a_save_keeps_the_columns_that_a_view_or_an_index_on_an_expression_needs(db, table):
    execute(db, "CREATE TABLE t (id INTEGER, name TEXT)", "CREATE VIEW v AS SELECT id FROM t")
    table.save([{"id": 1.0, "name": "Ann"}])
    execute(db, "CREATE INDEX i ON t (lower(name))")
    table.save([{"new": 5, "name": "Bob", "id": 2}])
    assert records(table) == [{"id": 2, "name": "Bob", "new": 5}]
    assert execute(db, "SELECT * FROM v") == [(2,)]


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("kind", "kept", "changed"),
    [
        ("varchar(3)", "ab ", "ab   "),
        ("real[]", [0.1, None], [0.123456789012]),
        ("numeric(5, 2)[]", [[Decimal("1.25")]], [[1.005]]),
        ("time(0)", time(1, 2, 3), time(1, 2, 3, 600_000)),
        ("interval(0)", timedelta(seconds=1), timedelta(seconds=1.5)),
        ("price", Decimal("1.25"), 1.005),
        ("money", Decimal("-1234.25"), Decimal("1.005")),
        ("money", 2.5, 1.005),
        ("money[]", [1.25], [1.005]),
        ("name", "n" * 63, "n" * 64),
        ("name", "é" * 31, "é" * 32),
        ('"char"', "a", "ab"),
        ("char(5)", "ab", "ab "),
        ("char(5)[]", ["ab", None], ["ab "]),
        ("varchar(3)[]", ["ab "], ["ab   "]),
        ("integer[]", [1], ["01"]),
        ("interval day", timedelta(days=1), timedelta(days=1, hours=1)),
        ("macaddr", "08:00:2b:01:02:03", "0800.2b01.0203"),
        ("point", "(1.5,2)", "(1.5,2.00000000000000000001)"),
    ],
)
def test_postgres_is_not_left_to_round_or_cut_a_value(postgres, kind, kept, changed):
    execute(postgres, "CREATE DOMAIN price AS numeric(5, 2)", f"CREATE TABLE t (a {kind})")
    node = SQL(postgres, table="t", exposed_type="values")
    node.append([{"a": kept}])
    with pytest.raises(DataError, match="would change"):
        node.append([{"a": changed}])
    assert node.load() == [kept]


@pytest.mark.heavy
def test_postgres_values_are_not_rounded_on_reading(postgres):
    query = "SELECT CAST('[0.10000000000000000001]' AS jsonb)"
    assert SQL(postgres, query=query, exposed_type="values").load() == [[Decimal("0.10000000000000000001")]]
    with pytest.raises(DataError, match="'1 mon' has no fixed length"):
        SQL(postgres, query="SELECT INTERVAL '1 month'").load()


@pytest.mark.heavy
def test_a_postgres_table_without_a_key_loads_in_the_order_that_was_saved(postgres):
    node = SQL(postgres, table="t", exposed_type="values")
    texts = [f"{number:04}" * (1 + number * 7 % 90) for number in range(3000)]
    for _ in range(3):
        node.save(texts)
        assert node.load() == texts
        execute(postgres, "VACUUM t")


@pytest.mark.heavy
def test_a_postgres_table_can_be_replaced_while_its_rows_are_being_read(postgres):
    node = SQL(postgres, table="t", exposed_type="values")
    node.save(range(1000))
    rows = iter(node.rows())
    assert next(rows) == 0
    node.save([5])
    assert (list(rows), node.load()) == (list(range(1, 1000)), [5])


@pytest.mark.heavy
def test_values_of_other_postgres_types_can_be_saved_as_they_loaded(postgres):
    kinds = "a money, b char(4), c int4range, d timestamptz[], e uuid[], f interval, g cidr, h doc, i timetz, j bit(2)"
    execute(
        postgres,
        "CREATE DOMAIN doc AS jsonb",
        f"CREATE TABLE t (id SERIAL, {kinds})",
        """INSERT INTO t VALUES (1, 1.5, 'a', '[1,5)', '{2024-01-01 10:00Z}', ARRAY[gen_random_uuid()], '1 day',
        '10.0.0.0/8', '{"k": [1]}', '10:00+02', '01')""",
    )
    node = SQL(postgres, table="t", exposed_type="records")
    node.append(before := node.load())
    assert (before[0]["a"], before[0]["b"]) == (Decimal("1.50"), "a")
    assert node.load() == before * 2


def test_marks_among_the_numbers_or_dates_of_a_sqlite_column_are_missing():
    rows = ["(1, 2.5, '2024-01-31', 'NO')"] * 20 + ["('NA', 'N/A', 'null', 'NA')"]
    execute("t.db", "CREATE TABLE t (a INTEGER, b, c DATE, d TEXT)", f"INSERT INTO t VALUES {', '.join(rows)}")
    assert typed(records(SQL("t.db", table="t", exposed_type="records"))[-2:]) == typed(
        [{"a": 1, "b": 2.5, "c": date(2024, 1, 31), "d": "NO"}, {"a": None, "b": None, "c": None, "d": "NA"}]
    )
    assert SQL("t.db", query="SELECT b FROM t", exposed_type="values").load()[-2:] == [2.5, None]


@pytest.mark.parametrize("dialect", ["mysql", "mysql+pymysql", "mariadb", "mssql+pyodbc", "oracle", "duckdb"])
def test_another_dialect_is_refused_by_name_before_any_row_is_taken(dialect):
    node, rows = SQL(f"{dialect}://ann:secret@127.0.0.1:1/shop", table="t"), iter(ROWS)
    for attempt in (node.load, node.fingerprint, lambda: node.save(rows), lambda: node.upsert(rows, "id")):
        with pytest.raises(DataError, match=f"{dialect.partition('+')[0]} is not supported") as caught:
            attempt()
        assert "secret" not in str(caught.value)
    assert list(rows) == ROWS


@pytest.mark.parametrize("query", ["DROP TABLE t", "TRUNCATE t", "SELECT 1; COMMIT; DELETE FROM t; COMMIT"])
def test_no_statement_in_a_query_changes_a_table(db, table, query):
    table.save(ROWS)
    with pytest.raises(DataError):
        SQL(db, query=query).load()
    assert records(table) == ROWS


@pytest.mark.heavy
@pytest.mark.parametrize("key", ["", "PRIMARY KEY"])
def test_a_transaction_that_began_before_a_save_sees_the_old_rows(postgres, key):
    import psycopg

    execute(postgres, "CREATE SCHEMA s", f"CREATE TABLE s.t (n BIGINT {key})", "INSERT INTO s.t VALUES (1), (2)")
    with psycopg.connect(postgres) as reader:
        reader.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        reader.execute("SELECT 1")  # This takes the snapshot.
        for n in (3, 4):
            SQL(postgres, table="t", schema="s").save([{"n": n}])
        assert sorted(reader.execute("SELECT n FROM s.t")) == [(1,), (2,)]
    assert execute(postgres, "SELECT n FROM s.t") == [(4,)]
    assert execute(postgres, "SELECT relname FROM pg_class WHERE relname LIKE 'flowline%'") == []


@pytest.mark.heavy
def test_a_url_may_name_any_driver_of_postgres(postgres):
    SQL(postgres.replace("://", "+psycopg2://"), table="t").save(ROWS)
    assert SQL(postgres, table="t", exposed_type="records").load() == ROWS
