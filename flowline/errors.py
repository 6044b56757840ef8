"""The errors that flowline raises itself. An exception from a user's function keeps its own type."""


class SchemaError(ValueError):
    """A chain cannot be built as written, or a value does not fit its column."""


class MisshapenError(SchemaError):
    """A vectorized function did not give a value for each row. That is no row's fault, so none is skipped for it."""


class UnpairedRowError(ValueError):
    """A step met a row that has only some of its inputs."""


class LateRowError(ValueError):
    """A row arrived after one of its time windows had closed."""


class WorkerError(RuntimeError):
    """A worker process died, or a value could not travel to or from one."""


class IncompleteError(RuntimeError):
    """Rows were asked for that would pass for all of them and are not, as those of a stream that was closed."""
