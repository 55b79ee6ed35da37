"""What several ranks need: to count each other, and to pass messages through torch.distributed's store."""

from __future__ import annotations

import sys
import time
import weakref
from types import ModuleType
from typing import Any

from . import hooks, messages
from .process import process

_POLL_EVERY = 0.002
# Short, so that the supervisor soon gets to look at its own clock again.
_COLLECT_FOR = 0.5
_HAS_LOADER = "stallcheck/has_loader"


_parallel_models: weakref.WeakSet[Any] = weakref.WeakSet()


def install(torch: ModuleType) -> None:
    hooks.after(torch.nn.parallel.DistributedDataParallel, "__init__", _parallel_models.add)


def distributed() -> Any:
    module = sys.modules.get("torch.distributed")
    return module if module and module.is_available() and module.is_initialized() else None


def are_several() -> bool:
    module = distributed()
    return bool(module and module.get_world_size() > 1)


def is_fed_by_another() -> bool:
    """Whether some rank trains from a DataLoader. One that has none then gets its batches from there."""
    return are_several() and bool(distributed().distributed_c10d._get_default_store().add(_HAS_LOADER, 0))


def meet(epoch_length: int | None, has_loader: bool, patience: float) -> tuple[messages.Rank | None, int | None]:
    """Returns `Rank` of `src/protocol`, and the shortest epoch of any rank.

    Ranks that have no loader, because rank 0 sends them their batches, never come.
    """
    module = distributed()
    if not module:
        return None, None
    import socket

    module.distributed_c10d._get_default_store().add(_HAS_LOADER, int(has_loader))

    process.meetings += 1
    store = process.store = module.PrefixStore(
        f"stallcheck/{process.meetings}", module.distributed_c10d._get_default_store()
    )
    process.rank, process.world_size = module.get_rank(), module.get_world_size()
    node = f"node/{socket.gethostname()}"
    here = f"{node}/{process.folder}"
    ticket = store.add("supervisors", 1) if store.add(here, 1) == 1 else None
    store.add(node, 1)
    shortest = ""
    while epoch_length and (not shortest or int(shortest) > epoch_length):
        shortest = store.compare_set("shortest", shortest, str(epoch_length)).decode()
    store.add("arrived", 1)
    deadline = time.monotonic() + patience
    while store.add("arrived", 0) < process.world_size and time.monotonic() < deadline:
        time.sleep(10 * _POLL_EVERY)
    process.supervisors = store.add("supervisors", 0)
    told: messages.Rank = {
        "rank": process.rank,
        "ranks_here": store.add(here, 0),
        "ranks_on_node": store.add(node, 0),
        "supervisors": process.supervisors,
        "ticket": ticket,
        "exchanges_gradients": process.world_size > 1 and any(not model.static_graph for model in _parallel_models),
    }
    return told, int(store.get("shortest")) if epoch_length and process.world_size > 1 else None


def relay(order: messages.PublishOrder | messages.CollectOrder) -> messages.RelayedEvent:
    """A blocking `get` would hold the store's lock, which the script and the heartbeat need too."""
    store, key = process.store, order["key"]
    try:
        if order["order"] == "publish":
            store.set(key, order["value"])
            return {}
        deadline = time.monotonic() + _COLLECT_FOR
        while not store.check([key]):
            if time.monotonic() > deadline:
                return {}
            time.sleep(_POLL_EVERY)
        return {"value": store.get(key).decode()}
    except RuntimeError as error:
        return {"error": str(error).partition("\n")[0]}


def exchange_gradients(wanted: bool) -> None:
    """What `no_sync` does. Every rank gets the order at the same step, so no collective is left waiting."""
    if wanted != process.exchanges_gradients:
        process.exchanges_gradients = wanted
        for model in _parallel_models:
            model.require_backward_grad_sync = wanted
