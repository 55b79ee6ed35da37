"""An apply and an undo for each `Change` of `src/recording/change.rs`, under its id."""

from __future__ import annotations

from typing import Any, Callable

from ..hooks import Undo
from ..loaders import pools
from ..loaders.source import Source
from ..step import devices
from . import loader_settings, step_settings

# Each takes the training loader and the change's value, and returns what undoes it.
APPLY: dict[str, Callable[[Source, Any], Undo]] = {
    "workers": loader_settings.set_workers,
    "persistent_workers": loader_settings.setter("persistent_workers"),
    "prefetch_factor": loader_settings.setter("prefetch_factor"),
    "pin_memory": loader_settings.setter("pin_memory"),
    "cap_threads": pools.request_cap,
    "debug_off": step_settings.debug_off,
    "freeze_unheld": step_settings.freeze_untrained,
    "fused_optimizer": step_settings.fuse_optimizer,
    "channels_last": step_settings.channels_last,
    "tf32": devices.allow_tf32,
    "autocast": step_settings.autocast,
    "compile": step_settings.compile_model,
    "trim_padding": step_settings.trim_padding,
}
