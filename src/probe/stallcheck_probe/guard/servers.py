"""Holds back changes to database servers. Reads go through, since the data set may lie there."""

from __future__ import annotations

import functools
import re
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from ..hooks import Around
from ..imports import after_import
from . import hosts
from .state import state
from .wrapping import Call, wrap, wrap_on_import

_SQL_TEXT = r"""(?s)--[^\n]*|/\*.*?\*/|'(?:[^']|'')*'|"[^"]*"|`[^`]*`"""
_SQL_QUERIES = ("select", "with", "explain", "values", "table", "declare")
_SQL_CHANGES = r"(?<!for )(?<!key )\b(insert|update|delete|merge|into|create|drop|alter|truncate|nextval|setval)\b"
_SQL_HARMLESS = (
    r"(show|desc|describe|use|begin|start|commit|end|rollback|savepoint|release|fetch|move|close|reset|discard)\b"
    r"|set\b(?!\s+(global|persist|password))|copy\b(?s:.*)\bto\s+stdout"
)
_REDIS_READS = (
    r"(AUTH|HELLO|CLIENT|SELECT|PING|ECHO|INFO|TIME|DBSIZE|COMMAND|CLUSTER|READONLY|MULTI|EXEC|DISCARD|(UN)?WATCH|QUIT"
    r"|[HM]?M?GET|HGETALL|H?KEYS|HVALS|H?EXISTS|TYPE|P?TTL|[HSZ]?SCAN|(H|L|X|H?STR)LEN|[SZ]CARD|SMEMBERS|SM?ISMEMBER"
    r"|(L|X|Z|GET)(REV)?RANGE(BY\w+)?|LINDEX|Z(REV)?RANK|ZM?SCORE|ZCOUNT|[HSZ]?RAND\w+|XREAD|P?(UN)?SUBSCRIBE|\w+_RO)"
)
# Their answer is only a count or an OK.
_REDIS_WRITES = (
    r"(P?SETEX|[HM]?M?SET(NX)?|[HX]?DEL|UNLINK|[LR]PUSH|[SZX]ADD|[SZL]REM|[LX]TRIM|APPEND|[HZ]?(IN|DE)CR\w*|PUBLISH"
    r"|P?EXPIRE\w*|PERSIST|RENAME|FLUSH\w+|(BG)?SAVE)"
)
_MONGO_READS = (
    *("hello", "ismaster", "ping", "buildinfo", "saslstart", "saslcontinue", "authenticate", "endsessions"),
    *("find", "getmore", "killcursors", "count", "distinct", "aggregate", "collstats", "dbstats", "serverstatus"),
    *("listcollections", "listdatabases", "listindexes", "committransaction", "aborttransaction"),
)
_MONGO_QUERY, _MONGO_COMPRESSED, _MONGO_MESSAGE = 2004, 2012, 2013
_MONGO_WRITES = {
    "collection.Collection": "insert_one insert_many update_one update_many replace_one delete_one delete_many "
    "bulk_write create_index create_indexes drop_index drop_indexes drop rename",
    "database.Database": "drop_collection",
    "MongoClient": "drop_database",
}
#: They send from native code or from an event loop, so their reads cannot be told from their writes.
_UNREADABLE = {
    "MySQLdb.connections": "Connection.__init__",
    "asyncpg": "connect create_pool",
    "confluent_kafka": "Producer",
    "grpc": "insecure_channel secure_channel",
    "mariadb": "connect",
    "mysql.connector": "connect",
    "oracledb": "connect",
    "pycurl": "Curl",
    "pymssql": "connect",
    "pyodbc": "connect",
}

#: The cursors whose last statement did not run, each with its verb and its host.
_unanswered: WeakKeyDictionary[Any, tuple[str, str]] = WeakKeyDictionary()


def install() -> None:
    after_import("psycopg2", _patch_psycopg2)
    after_import("psycopg", _patch_psycopg)
    after_import("pymysql.cursors", lambda cursors: _guard_cursor(cursors.Cursor, "mysql"))
    wrap_on_import("pymysql.connections", "Connection.query", _query_mysql)
    after_import("redis.client", _patch_redis)
    after_import("pymongo", _patch_pymongo)
    for module, names in _UNREADABLE.items():
        wrap_on_import(module, names, functools.partial(_connect_unreadably, module))


def sql_change(statement: str) -> str | None:
    """The verb of the first part that may change something."""
    for part in re.sub(_SQL_TEXT, " ", statement.lower()).split(";"):
        part = part.strip("( \t\r\n")
        verb = re.split(r"\W", part)[0]
        change = re.search(_SQL_CHANGES, part)
        if part and not re.match(_SQL_HARMLESS, part) and (change or verb not in _SQL_QUERIES):
            return (change[1] if change and verb in _SQL_QUERIES else verb).upper()
    return None


def _server(connection: Any) -> tuple[str, int | None]:
    about = getattr(connection, "info", connection)
    return ("localhost" if not about.host or about.host.startswith("/") else about.host), about.port


def _text(statement: object, connection: object) -> str:
    if hasattr(statement, "as_string"):
        return str(statement.as_string(connection))
    return statement.decode("latin-1") if isinstance(statement, (bytes, bytearray)) else str(statement)


def _guard_cursor(cursor_type: type, scheme: str, is_async: bool = False) -> None:
    async def later(cursor: object) -> Any:
        return cursor

    def execute(name: str) -> Around:
        def around(original: Around, cursor: Any, /, *args: Any, **kwargs: Any) -> Any:
            statement = _text(args[0] if args else next(iter(kwargs.values()), ""), cursor.connection)
            change = {"callproc": "CALL", "copy_from": "COPY"}.get(name) or sql_change(statement)
            host, port = _server(cursor.connection)
            _unanswered.pop(cursor, None)
            if not change or hosts.is_allowed(host, port):
                return original(cursor, *args, **kwargs)
            if name in ("copy", "stream"):
                hosts.stop_for_answer(change, host)
            hosts.hold_back(change, scheme, host, port)
            _unanswered[cursor] = (change, host)
            return later(cursor) if is_async else 1 if scheme == "mysql" else cursor

        return around

    def fetch(original: Around, cursor: Any, /, *args: Any, **kwargs: Any) -> Any:
        if cursor in _unanswered:
            hosts.stop_for_answer(*_unanswered[cursor])
        return original(cursor, *args, **kwargs)

    for name in ("execute", "executemany", "callproc", "copy_from", "copy_expert", "copy", "stream"):
        wrap(cursor_type, name, execute(name))
    for name in ("fetchone", "fetchmany", "fetchall"):
        wrap(cursor_type, name, fetch)


def _patch_psycopg(psycopg: ModuleType) -> None:
    _guard_cursor(psycopg.Cursor, "postgresql")
    _guard_cursor(psycopg.AsyncCursor, "postgresql", is_async=True)


def _patch_psycopg2(psycopg2: ModuleType) -> None:
    """Its classes are native, so each connection and cursor gets a subclass."""
    native = psycopg2.extensions

    @functools.cache
    def guarded(cursor_type: type) -> type:
        subclass = type(cursor_type.__name__, (cursor_type,), {})
        _guard_cursor(subclass, "postgresql")
        return subclass

    def cursor(self: Any, *args: object, **kwargs: object) -> Any:
        call = Call(functools.partial(native.connection.cursor, self), args, kwargs)
        wanted = call.get(1, "cursor_factory") or self.cursor_factory or native.cursor
        return call.set(1, "cursor_factory", guarded(wanted)).run()

    base = type("connection", (native.connection,), {"cursor": cursor})

    def connect(original: Around, /, *args: object, **kwargs: object) -> Any:
        call = Call(original, args, kwargs)
        wanted = call.get(1, "connection_factory") or native.connection
        kind = base if wanted is native.connection else type(wanted.__name__, (wanted, base), {})
        return call.set(1, "connection_factory", kind).run()

    wrap(psycopg2, "connect", connect)


def _query_mysql(original: Around, connection: object, sql: object, *args: object, **kwargs: object) -> Any:
    change, (host, port) = sql_change(_text(sql, connection)), _server(connection)
    if change and not hosts.is_allowed(host, port):
        hosts.stop_for_answer(change, host)
    return original(connection, sql, *args, **kwargs)


def _patch_redis(client: ModuleType) -> None:
    def execute(original: Around, redis: Any, /, *words: Any, **options: object) -> Any:
        settings, command = redis.connection_pool.connection_kwargs, _text(words[0], None).upper().split()[0]
        host, port = settings.get("host", "localhost"), settings.get("port")
        if re.fullmatch(_REDIS_READS, command) or hosts.is_allowed(host, port):
            return original(redis, *words, **options)
        if not re.fullmatch(_REDIS_WRITES, command):
            hosts.stop_for_answer(command, host)
        hosts.hold_back(command, "redis", host, port)
        # A pipeline needs an answer in this place.
        return original(redis, "PING") if isinstance(redis, client.Pipeline) else True

    wrap(client.Redis, "execute_command", execute)
    wrap(client.Pipeline, "execute_command", execute)


def redis_change(message: bytes) -> str | None:
    commands = (name.decode().upper() for name in re.findall(rb"(?:^|\r\n)\*\d+\r\n\$\d+\r\n([\w.]+)\r\n", message))
    return next((f"Redis's {name}" for name in commands if not re.fullmatch(_REDIS_READS, name)), None)


class _Unanswered:
    """The result of a write to MongoDB that did not happen."""

    acknowledged = True

    def __init__(self, action: str, host: str) -> None:
        self._write = (action, host)

    def __getattr__(self, name: str) -> None:
        if name.startswith("_"):
            raise AttributeError(name)
        hosts.stop_for_answer(*self._write)


def _patch_pymongo(pymongo: ModuleType) -> None:
    def write(original: Around, target: Any, /, *args: Any, **kwargs: Any) -> Any:
        client = target
        while not isinstance(client, pymongo.MongoClient):
            client = client.client if isinstance(client, pymongo.database.Database) else client.database
        servers = list(client.topology_description.server_descriptions()) or [("localhost", None)]
        if any(hosts.is_allowed(*server) for server in servers):
            return original(target, *args, **kwargs)
        hosts.hold_back(original.__name__, "mongodb", *servers[0])
        return _Unanswered(original.__name__, servers[0][0])

    for owner, names in _MONGO_WRITES.items():
        for name in names.split():
            wrap(pymongo, f"{owner}.{name}", write)


def _mongo_operation(head: bytes) -> int:
    return int.from_bytes(head[12:16], "little") if head[8:12] == bytes(4) else 0


def is_mongo(head: bytes) -> bool:
    return _mongo_operation(head) in (_MONGO_QUERY, _MONGO_MESSAGE)


def mongo_change(head: bytes) -> str | None:
    if _mongo_operation(head) == _MONGO_COMPRESSED:
        return "a compressed MongoDB command"
    # After the header, the flags, the section's kind, the document's length and the first value's type.
    command = head[26:].partition(b"\0")[0].decode("latin-1") if _mongo_operation(head) == _MONGO_MESSAGE else "hello"
    is_read = command.lower() in _MONGO_READS and b"$out\0" not in head and b"$merge\0" not in head
    return None if is_read else f"MongoDB's {command}"


def _connect_unreadably(module: str, original: Around, /, *args: Any, **kwargs: Any) -> Any:
    given = " ".join(value for value in (*args, *map(str, kwargs.values())) if isinstance(value, str))
    named = re.search(r"(?i)(?:@|\bserver=(?:tcp:)?|\bhost=|^(?=[\w.-]+:\d+))([\w.-]+)", given)
    host = kwargs.get("host") or kwargs.get("server") or (named[1] if named else "")
    if not (hosts.is_allowed(host) if host else state.allowed_hosts):
        hosts.stop(f"It connects through {module.split('.')[0]}, whose changes cannot be held back.", host or "HOST")
    return original(*args, **kwargs)
