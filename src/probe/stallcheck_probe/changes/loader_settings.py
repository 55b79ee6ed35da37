"""Changes a DataLoader's settings, and restarts its iterator under them."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from typing import Any, Callable

from ..hooks import Undo
from ..loaders.source import Epoch, Source
from ..loaders.torch_source import TorchEpoch, TorchSource
from ..state import graph

# A worker that cannot get shared memory never answers, and a trial must not hang the run.
_TRIAL_TIMEOUT = 30.0


def _loader(source: Source) -> Any:
    if not isinstance(source, TorchSource):
        raise NotImplementedError("this loader has no settings")
    return source.loader


def _set(source: Source, **values: object) -> Undo:
    """Past `DataLoader.__setattr__`, which refuses some of them. Returns what sets them back."""
    before = {name: getattr(_loader(source), name) for name in values}
    vars(_loader(source)).update(values)
    # The script may have made its loader anew by then.
    return lambda: vars(_loader(source)).update(before)


def setter(name: str) -> Callable[[Source, Any], Undo]:
    return lambda source, value: _set(source, **{name: value})


def set_workers(source: Source, workers: int) -> Undo:
    loader = _loader(source)
    if not workers and loader.worker_init_fn is not None:
        raise RuntimeError("with no workers, the script's worker_init_fn would never run")
    if not workers:
        return _set(source, num_workers=0, prefetch_factor=None, persistent_workers=False, timeout=0)
    settings = {"num_workers": workers, "prefetch_factor": loader.prefetch_factor or 2}
    if isinstance(source, TorchSource) and source.watch and not loader.num_workers:
        source.watch.close_lazily_opened()
        if any(each.hazard == "open_file" for each in source.shared):
            settings["worker_init_fn"] = functools.partial(_reopen_files, loader.worker_init_fn)
    return _set(source, **settings)


def _reopen_files(then: Callable[[int], None] | None, worker_id: int) -> None:
    """As the patch will. Workers that shared a position would read broken samples, and the trial would fail."""
    dataset = sys.modules["torch.utils.data._utils.worker"]._worker_info.dataset
    for file in (each.value for each in graph.Graph(dataset=dataset).values.values() if graph.is_file(each.value)):
        with contextlib.suppress(OSError, TypeError, ValueError, AttributeError), open(file.name, "rb") as own:
            own.seek(os.lseek(file.fileno(), 0, os.SEEK_CUR))
            os.dup2(own.fileno(), file.fileno())
    if then:
        then(worker_id)


def restart(epoch: Epoch, iterator: Any, on_trial: bool) -> None:
    """In place, since the script holds the iterator. Later epochs get the settings from the loader."""
    if not isinstance(epoch, TorchEpoch):
        return
    loader, module = epoch.source.loader, sys.modules["torch.utils.data.dataloader"]
    vars(iterator).clear()
    iterator._shutdown = True  # For `__del__`, should the start fail.
    many = bool(loader.num_workers)
    iterator.__class__ = module._MultiProcessingDataLoaderIter if many else module._SingleProcessDataLoaderIter
    iterator.__init__(loader)
    iterator._stallcheck = epoch
    vars(loader)["_iterator"] = iterator if loader.persistent_workers else None
    if on_trial and getattr(iterator, "_worker_pids_set", False):
        # A worker that dies must fail the fetch, where the trial can be given up, and not the step.
        sys.modules["torch.utils.data._utils.signal_handling"]._remove_worker_pids(id(iterator))
        iterator._worker_pids_set = False


def limit_waiting(source: Source) -> Undo:
    loader = _loader(source)
    timeout = loader.timeout or _TRIAL_TIMEOUT + 10 * source.first_batch_seconds
    return _set(source, timeout=timeout if loader.num_workers else 0)
