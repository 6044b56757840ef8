import sqlite3
from contextlib import closing
from pathlib import Path


def write(name, contents):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(contents if isinstance(contents, bytes) else contents.encode())
    return path


def typed(data):
    """Makes 1, 1.0 and True differ in a comparison, and NaN equal itself."""
    if isinstance(data, list):
        return list(map(typed, data))
    if isinstance(data, dict):
        return {key: typed(value) for key, value in data.items()}
    return type(data).__name__, data if data == data else "NaN"


def records(node):
    """Load a node whose type is "records", checking that its lazy rows are the same."""
    loaded = node.load()
    assert typed(list(node.rows())) == typed(loaded)
    return loaded


def execute(db, *statements):
    """Run statements without flowline, and return the rows of the last."""
    if "://" in db:
        import psycopg

        connection = psycopg.connect(db, autocommit=True)
    else:
        connection = sqlite3.connect(db, isolation_level=None)
    with closing(connection):
        for statement in statements:
            cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None
