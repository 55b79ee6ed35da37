"""Suppresses changes to the Hugging Face Hub, with answers that let `push_to_hub` carry on."""

from __future__ import annotations

import sys

from ..imports import after_import
from . import state
from .wrapping import Call, wrap

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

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

_pretended_repos: set[str] = set()


def install() -> None:
    after_import("huggingface_hub.hf_api", _patch_api)
    after_import("huggingface_hub.repocard", lambda cards: wrap(cards, "hf_hub_download", _download_card))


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


def _suppressor(module: Any, name: str) -> Callable[..., Any]:
    def suppress(original: Callable[..., Any], api: Any, /, *args: Any, **kwargs: Any) -> Any:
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


def _sync_bucket(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    call = Call(original, args, kwargs)
    destination = str(call.get(2, "dest"))
    if not destination.startswith("hf://"):
        return call.run()
    state.report("upload_suppressed", destination)
    return None


def _download_card(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    call = Call(original, args, kwargs)
    try:
        return call.run()
    except Exception as error:
        if call.get(0, "repo_id") not in _pretended_repos:
            raise
        # Callers expect a repository without a card, not a missing repository.
        raise sys.modules["huggingface_hub.utils"].EntryNotFoundError("The repository has no card yet.") from error
