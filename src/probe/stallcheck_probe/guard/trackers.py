"""Sets experiment trackers offline, with their folders in scratch."""

from __future__ import annotations

import os
from types import ModuleType
from typing import Any

from ..hooks import Around
from ..imports import after_import
from . import real
from .state import state
from .wrapping import Call, wrap, wrap_on_import

_SETTINGS = {
    "WANDB_MODE": "offline",
    "WANDB_ERROR_REPORTING": "false",
    "MLFLOW_ALLOW_FILE_STORE": "true",
    "COMET_MODE": "offline",
    "COMET_START_ONLINE": "0",
    "NEPTUNE_MODE": "offline",
    "CLEARML_OFFLINE_MODE": "1",
    "SWANLAB_MODE": "offline",
}
_FOLDER_VARIABLES = (
    "WANDB_DIR",
    "WANDB_CACHE_DIR",
    "WANDB_DATA_DIR",
    "COMET_OFFLINE_DIRECTORY",
    "NEPTUNE_DATA_DIRECTORY",
    "SWANLAB_LOG_DIR",
    "TRACKIO_DIR",
)


def install() -> None:
    real.make_folders(_folder())
    _set_environment()
    after_import("wandb", _patch_wandb)
    after_import("mlflow.tracking._tracking_service.utils", _patch_mlflow)
    wrap_on_import("comet_ml", "start", _forcing(online=False))
    wrap_on_import("comet_ml", "Experiment.__init__ ExistingExperiment.__init__", _forcing(disabled=True))
    wrap_on_import("neptune", "Run.__init__", _forcing(mode="offline"))


def _folder() -> str:
    return os.path.join(state.folder, "trackers")


def _mlflow_uri(*ignored: object, **also_ignored: object) -> str:
    return "file:///" + os.path.join(_folder(), "mlruns").replace(os.sep, "/").lstrip("/")


def _set_environment() -> None:
    for variable, value in _SETTINGS.items():
        if os.environ.get(variable) != "disabled":
            os.environ[variable] = value
    os.environ.update(dict.fromkeys(_FOLDER_VARIABLES, _folder()), MLFLOW_TRACKING_URI=_mlflow_uri())


def _forcing(**forced: object) -> Around:
    """Arguments, and variables that the script sets, would win over the environment at launch."""

    def start(original: Around, /, *args: object, **kwargs: object) -> Any:
        _set_environment()
        return original(*args, **{**kwargs, **forced})

    return start


def _patch_wandb(wandb: ModuleType) -> None:
    def init(original: Around, /, *args: object, **kwargs: object) -> Any:
        _set_environment()
        disabled = "disabled" in (kwargs.get("mode"), os.environ["WANDB_MODE"])
        kwargs["mode"] = "disabled" if disabled else "offline"
        return Call(original, args, kwargs).set(2, "dir", _folder()).run()

    wrap(wandb, "init", init)
    wrap(wandb, "login", lambda *args, **kwargs: True)


def _patch_mlflow(utils: ModuleType) -> None:
    # The fluent functions and every MlflowClient get their address from these two.
    wrap(utils, "get_tracking_uri", _mlflow_uri)
    wrap(utils, "_resolve_tracking_uri", _mlflow_uri)
    os.environ.pop("MLFLOW_RUN_ID", None)
    os.environ.pop("MLFLOW_EXPERIMENT_ID", None)
