"""Holds back changes to object stores and the Hugging Face Hub, with answers that let the script carry on."""

from __future__ import annotations

import io
import os
import sys
from typing import Any, Callable

from ..hooks import Around
from ..imports import after_import
from . import web
from .state import state
from .wrapping import Call, wrap, wrap_on_import

# By verb, so that methods added in later versions are covered.
_CHANGING = (
    "add_",
    "batch_bucket",
    "copy_files",
    "create_",
    "delete_",
    "duplicate_",
    "merge_",
    "move_",
    "permanently_",
    "preupload_",
    "super_squash",
    "update_",
    "upload_",
)
_COMMITTING = ("create_commit", "upload_file", "upload_folder", "delete_file", "delete_files", "delete_folder")
_NO_COMMIT = "0" * 40

_S3_READS = ("Get", "Head", "List", "Select", "CreateSession")
# AWS asks by POST too.
_AWS_READS = (*_S3_READS, "Assume", "BatchGet", "Decrypt", "Describe", "Query", "Scan")
_FSSPEC_CHANGES = (
    *("put", "put_file", "pipe", "pipe_file", "touch", "copy", "cp_file", "mv", "mv_file", "merge"),
    *("rm", "rm_file", "rmdir", "mkdir", "makedirs", "chmod", "setxattr", "setxattrs"),
)
# These end in Python's own file functions, or in another file system.
_FSSPEC_PASSING = {
    *("abstract", "file", "local", "memory", "zip", "tar", "dir", "generic", "reference", "data"),
    *("cached", "blockcache", "filecache", "simplecache", "asyncwrapper", "async_wrapper"),
}

_pretended_repos: set[str] = set()


def install() -> None:
    # Its downloader writes natively, which fails wherever the script asks for a folder of its own.
    os.environ["HF_HUB_DISABLE_XET"] = "1"
    wrap_on_import("botocore.client", "BaseClient._make_api_call", _call_s3)
    wrap_on_import("aiobotocore.client", "AioBaseClient._make_api_call", _call_s3_async)
    wrap_on_import("fsspec.spec", "_Cached.__call__", _make_file_system)
    after_import("huggingface_hub.hf_api", _patch_api)
    wrap_on_import("huggingface_hub.repocard", "hf_hub_download", _download_card)


def hold_back(url: str) -> str:
    """A local path for native code to write in place of a remote one."""
    state.report("upload_suppressed", url)
    return os.path.join(state.temp, f"upload-{os.getpid()}{os.path.splitext(url)[1][:16]}")


def _pretended_s3_answer(client: Any, operation: str, request: dict[str, Any]) -> dict[str, Any] | None:
    if client.meta.service_model.service_name != "s3" or operation.startswith(_S3_READS):
        return None
    state.report("upload_suppressed", f"s3://{request.get('Bucket', '')}/{request.get('Key', '')}")
    tag = {"ETag": '"0"'}
    return {
        **tag,
        "ResponseMetadata": {"HTTPStatusCode": 204 if operation == "DeleteObject" else 200, "HTTPHeaders": {}},
        "UploadId": "0",
        "CopyObjectResult": tag,
        "CopyPartResult": tag,
        "Deleted": request.get("Delete", {}).get("Objects", []),
    }


def _call_s3(original: Around, client: object, operation: str, request: dict[str, Any]) -> Any:
    before = web.is_reading.set(operation.startswith(_AWS_READS))
    try:
        return _pretended_s3_answer(client, operation, request) or original(client, operation, request)
    finally:
        web.is_reading.reset(before)


async def _call_s3_async(original: Around, client: object, operation: str, request: dict[str, Any]) -> Any:
    before = web.is_reading.set(operation.startswith(_AWS_READS))
    try:
        return _pretended_s3_answer(client, operation, request) or await original(client, operation, request)
    finally:
        web.is_reading.reset(before)


class _DiscardedUpload(io.RawIOBase):
    """With what fsspec's transactions and its users expect of a file."""

    mode = "wb"
    _position = 0

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        size = memoryview(data).nbytes
        self._position += size
        return size

    def tell(self) -> int:
        return self._position

    def commit(self) -> None:
        pass

    discard = commit


def _make_file_system(original: Around, /, *args: object, **kwargs: object) -> Any:
    system = original(*args, **kwargs)
    protocols = [system.protocol] if isinstance(system.protocol, str) else list(system.protocol)
    if _FSSPEC_PASSING & set(protocols) or "_held_back" in vars(system):
        return system

    def report(path: object) -> None:
        state.report("upload_suppressed", system.unstrip_protocol(path) if isinstance(path, str) else protocols[0])

    def change(name: str) -> tuple[Callable[..., None], Around]:
        target = 1 if name.startswith(("put", "c", "mv")) and name != "chmod" else 0

        def pretend(*args: object, **kwargs: object) -> None:
            report(args[target] if target < len(args) else kwargs.get("rpath", kwargs.get("path")))

        async def pretend_async(*args: object, **kwargs: object) -> None:
            pretend(*args, **kwargs)

        return pretend, pretend_async

    def open_file(path: str, mode: str = "rb", *args: object, **kwargs: object) -> Any:
        if "r" in mode and "+" not in mode:
            return type(system).open(system, path, mode, *args, **kwargs)
        report(path)
        return _DiscardedUpload() if "b" in mode else io.TextIOWrapper(io.BufferedWriter(_DiscardedUpload()))

    system._held_back, system.open = True, open_file
    for name in _FSSPEC_CHANGES:
        plain, asynchronous = change(name)
        setattr(system, name, plain)
        setattr(system, f"_{name}", asynchronous if system.async_impl else plain)
    return system


def _patch_api(module: Any) -> None:
    for name in list(vars(module.HfApi)):
        if name.startswith(_CHANGING):
            wrap(module.HfApi, name, _suppressor(module, name))
            # The module's functions are methods that were bound before the patch.
            if hasattr(module, name):
                setattr(module, name, getattr(module.api, name))
    wrap(module.HfApi, "sync_bucket", _sync_bucket)
    if hasattr(module, "sync_bucket"):
        module.sync_bucket = module.api.sync_bucket


def _suppressor(module: Any, name: str) -> Around:
    def suppress(original: Around, api: Any, /, *args: object, **kwargs: Any) -> Any:
        named = (kwargs.get(key) for key in ("repo_id", "bucket_id", "from_id"))
        repo = next((value for value in (*named, *args) if isinstance(value, str)), name)
        state.report("upload_suppressed", repo)
        # The real answer would hold the account's name.
        full_name = repo if "/" in repo else f"user/{repo}"
        prefix = {"dataset": "datasets/", "space": "spaces/"}.get(kwargs.get("repo_type") or "", "")
        url = f"{api.endpoint}/{prefix}{full_name}"
        result = None
        if name == "create_repo":
            _pretended_repos.update((repo, full_name))
            result = module.RepoUrl(url, endpoint=api.endpoint)
        elif name in _COMMITTING:
            result = _commit(module, api, url, kwargs.get("commit_message") or "")
        if not kwargs.get("run_as_future"):
            return result
        from concurrent.futures import Future

        future: Future[Any] = Future()
        future.set_result(result)
        return future

    return suppress


def _commit(module: Any, api: Any, url: str, message: str) -> Any:
    fields = {"commit_message": message, "commit_description": "", "oid": _NO_COMMIT}
    if "_endpoint" in module.CommitInfo.__dataclass_fields__:
        fields["_endpoint"] = api.endpoint
    return module.CommitInfo(commit_url=f"{url}/commit/{_NO_COMMIT}", **fields)


def _sync_bucket(original: Around, /, *args: object, **kwargs: object) -> Any:
    call = Call(original, args, kwargs)
    destination = str(call.get(2, "dest"))
    if not destination.startswith("hf://"):
        return call.run()
    state.report("upload_suppressed", destination)
    return None


def _download_card(original: Around, /, *args: object, **kwargs: object) -> Any:
    call = Call(original, args, kwargs)
    try:
        return call.run()
    except Exception as error:
        if call.get(0, "repo_id") not in _pretended_repos:
            raise
        # Callers expect a repository without a card, not a missing repository.
        raise sys.modules["huggingface_hub.utils"].EntryNotFoundError("The repository has no card yet.") from error
