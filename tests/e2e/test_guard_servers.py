"""The write guard against HTTP and database clients. Each server is one that the test starts on loopback."""

import contextlib
import http.server
import os
import shutil
import socket
import ssl
import subprocess
import tempfile
import threading
import time
from pathlib import Path

import pytest
from guarded import FINISHED, project_fixture  # noqa: F401

SERVERS = [str(folder) for folder in Path(__file__).resolve().parents[2].glob(".venv/servers*/bin")]


@pytest.fixture(params=["http"])
def registry(request, project, tmp_path):
    """Notes each request's method. Scripts find it in $URL."""

    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def answer(self):
            served.methods.append(self.command)
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.send_response(200)
            self.send_header("Content-Length", "9")
            self.end_headers()
            self.wfile.write(b'{"id": 7}')

        do_GET = do_POST = do_PUT = do_DELETE = do_PATCH = answer

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as served:
        if request.param == "https":
            key = tmp_path / "key.pem"
            options = "req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -addext subjectAltName=DNS:localhost"
            subprocess.run(["openssl", *options.split(), "-keyout", key, "-out", key], check=True, capture_output=True)
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(key)
            served.socket = context.wrap_socket(served.socket, server_side=True)
            project.bench.environment.update(SSL_CERT_FILE=str(key), REQUESTS_CA_BUNDLE=str(key))
        served.methods, served.url = [], f"{request.param}://localhost:{served.server_port}"
        project.bench.environment.update(URL=served.url, PORT=str(served.server_port), no_proxy="*")
        threading.Thread(target=served.serve_forever, daemon=True).start()
        yield served
        served.shutdown()


@pytest.mark.parametrize("registry", ["http", "https"], indirect=True)
def test_each_http_client_reads_and_changes_nothing(project, registry):
    source = """
        import aiohttp, asyncio, httpx, requests, urllib.request, urllib3
        url = os.environ["URL"]
        with requests.Session() as session:
            session.delete(f"{url}/requests").raise_for_status()
            assert session.get(url).json() == {"id": 7}
            session.put(f"{url}/requests", data=iter([b"weights"] * 9)).raise_for_status()
            assert session.get(url).json() == {"id": 7}
        assert urllib.request.urlopen(f"{url}/urllib?key=1", b"weights").status == 200
        assert urllib3.request("PATCH", f"{url}/urllib3").status == 200
        assert httpx.post(f"{url}/httpx", json={}).is_success and httpx.get(url).json() == {"id": 7}
        async def publish():
            async with httpx.AsyncClient() as client, aiohttp.ClientSession(url) as session:
                assert (await client.put(f"{url}/httpx")).is_success
                async with session.post("/aiohttp", data=b"weights", raise_for_status=True) as answer:
                    assert answer.status == 200
                assert await (await session.get("/")).text() == '{"id": 7}'
        asyncio.run(publish())
        train()
    """
    run = project.run(project.write(source)).expect("data_loading")
    assert registry.methods == ["GET"] * 4
    held_back = [line.replace(f"{registry.url}/", "") for line in run.report["run"]["guard"]["uploads_suppressed"]]
    assert (
        ", ".join(held_back)
        == "DELETE requests, PUT requests, POST urllib, PATCH urllib3, POST httpx, PUT httpx, POST aiohttp"
    )
    assert "Held back from servers: DELETE" in run.stdout


@pytest.mark.parametrize(
    "line",
    [
        "requests.post(url).json()",
        "int(requests.post(url).text[7])",
        "socket.create_connection(address).sendall(b'DELETE /x HTTP/1.1\\r\\n\\r\\n')",
        "socket.create_connection(address).sendall(b'STOR weights\\r\\n')",
    ],
)
def test_a_request_that_needs_its_answer_or_cannot_be_held_back_names_the_option(project, registry, line):
    source = f"import requests, socket\nurl, address = os.environ['URL'], ('localhost', os.environ['PORT'])\n{line}"
    run = project.attempt(source)
    assert run.status == 2 and "--allow-host localhost" in run.stderr and FINISHED not in run.stderr, run
    assert not registry.methods
    project.script(source, "--allow-host", registry.url)
    assert "requests" not in line or registry.methods == ["POST"]


def test_a_server_that_the_script_starts_is_its_own(project):
    project.script("""
        import threading, xmlrpc.client, xmlrpc.server
        server = xmlrpc.server.SimpleXMLRPCServer(("127.0.0.1", 0))
        server.register_function(pow)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        assert xmlrpc.client.ServerProxy(f"http://127.0.0.1:{server.server_address[1]}").pow(2, 3) == 8
    """)


@contextlib.contextmanager
def serving(project, is_ready, *lines):
    """Runs the lines in a folder of their own. The last is the server."""
    path = os.pathsep.join([*SERVERS, os.environ["PATH"]])
    if not shutil.which(lines[-1].split()[0], path=path):
        pytest.skip(f"{lines[-1].split()[0]} is not installed")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    project.bench.environment["PORT"] = str(port)
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        # PostgreSQL refuses to run as root.
        os.chmod(folder, 0o777)
        options = {"cwd": folder, "env": {"PATH": path}, "user": "nobody" if os.geteuid() == 0 else None}
        for line in lines[:-1]:
            subprocess.run(line.format(folder=folder).split(), check=True, capture_output=True, **options)
        with subprocess.Popen(
            lines[-1].format(port=port, folder=folder).split(), stdout=subprocess.DEVNULL, **options
        ) as server:
            try:
                while True:
                    with contextlib.suppress(Exception):
                        client = is_ready(port)
                        break
                    assert server.poll() is None
                    time.sleep(0.1)
                with contextlib.closing(client):
                    yield client
            finally:
                server.terminate()


def check_database(project, connects, writes, needs_answer, count):
    """`count` asks the server how many rows it has. That is one at the start."""
    run = project.run(project.write(f"port = int(os.environ['PORT'])\n{connects}\n{writes}\ntrain()"))
    assert run.expect("data_loading").report["run"]["guard"]["uploads_suppressed"] and count() == 1
    source = f"port = int(os.environ['PORT'])\n{connects}\n{needs_answer}"
    run = project.attempt(source)
    assert run.status == 2 and "--allow-host 127.0.0.1" in run.stderr and count() == 1, run
    project.script(source, "--allow-host", "127.0.0.1")
    assert count() == 2


SQL_WRITES = """
cursor = db.cursor()
cursor.execute("/* clear */ DELETE FROM runs")
cursor.executemany("insert into runs values (%s)", [(2,), (3,)])
cursor.execute("select 1; drop table runs")
db.commit()
cursor.execute("select id from runs where 'delete' <> %s", ("update",))
assert [*cursor.fetchall()] == [(1,)]
"""
SQL_NEEDS_ANSWER = "(c := db.cursor()).execute('insert into runs values (2) returning id'); c.fetchone(); db.commit()"


@pytest.mark.parametrize("client", ["psycopg", "psycopg2"])
def test_postgresql_is_read_and_never_changed(project, client):
    import psycopg

    def connect(port):
        return psycopg.connect(host="127.0.0.1", port=port, user="postgres", autocommit=True)

    lines = ["initdb --no-sync -U postgres data", "postgres -D data -h 127.0.0.1 -p {port} -k {folder}"]
    with serving(project, connect, *lines) as db:
        db.execute("create table runs as select 1 as id")
        connects = f"import {client}; db = {client}.connect(host='127.0.0.1', port=port, user='postgres')"
        check_database(project, connects, SQL_WRITES, SQL_NEEDS_ANSWER, lambda: db.execute("table runs").rowcount)


def test_redis_is_read_and_never_changed(project):
    import redis

    def connect(port):
        return (client := redis.Redis("127.0.0.1", port)).set("best", 1) and client

    with serving(project, connect, "redis-server --bind 127.0.0.1 --port {port}") as db:
        connects = "import redis; db = redis.Redis('127.0.0.1', port)"
        writes = (
            "db.flushall(); db.set('last', 2); assert db.pipeline().delete('best').get('best').execute()[1] == b'1'"
        )
        check_database(project, connects, writes, "db.getset('last', 2)", db.dbsize)


@pytest.mark.slow
def test_mysql_is_read_and_never_changed(project):
    import pymysql

    def connect(port):
        return pymysql.connect(host="127.0.0.1", port=port, user="root", database="mysql", autocommit=True)

    server = "mysqld --datadir={folder}/data --socket={folder}/socket --mysqlx=0 --bind-address=127.0.0.1 --port={port}"
    with serving(project, connect, "mysqld --initialize-insecure --datadir={folder}/data", server) as db:
        db.query("create table runs as select 1 as id")
        connects = "import pymysql; db = pymysql.connect(host='127.0.0.1', port=port, user='root', database='mysql')"
        needs_answer = SQL_NEEDS_ANSWER.replace(" returning id", "")
        check_database(project, connects, SQL_WRITES, needs_answer, lambda: db.query("table runs"))


@pytest.mark.slow
def test_mongodb_is_read_and_never_changed(project):
    import pymongo

    def connect(port):
        return (client := pymongo.MongoClient("127.0.0.1", port)).db.runs.insert_one({"id": 1}) and client

    with serving(project, connect, "mongod --dbpath . --nounixsocket --bind_ip 127.0.0.1 --port {port}") as db:
        connects = "import pymongo; runs = pymongo.MongoClient('127.0.0.1', port).db.runs"
        writes = "runs.drop(); runs.insert_one({}); assert runs.find_one()['id'] == 1"
        needs_answer = "runs.find_one_and_update({'id': 2}, {'$set': {'a': 1}}, upsert=True)"
        check_database(project, connects, writes, needs_answer, lambda: db.db.runs.count_documents({}))
