"""Follows every DataLoader of the script: `Loader` in `src/recording/audit.rs`."""

from __future__ import annotations

import contextlib
import itertools
import sys
from collections.abc import Iterator
from typing import Any, Callable

from .. import ending, frames, hooks, messages, pytorch
from ..hooks import Around
from ..state import generators, watch
from ..step import call_path
from . import fetches, seeds
from .epochs import BATCHES, Epoch, StreamCount, is_stream

_MAX_LOADERS = 16
# Of a loader that does not train, and of one that does.
_EPOCHS_KEPT = 3


class Loader:
    """One of the script's loaders, though it may be made anew for each epoch."""

    def __init__(self, loader: pytorch.DataLoader, place: messages.Place | None, made: int, first_used: int) -> None:
        self.loader, self.place, self.made, self.first_used = loader, place, made, first_used
        self.watch = watch.Watch(loader)
        self.epochs: list[Epoch] = []
        self.changed_by_loop: list[watch.Shared] | None = None

    def trained(self) -> list[Epoch]:
        return [epoch for epoch in self.epochs if epoch.trains]

    def begin(self, iterator: object) -> Epoch:
        trained = self.trained()
        same_data = [each for each in trained[:1] if each.loader.dataset is self.loader.dataset]
        revisits = same_data[0].first_indices if same_data else None
        self.epochs.append(Epoch(self.loader, iterator, len(trained), revisits))
        return self.epochs[-1]

    def compared(self) -> list[Epoch]:
        return (self.trained() or [epoch for epoch in self.epochs if epoch.batches])[:_EPOCHS_KEPT]


class Loaders:
    """`on_begin` and `on_batch` tell of an epoch's progress, and `ends` says whether to cut it off now."""

    def __init__(
        self, on_begin: Callable[[Loader], None], on_batch: Callable[[Epoch], None], ends: Callable[[Epoch], bool]
    ) -> None:
        self._on_begin, self._on_batch, self._ends = on_begin, on_batch, ends
        self.all: list[Loader] = []
        self.made_at: list[messages.Place] = []
        #: By id: the loader, and where and when it was made. Those that never run are held, to be checked at the end.
        self._made: dict[int, tuple[Any, object, messages.Place | None, int]] = {}
        self._by_origin: dict[object, list[Loader]] = {}
        self._order = itertools.count()
        self._epochs_without_update = 0
        self._counting: StreamCount | None = None
        self._is_finishing = False

    def note_update(self) -> None:
        self._epochs_without_update = 0

    def install(self, module: Any) -> None:
        base, many = module._BaseDataLoaderIter, module._MultiProcessingDataLoaderIter
        self._stock = (module._SingleProcessDataLoaderIter, many)
        self._around(module.DataLoader, "__init__", self._make)
        for kind in self._stock:
            self._around(kind, "__init__", self._start)
        self._around(many, "_reset", self._reset)
        self._around(base, "_next_index", self._next_index)
        self._around(base, "__next__", self._next)

    @staticmethod
    def _around(kind: object, name: str, wrapper: Around) -> None:

        def method(real: Around, self: object, *arguments: object, **keywords: object) -> Any:
            is_inside = fetches.is_fetching() or seeds.in_worker()
            return real(self, *arguments, **keywords) if is_inside else wrapper(real, self, *arguments, **keywords)

        hooks.around(kind, name, method)

    def _make(self, real: Around, loader: pytorch.DataLoader, *arguments: object, **keywords: object) -> None:
        real(loader, *arguments, **keywords)
        stack = [frame for frame in frames.outwards(sys._getframe()) if frames.is_own_file(frame.f_code.co_filename)]
        self.made_at += [frames.place(frame) for frame in stack[:1]]
        origin = (frames.way_here(), type(loader.dataset), type(loader.sampler))
        if len(self._made) < 16 * _MAX_LOADERS:
            self._made[id(loader)] = (loader, origin, frames.own_caller(), next(self._order))

    def _of(self, loader: pytorch.DataLoader) -> Loader:
        if known := next((each for each in self.all if each.loader is loader), None):
            return known
        _, origin, place, made = self._made.pop(id(loader), (None, id(loader), frames.own_caller(), next(self._order)))
        # One line may make the training and the validation loader together, or one loader anew for each epoch.
        earlier = (each for each in self._by_origin.get(origin, []) if each.first_used < made)
        if found := next(earlier, None):
            found.loader = loader
            return found
        self.all.append(Loader(loader, place, made, next(self._order)))
        self._by_origin.setdefault(origin, []).append(self.all[-1])
        return self.all[-1]

    @contextlib.contextmanager
    def _beginning(self, iterator: Any, loader: pytorch.DataLoader) -> Iterator[None]:
        known = self._of(loader)
        if not self._is_finishing:
            self._on_begin(known)
        # Persistent workers draw no seed here, and the loop's later draws must not depend on that.
        with generators.kept(generators.of_process()):
            self._epochs_without_update += 1
            sys.modules["torch"].rand(self._epochs_without_update, device="cpu")
            iterator._stallcheck = known.begin(iterator)
            iterator._stallcheck_loader = known
            yield

    def _start(self, real: Callable[..., None], iterator: Any, loader: pytorch.DataLoader) -> None:
        if type(iterator) not in self._stock or self._counting:
            iterator._stallcheck = self._counting
            return real(iterator, loader)
        workers = loader.num_workers
        with self._beginning(iterator, loader):
            # One worker gives a stream in the order that none does, so the steps can be compared.
            vars(loader)["num_workers"] = min(workers, 1) if is_stream(loader) else workers
            try:
                return real(iterator, loader)
            finally:
                vars(loader)["num_workers"] = workers

    def _reset(
        self, real: Callable[..., None], iterator: object, loader: pytorch.DataLoader, first_iter: bool = False
    ) -> None:
        is_ours = isinstance(getattr(iterator, "_stallcheck", None), Epoch)
        with self._beginning(iterator, loader) if is_ours and not first_iter else contextlib.nullcontext():
            real(iterator, loader, first_iter)

    def _next_index(self, real: Around, iterator: object) -> Any:
        epoch = getattr(iterator, "_stallcheck", None)
        if isinstance(epoch, StreamCount):
            return epoch.next_order(real(iterator))
        return epoch.next_order() if epoch else real(iterator)

    def _next(self, real: Around, iterator: Any) -> Any:
        epoch = getattr(iterator, "_stallcheck", None)
        if epoch is None:
            return real(iterator)
        is_scripts = isinstance(epoch, Epoch) and not self._is_finishing
        try:
            if is_scripts and (epoch.has_ended or self._ends(epoch)):
                if not iterator._persistent_workers and hasattr(iterator, "_shutdown_workers"):
                    iterator._shutdown_workers()
                raise StopIteration
            batch, notes = real(iterator)
        except StopIteration:
            if is_scripts:
                epoch.has_ended = True
                epoch.count_the_rest()
            raise
        epoch.deliver(batch, notes)
        if is_scripts:
            known = iterator._stallcheck_loader
            if known.changed_by_loop is None or (epoch.trains and epoch.delivered == 2 and not epoch.number):
                known.changed_by_loop = watch.changed_by_loop(known.loader, call_path.inwards(sys._getframe()))
            self._on_batch(epoch)
        return batch

    def finish(self) -> list[dict[str, Any]]:
        """Takes the epochs that the script did not get to."""
        self._is_finishing = True
        for loader, *_ in list(self._made.values()):
            if not any(each.loader.dataset is loader.dataset for each in self.all):
                self._of(loader)
        kept = sorted(self.all, key=lambda each: each.made)[:_MAX_LOADERS]
        transcripts = [self._read(each) for each in kept]
        # These fetch in this process, so they come after all that forks.
        for each, transcript in zip(kept, transcripts):
            met = {index for epoch in each.epochs for index in epoch.met()}
            found = [*each.watch.at_end(each.loader, is_stream(each.loader), met), *(each.changed_by_loop or [])]
            transcript.update(state=[one.facts() for one in found], caches_on_disk=each.watch.caches_on_disk)
        return transcripts

    def _read(self, known: Loader) -> dict[str, Any]:
        loader = known.loader
        found: dict[str, Any] = {}
        try:
            while len(known.compared()) < (2 if known.trained() else 1):
                trains = bool(known.trained())
                iterator = iter(loader) if hasattr(loader, "_get_iterator") else self._iterator(loader)
                if not (list(itertools.islice(iterator, BATCHES)) and type(iterator) in self._stock):
                    break
                known.epochs[-1].trains = trains
            for epoch in known.compared():
                epoch.count_the_rest()
            if is_stream(loader):
                found["stream"] = self._count(loader)
        except Exception as error:  # The script's own.
            found["error"] = ending.last_line(error)
        length = None
        with contextlib.suppress(Exception):
            length = len(loader.dataset)
        return {
            "name": type(loader.dataset).__name__,
            "place": known.place,
            "workers": loader.num_workers,
            "persistent": bool(loader.persistent_workers),
            "length": length,
            "epochs": [epoch.transcript() for epoch in known.compared()],
            **found,
        }

    def _iterator(self, loader: pytorch.DataLoader) -> Any:
        return self._stock[bool(loader.num_workers)](loader)

    def _count(self, loader: pytorch.DataLoader) -> dict[str, Any]:
        self._counting = StreamCount()
        try:
            return self._counting.read(self._iterator(loader), loader.num_workers)
        finally:
            self._counting = None
