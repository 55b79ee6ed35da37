"""Restarts a DataLoader's iterator with other settings, or with the script's own."""

from __future__ import annotations

import sys
from typing import Any

from .. import link
from ..loaders import hazards
from ..loaders.source import Epoch
from ..loaders.torch_source import TorchEpoch, TorchSource
from . import thread_caps

# A worker that cannot get shared memory never answers, and a trial must not hang the run.
_TRIAL_TIMEOUT = 30.0


def apply(epoch: Epoch, iterator: Any, settings: dict[str, Any]) -> None:
    if not isinstance(epoch, TorchEpoch):
        raise NotImplementedError("this loader has no settings")
    values = _attributes(epoch.source, settings)
    link.set_flag(thread_caps.FLAG, bool(settings["cap_threads"]))
    _rebuild(epoch, iterator, values)
    if getattr(iterator, "_worker_pids_set", False):
        # A worker that dies must fail the fetch, where the trial can be given up, and not the step.
        sys.modules["torch.utils.data._utils.signal_handling"]._remove_worker_pids(id(iterator))
        iterator._worker_pids_set = False


def undo(epoch: Epoch, iterator: Any) -> None:
    if isinstance(epoch, TorchEpoch):
        link.set_flag(thread_caps.FLAG, False)
        _rebuild(epoch, iterator, epoch.source.own_settings)


def _attributes(source: TorchSource, settings: dict[str, Any]) -> dict[str, Any]:
    workers, own = settings["workers"], source.own_settings
    if workers and not own["num_workers"] and hazards.holds_hdf5_handle(source.loader.dataset):
        raise RuntimeError("the data set has opened an HDF5 file by now, which workers would share")
    timeout = own["timeout"] or _TRIAL_TIMEOUT + 10 * source.first_batch_seconds
    return {
        "num_workers": workers,
        "prefetch_factor": (settings["prefetch_factor"] or 2) if workers else None,
        "persistent_workers": bool(workers and settings["persistent_workers"]),
        "pin_memory": settings["pin_memory"],
        "timeout": timeout if workers else 0,
    }


def _rebuild(epoch: TorchEpoch, iterator: Any, values: dict[str, Any]) -> None:
    """In place, since the script holds the iterator. Later epochs get the settings from the loader."""
    loader, module = epoch.source.loader, sys.modules["torch.utils.data.dataloader"]
    vars(loader).update(values)
    vars(iterator).clear()
    iterator._shutdown = True  # For `__del__`, should the start fail.
    many = bool(values["num_workers"])
    iterator.__class__ = module._MultiProcessingDataLoaderIter if many else module._SingleProcessDataLoaderIter
    iterator.__init__(loader)
    iterator._stallcheck = epoch
    vars(loader)["_iterator"] = iterator if values["persistent_workers"] else None
