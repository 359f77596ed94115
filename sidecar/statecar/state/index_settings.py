"""The Component fields that declare indexes. An index goes by its written form, such as `city,age`."""

import msgspec

from statecar.stores.json_bounds import MAX_NESTING

KEY_ORDER = "$key"
MAX_INDEXES = 32
MAX_PATHS = 4
_LONGEST_PATH = 256


class _Field(msgspec.Struct):
    key: str


class _Schema(msgspec.Struct):
    indexes: list[_Field] = []


def parse_indexes(written: str) -> tuple[str, ...]:
    if written.lstrip().startswith(("[", "{")):
        raise ValueError('must be text such as "customer,placedAt; status; $key", not a list')
    parts = written.replace("\n", ";").split(";") if ";" not in written else written.split(";")
    return _limited([_index(part.split(",")) for part in parts if part.strip()])


def parse_query_indexes(written: str) -> tuple[str, ...]:
    """Dapr's schemas for Redis. Each field gets an index, which holds values of every type."""
    try:
        schemas = msgspec.json.decode(written, type=list[_Schema])
    except (msgspec.MsgspecError, RecursionError):
        raise ValueError('must be JSON such as [{"name": "byCity", "indexes": [{"key": "city"}]}]') from None
    return _limited([_index([field.key]) for schema in schemas for field in schema.indexes])


def paths_of(index: str) -> tuple[str, ...]:
    return () if index == KEY_ORDER else tuple(index.split(","))


def can_be_indexed(path: str) -> bool:
    return (
        0 < len(path) <= _LONGEST_PATH
        and path == path.strip()
        and path.isprintable()
        and path.count(".") < MAX_NESTING
        and not ("," in path or ";" in path or path.lower() == KEY_ORDER)
    )


def _index(written_paths: list[str]) -> str:
    paths = [path.strip() for path in written_paths]
    if paths[-1].lower() == KEY_ORDER:  # every index ends with the key
        paths.pop()
    if not all(map(can_be_indexed, paths)):
        raise ValueError(
            f"must have paths of 1 to {_LONGEST_PATH} printable characters, with a comma between those of "
            f"one index and a semicolon between indexes; {KEY_ORDER} may only come last"
        )
    if any(path.startswith("$.") or path.upper().endswith((" ASC", " DESC")) for path in paths):
        raise ValueError("must have bare paths such as address.city: an index serves both directions")
    if len(paths) > MAX_PATHS or len(set(paths)) < len(paths):
        raise ValueError(f"must have at most {MAX_PATHS} paths in an index, each once")
    return ",".join(paths) or KEY_ORDER


def _limited(indexes: list[str]) -> tuple[str, ...]:
    if len(unique := tuple(dict.fromkeys(indexes))) > MAX_INDEXES:
        raise ValueError(f"must declare at most {MAX_INDEXES} indexes")
    return unique
