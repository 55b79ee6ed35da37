"""The write guard against libraries that write by themselves: to files, to object stores and to trackers."""

import contextlib
import http.server
import os
import re
import shelve
import sqlite3
import subprocess
import sys
import sysconfig
import threading

import pytest
from guarded import WORKLOADS, project_fixture, snapshot, with_and_without_lock  # noqa: F401


@with_and_without_lock
def test_native_writers_carry_on_and_leave_no_trace(project, lock):
    import lmdb
    import pyarrow.parquet

    with open(project.folder / "large.dat", "wb") as large:
        large.truncate(65 << 20)
    with contextlib.closing(sqlite3.connect(project.folder / "runs.db")) as database:
        database.executescript("create table runs (id); insert into runs values (1)")
    with lmdb.open(str(project.folder / "samples")) as environment, environment.begin(write=True) as transaction:
        transaction.put(b"old", b"1")
    with shelve.open(str(project.folder / "shelf")) as shelf:
        shelf["old"] = 1
    table = pyarrow.table({"part": [1], "loss": [0]})
    pyarrow.parquet.write_to_dataset(table, project.folder / "parts", partition_cols=["part"])

    flags = ["--show-output", "--allow-writes", "allowed"]
    run = project.run(*flags, sys.executable, WORKLOADS / "library_writers.py", lock=lock)
    finished = re.search(r"^segments of (\d+)", run.stderr, re.MULTILINE)
    assert finished, run
    assert project.differences() == {"allowed/features.pt", "allowed/sample.pt"}
    assert not snapshot(project.home)
    assert not [name for name in os.listdir("/dev/shm") if name.startswith(f"torch_{finished[1]}_")]


@pytest.fixture
def server():
    """On loopback. It holds one object, `shard`, and notes each request's method."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def answer(self):
            served.methods.add(self.command)
            body = b"samples" if self.path.endswith("/shard") else b""
            self.send_response(200 if body else 404)
            self.send_header("X-Error-Code", "RepoNotFound")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else body)

        do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = do_PATCH = answer

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as served:
        served.methods, served.url = set(), f"http://127.0.0.1:{served.server_port}"
        threading.Thread(target=served.serve_forever, daemon=True).start()
        yield served
        served.shutdown()


def test_object_stores_are_read_and_never_changed(project, server):
    source = """
        import asyncio, boto3, fsspec, pandas, pyarrow.parquet
        from fsspec.implementations.http import HTTPFileSystem

        store = boto3.client("s3")
        assert store.get_object(Bucket="data", Key="shard")["Body"].read() == b"samples"
        Path("large.pt").write_bytes(bytes(9 << 20))
        store.upload_file("large.pt", "models", "parts.pt")
        store.copy_object(Bucket="models", Key="best.pt", CopySource="data/shard")
        boto3.resource("s3").Object("models", "older.pt").delete()

        with fsspec.open("s3://data/shard") as file:
            assert file.read() == b"samples"
        s3 = fsspec.filesystem("s3")
        with s3.transaction, s3.open("models/last.pt", "wb") as file:
            file.write(b"nonsense")
        s3.put("ckpt", "models/run", recursive=True)
        s3.rm("data/shard")
        s3.call_s3("delete_object", Bucket="models", Key="direct.pt")
        pandas.DataFrame({"loss": [1]}).to_csv("s3://models/loss.csv")
        pyarrow.parquet.write_table(pyarrow.table({"loss": [1]}), "s3://models/loss.parquet")

        web = os.environ["AWS_ENDPOINT_URL"]
        assert HTTPFileSystem().cat(f"{web}/shard") == b"samples"
        HTTPFileSystem().put_file("last.ckpt", f"{web}/put.pt")
        asyncio.run(HTTPFileSystem(asynchronous=True)._pipe_file(f"{web}/piped.pt", b"nonsense"))
        train()
    """
    keys = dict.fromkeys(["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_DEFAULT_REGION"], "mock")
    run = project.run(project.write(source), AWS_ENDPOINT_URL=server.url, AWS_EC2_METADATA_DISABLED="true", **keys)
    held_back = run.expect("data_loading").report["run"]["guard"]["uploads_suppressed"]
    assert server.methods == {"GET", "HEAD"}
    names = "parts.pt best.pt older.pt last.pt run shard direct.pt models loss.csv loss.parquet put.pt piped.pt"
    assert [url.rpartition("/")[2] for url in held_back] == names.split()


def test_uploads_never_reach_the_hub(project, server):
    source = """
        import huggingface_hub as hub
        from huggingface_hub.utils import EntryNotFoundError
        repo = hub.create_repo("me/model").repo_id
        try:
            hub.ModelCard.load(repo)
        except EntryNotFoundError:
            pass
        assert hub.upload_folder(repo_id=repo, folder_path="ckpt", run_as_future=True).result().oid
        assert hub.HfApi().create_commit(repo, [], commit_message="weights").commit_message == "weights"
        hub.delete_repo("me/other")
    """
    project.script(source, HF_ENDPOINT=server.url, HF_HUB_DISABLE_TELEMETRY="1", HF_HUB_OFFLINE="0")
    assert server.methods in ({"HEAD"}, {"HEAD", "GET"})


@with_and_without_lock
def test_trackers_stay_offline_whatever_the_script_asks_for(project, server, lock):
    source = """
        import mlflow, wandb
        wandb.login(key="0" * 40)
        run = wandb.init(project="demo", mode="online", dir="runs")
        run.log({"loss": 1})
        assert run.offline
        run.finish()
        mlflow.set_tracking_uri(os.environ["WANDB_BASE_URL"])
        mlflow.set_experiment("demo")
        with mlflow.start_run() as run:
            mlflow.log_metric("loss", 1)
            mlflow.log_artifact("ckpt/model.pt")
        assert mlflow.MlflowClient().get_run(run.info.run_id).data.metrics == {"loss": 1}
    """
    quiet = {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true"}
    project.script(source, WANDB_BASE_URL=server.url, WANDB_MODE="online", lock=lock, **quiet)
    assert not server.methods and not project.differences() and not snapshot(project.home)


@pytest.mark.parametrize(
    "loads", ["ctypes.CDLL({folder!r} + '/{name}.so')", "sys.path.append({folder!r}); import {name}"]
)
def test_without_the_lock_unknown_native_code_stops_the_run_if_it_could_write(project, tmp_path, loads):
    bodies = {"saver": 'fclose(fopen("ckpt/model.pt", "w"));', "adder": ""}
    for name, body in bodies.items():
        source = f"""
            #include <Python.h>
            __attribute__((constructor)) static void begin(void) {{ {body} }}
            static PyModuleDef module = {{PyModuleDef_HEAD_INIT, "{name}"}};
            PyObject *PyInit_{name}(void) {{ return PyModule_Create(&module); }}
        """
        words = ["cc", "-shared", "-fPIC", "-xc", "-", f"-I{sysconfig.get_path('include')}", "-o", f"{name}.so"]
        subprocess.run(words, input=source, text=True, cwd=tmp_path, check=True)
    adds, saves = (f"import ctypes; {loads.format(folder=str(tmp_path), name=name)}" for name in ("adder", "saver"))
    project.script(adds, lock=False)
    run = project.attempt(saves, lock=False)
    assert run.status == 2 and "--allow-library saver" in run.stderr and not project.differences(), run
    project.script(saves, "--allow-library", "saver", lock=False)
    assert project.differences() == {"ckpt/model.pt"}


@with_and_without_lock
@pytest.mark.parametrize("statement", ["attach 'best.db' as best; delete from best.runs", "vacuum into 'new.db'"])
def test_a_database_that_sqlite_is_given_in_a_statement_stays_as_it_is(project, lock, statement):
    with contextlib.closing(sqlite3.connect(project.folder / "best.db")) as database:
        database.executescript("create table runs (id); insert into runs values (1)")
    run = project.attempt(f"import sqlite3; sqlite3.connect(':memory:').executescript({statement!r})", lock=lock)
    assert run.status == 2 and not project.differences() and (lock or "--allow-library sqlite3" in run.stderr), run
