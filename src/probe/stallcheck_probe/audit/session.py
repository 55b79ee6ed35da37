"""Decides how long the audited script trains, and sends the transcript when it ends."""

from __future__ import annotations

import atexit
import contextlib
import importlib
import json
import os
import sys
import threading
from collections.abc import Iterator
from types import FrameType, ModuleType
from typing import Any, Callable, NoReturn

from .. import ending, guard, hooks, imports, link, pytorch, ranks
from ..edits import patched
from ..guard.state import state as guard_state
from ..hooks import Around
from ..process import process
from ..state import sketch
from ..step import call_path, devices, syntax, training
from . import checkpoints, fetches, keras_input, loops, moved_calls, network, scaled_draws, seeds, unreached
from .checkpoints import Checkpoints
from .epochs import BATCHES, Epoch
from .loaders import Loader, Loaders
from .updates import Updates, held_by

_EPOCHS = 3
# With accumulated gradients an epoch goes on until it has had this many updates, or this many batches.
_IN_AN_EPOCH = (2, 512)
# Where epochs cannot be cut, the loops are left after this many updates. The audit ends after twice as many.
_UPDATES = 14
# A loader that does not train is read whole if it is this short.
_SHORT = 8


def install(options: dict[str, Any]) -> None:
    if options["approximates"]:
        scaled_draws.install()
    if options["keras_input"]:
        keras_input.install(lambda transcript: _send(transcript, holds=True))
        return
    loops.install()
    if options["moved_function"]:
        patched.prepare_tree = moved_calls.install(options["moved_function"], loops.with_exits)
    imports.after_import("torch", lambda torch: Session(torch, options).install())


def _stack() -> list[FrameType]:
    return call_path.inwards(sys._getframe())


class Session:
    """`options` is `AuditOptions` of `src/recording/audit.rs`."""

    def __init__(self, torch: ModuleType, options: dict[str, Any]) -> None:
        self._torch, self._options = torch, options
        self._loaders = Loaders(self._on_epoch, self._on_batch, self._ends)
        self._updates = Updates(torch, options["perturbs"])
        self._checkpoints = Checkpoints(options["earlier_optimizers"])
        self._is_compiling = training.compiling_test(torch)
        self._pid = self._rank = 0
        self._counts: dict[int, int] = {}
        self._has_optimizer = self._is_last_epoch = self._is_leaving = self._is_over = False
        self._first_cut: int | None = None
        self._precision: set[str] = set()
        #: The epochs that have given a batch since the last backward pass, and those that feed the next update.
        self._fetched: list[Epoch] = []
        self._feeding: list[Epoch] = []
        self._batch: dict[str, Any] | None = None
        self._training_loops: set[int] = set()
        self._depth = {"call": 0, "backward": 0, "step": 0}
        self._thread = threading.main_thread()

    def install(self) -> None:
        torch, optim = self._torch, sys.modules["torch.optim.optimizer"]
        seeds.install(torch)
        fetches.install(torch.utils.data._utils)
        self._loaders.install(torch.utils.data.dataloader)
        self._checkpoints.install(torch)
        importlib.import_module(".dropout", __package__).install()
        imports.after_import("torch._inductor.config", lambda config: setattr(config, "fallback_random", True))
        self._wrap(torch.nn.Module, "__init__", self._make_module)
        self._wrap(torch.nn.Module, "__call__", self._call)
        self._wrap(torch.autograd, "backward", self._backward)
        self._wrap(optim.Optimizer, "__init__", self._make_optimizer)
        self._wrap(getattr(torch.amp, "GradScaler", torch.cuda.amp.GradScaler), "scale", self._scale)
        optim.register_optimizer_step_pre_hook(self._before_step)
        optim.register_optimizer_step_post_hook(self._after_step)
        network.install(self._on_network)
        stop = guard_state.stop
        guard_state.stop = lambda message: self._conclude() if self._counts else stop(message)

    def _wrap(self, owner: object, name: str, wrapper: Around) -> None:
        is_compiling = self._is_compiling

        def wrapped(real: Around, /, *arguments: object, **keywords: object) -> Any:
            if is_compiling() or self._is_over or fetches.is_fetching() or seeds.in_worker():
                return real(*arguments, **keywords)
            return wrapper(real, *arguments, **keywords)

        hooks.around(owner, name, wrapped)

    @contextlib.contextmanager
    def _recording(self) -> Iterator[None]:
        """A fault in here must not pass for the script's."""
        try:
            with self._torch.no_grad():
                yield
        except Exception as error:
            link.fail_in_probe(error)

    def _show_progress(self) -> None:
        if self._pid != os.getpid():
            self._pid = os.getpid()
            importlib.import_module("multiprocessing.util")  # Its exit handler must come after ours.
            ending.note_exit_status()
            atexit.register(self._at_exit)
        if distributed := ranks.distributed():
            self._rank = distributed.get_rank()
        link.send("auditing", has_trained=bool(self._counts))

    def _make_module(
        self, real: Callable[..., None], module: pytorch.Module, *arguments: object, **keywords: object
    ) -> None:
        real(module, *arguments, **keywords)
        with contextlib.suppress(TypeError, AttributeError):  # It cannot be hashed, or not yet.
            self._updates.modules.add(module)

    def _make_optimizer(self, real: Callable[..., None], *arguments: object, **keywords: object) -> None:
        self._has_optimizer = True
        real(*arguments, **keywords)
        seeds.reseed("optimizer", len(self._updates.all))
        self._show_progress()

    def _scale(self, real: Around, scaler: Any, *arguments: object, **keywords: object) -> Any:
        scaled = real(scaler, *arguments, **keywords)
        self._updates.loss_scale = scaler.get_scale()
        return scaled

    def _call(self, real: Around, module: pytorch.Module, /, *arguments: object, **keywords: object) -> Any:
        torch = self._torch
        if torch.is_grad_enabled() and training.is_autocasting(torch):
            self._precision.add("autocast")
        is_elsewhere = threading.current_thread() is not self._thread
        if self._depth["call"] or self._depth["backward"] or is_elsewhere or next(module.parameters(), None) is None:
            return real(module, *arguments, **keywords)
        batch, self._batch = self._batch, None
        is_first = self._updates.inputs is None and torch.is_grad_enabled() and self._has_optimizer
        if batch is not None or is_first:
            with self._recording():
                inputs = sketch.fields([*arguments, *keywords.values()])
            self._updates.inputs = inputs if is_first else self._updates.inputs
        self._depth["call"] += 1
        try:
            result = real(module, *arguments, **keywords)
        finally:
            self._depth["call"] -= 1
        if batch is not None:
            with self._recording():
                batch.update(inputs=inputs, outputs=sketch.fields(result)[:2])
        return result

    def _backward(self, real: Around, tensors: object, *arguments: object, **keywords: object) -> Any:
        if self._depth["backward"]:
            return real(tensors, *arguments, **keywords)
        with self._recording():
            self._updates.note_loss(tensors)
        alive = [epoch for epoch in self._fetched[:-1] if epoch.iterator() is not None and not epoch.has_ended]
        for epoch in [*alive, *self._fetched[-1:]]:
            epoch.trains = True
            self._feeding += [epoch] * (epoch not in self._feeding)
        self._fetched = []
        self._depth["backward"] += 1
        try:
            real(tensors, *arguments, **keywords)
        finally:
            self._depth["backward"] -= 1
        if not self._has_optimizer:  # The script updates its weights by hand.
            with self._recording():
                self._updates.record([], [])
            self._on_update(0)
        return None

    def _before_step(self, optimizer: pytorch.Optimizer, arguments: Any, keywords: Any) -> None:
        if self._is_compiling():
            return
        self._depth["step"] += 1
        if self._depth["step"] == 1:
            with self._recording():
                self._updates.before(optimizer, any(map(callable, [*arguments[1:], *keywords.values()])))

    def _after_step(self, optimizer: pytorch.Optimizer, *_: object) -> None:
        if self._is_compiling():
            return
        self._depth["step"] -= 1
        if self._depth["step"]:
            return
        with self._recording():
            if not self._updates.after(optimizer):
                return
        index = next(index for index, each in enumerate(self._updates.optimizers) if each is optimizer)
        self._checkpoints.after_update(optimizer, index, self._counts.get(index, 0) + 1)
        self._on_update(index)

    def _on_update(self, optimizer: int) -> None:
        guard.note_model()
        self._thread, stack = threading.current_thread(), _stack()
        self._counts[optimizer] = self._counts.get(optimizer, 0) + 1
        for epoch in self._feeding:
            epoch.updates += 1
        self._training_loops = loops.around(stack)
        self._loaders.note_update()
        seeds.reseed("update", len(self._updates.all))
        self._show_progress()
        most = max(self._counts.values())
        if most >= (2 * _UPDATES if self._options["runs_ending"] else _UPDATES) or len(self._counts) > _UPDATES:
            self._conclude()
        if most >= _UPDATES:
            self._is_leaving = True
            loops.leave(stack)
        if self._options["runs_ending"] and (self._is_leaving or self._is_last_epoch):
            self._is_leaving |= not self._training_loops
            loops.stop_frameworks(stack)
        self._feeding = []

    def _on_epoch(self, loader: Loader) -> None:
        self._show_progress()
        done = len(loader.trained()) if self._has_optimizer or self._counts else len(loader.epochs)
        if done >= _EPOCHS - 1 and (self._options["runs_ending"] or not self._counts):
            self._is_last_epoch = bool(self._counts)
            loops.leave(_stack())

    def _on_batch(self, epoch: Epoch) -> None:
        self._batch = epoch.batches[-1] if epoch.delivered <= BATCHES else None
        if self._torch.is_grad_enabled():
            self._fetched = [*(each for each in self._fetched if each.loader is not epoch.loader), epoch]
        self._show_progress()

    def _ends(self, epoch: Epoch) -> bool:
        length = None
        with contextlib.suppress(Exception):
            length = len(epoch.loader if epoch.is_stream else epoch.iterator() or ())
        if not epoch.trains:
            is_whole = self._options["reads_others_whole"] or (length or _SHORT + 1) <= _SHORT
            return not is_whole and epoch.delivered >= BATCHES and self._can_end(epoch, length)
        has_updates = epoch.updates >= _IN_AN_EPOCH[0] or epoch.delivered >= _IN_AN_EPOCH[1]
        ends = epoch.delivered >= BATCHES and has_updates and self._can_end(epoch, length)
        if ends and self._first_cut is None:
            self._first_cut = len(self._updates.all)
        if (ends or epoch.delivered == length) and not self._options["runs_ending"]:
            is_last = epoch.number >= _EPOCHS - 1
            if is_last or not syntax.has_another_epoch(_stack()):
                self._conclude()
        return ends

    @staticmethod
    def _can_end(epoch: Epoch, length: int | None) -> bool:
        """The owner of an endless iterator turns a StopIteration into an error."""
        return (length is not None or epoch.is_stream) and loops.expects_an_end(_stack())

    def _on_network(self) -> None:
        if not self._counts or self._is_over or fetches.is_fetching() or self._pid != os.getpid():
            return
        epochs = [epoch for loader in self._loaders.all for epoch in loader.trained()[-1:]]
        is_open = any(epoch.iterator() is not None and not epoch.has_ended for epoch in epochs)
        if threading.current_thread() is not self._thread:
            if self._is_leaving or (epochs and not is_open) or not epochs:
                raise ConnectionError("stallcheck holds this back while it checks results")
        elif self._is_leaving or (epochs and not is_open) or not self._training_loops <= loops.around(_stack()):
            self._conclude()

    def _at_exit(self) -> None:
        if self._pid != os.getpid() or seeds.in_worker():
            return
        # A script that only prepares data is followed by the one that trains.
        if self._counts or self._has_optimizer or ending.failure() or self._updates.modules:
            self._conclude(has_ended=True, holds=bool(self._counts))

    def _conclude(self, has_ended: bool = False, holds: bool = True) -> Any:
        self._is_over = True
        error = ending.failure() if has_ended else None
        try:
            transcript = {
                "rank": self._rank,
                "has_ended": has_ended and not error,
                "error": error,
                "was_resuming": self._checkpoints.is_resuming,
                **self._model(),
                "unreached_loader": unreached.loader_call(self._loaders.made_at),
                "call_tickets": moved_calls.tickets(),
                "loaders": self._loaders.finish(),
            }
        except Exception as fault:
            link.fail_in_probe(fault)
        _send(transcript, holds)

    def _model(self) -> dict[str, Any]:
        torch, roots = self._torch, self._updates.roots()
        held = [each for optimizer in self._updates.optimizers for each in held_by(optimizer)]
        floats = [each for each in held if each.is_floating_point()]
        if any(each.is_cuda for each in held) and devices.uses_tf32(torch.backends.cuda.matmul):
            self._precision.add("tf32")
        weights = [(name, each) for root in roots for name, each in root.named_parameters()]
        return {
            "updates": self._updates.all,
            "first_cut": self._first_cut,
            "lower_precision": sorted(self._precision),
            "bits": min((torch.finfo(each.dtype).bits for each in floats), default=None),
            "on_gpu": any(each.device.type != "cpu" for each in held),
            "saved": self._checkpoints.saved,
            "optimizers": self._checkpoints.layouts,
            "may_resume": checkpoints.may_resume(),
            "needs_contiguous_weights": unreached.needs_contiguous_weights(
                {type(module).__name__ for module in list(self._updates.modules)}
            ),
            "weights_are_contiguous": all(each.is_contiguous() for _, each in weights if not each.is_sparse),
        }


def _send(transcript: dict[str, Any], holds: bool) -> None:
    path = os.path.join(process.folder, f"transcript-{os.getpid()}.json")
    try:
        with open(path, "wb") as file:
            file.write(json.dumps(transcript, ensure_ascii=False).encode(errors="replace"))
    except Exception as fault:
        link.fail_in_probe(fault)
    link.send("audited", path=path, has_trained=holds)
    if holds:
        _hold()


def _hold() -> NoReturn:
    """Until the other ranks have finished too. A launcher must not go on to its next line."""
    while True:
        link.send("auditing", has_trained=True)  # It ends the process once the supervisor has gone.
        threading.Event().wait(1.0)
