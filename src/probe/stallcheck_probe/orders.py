"""Reports each window to the supervisor, and carries out the orders that come back."""

from __future__ import annotations

import math
import sys
from time import perf_counter
from typing import TYPE_CHECKING

from . import describe, heartbeat, link, messages, quick_turns, ranks
from .changes.trial import Trial
from .loaders import work
from .loaders.fetcher import Fetcher
from .loaders.selection import Selection
from .loaders.source import Epoch, InlineSource
from .loaders.torch_source import TorchSource
from .loop.clock import StepClock
from .loop.drain import drain
from .loop.early_end import EarlyEnd
from .loop.history import fixed_work
from .loop.search import Search
from .loop.window import Window
from .process import process
from .step import call_path, devices, syntax
from .step.profile import StepProfile
from .step.task import Task

if TYPE_CHECKING:
    from .changes.step_trial import StepTrial


class Orders:
    def __init__(self, selection: Selection, fetcher: Fetcher, clock: StepClock, trial: Trial, search: Search) -> None:
        self._selection, self._fetcher, self._clock, self._trial = selection, fetcher, clock, trial
        self._search = search
        self.profile: StepProfile | None = None
        self.early_end: EarlyEnd | None = None
        self._facts_sent: messages.Facts = {}
        self._profiling_loader = False
        self._step_trial: StepTrial | None = None
        # With the stage that its steps run in.
        self._task: tuple[Task, messages.Stage] | None = None

    def first_window(self, epoch: Epoch, iterator: object) -> Window:
        """Says that the training loader is found."""
        devices.synchronize()
        epoch.source.examine()
        first = epoch.source.first_batch_seconds
        has_loader = isinstance(epoch.source, TorchSource)
        rank, self._clock.shortest_epoch = ranks.meet(epoch.length, has_loader, patience=10 + 3 * first)
        self._facts_sent = self._facts(epoch)
        heartbeat.start()
        self._clock.pauses.start()
        order = link.ask("ready", facts=self._facts_sent, first_batch_seconds=first, rank=rank)
        return self._obey(order, epoch, iterator, perf_counter())

    def next_window(self, closing: Window, epoch: Epoch, iterator: object) -> Window:
        devices.synchronize()
        ended = perf_counter()
        if self.profile:
            self.profile.finish()
            self.profile = None
        if self._task:
            return self._go_on(self._task, closing.times(ended), epoch, iterator)
        return self._obey(self._report(closing, epoch, ended), epoch, iterator, ended)

    def _go_on(
        self, task: tuple[Task, messages.Stage], times: messages.Times | None, epoch: Epoch, iterator: object
    ) -> Window:
        work, stage = self._task = task
        try:
            steps = next(work) if times is None else work.send(times)
        except StopIteration as end:
            self._task = None
            order = link.ask("step_changed", **end.value) if end.value else link.ask("profiled")
            return self._obey(order, epoch, iterator, perf_counter())
        run: messages.Run = {
            "stage": stage,
            "batches": steps,
            "discard": 0,
            "profile": False,
            "continues": False,
            "alone": False,
        }
        return self._open(run, epoch, iterator, 0.0)

    def _change_step(self, order: messages.ChangeStepOrder, epoch: Epoch) -> Task:
        from .changes.step_trial import StepTrial  # Most runs need none of it.

        trial = self._step_trial = self._step_trial or StepTrial(epoch.source)
        if check := order["check"]:
            return (yield from trial.check(order["changes"], check["allowed"], check["patience"]))
        yield from trial.change_to(order["changes"])
        return {"failure": trial.take_failure(), "first_step": 0.0}

    def _task_for(
        self, order: messages.Order, epoch: Epoch, iterator: object, drained: object
    ) -> tuple[Task, messages.Stage]:
        stage: messages.Stage = "full_step" if isinstance(epoch.source, InlineSource) else "cached_batch"
        if order["order"] == "change_step":
            return self._change_step(order, epoch), stage
        if order["order"] == "compare":
            from .waste.comparing import Comparing

            def fetch() -> object:
                with epoch.draining():
                    return self._fetcher.fetch(epoch, epoch.to_drain(drained))

            comparing = Comparing(order, epoch, iterator, fetch, self._clock.pauses.history)
            self._profile_loader(epoch, wanted=False)
            # Replayed batches would make all work look repeated.
            return comparing.run(), stage if order["scope"] == "piles" else "full_step"
        from .step import anatomy, timeline

        if order["order"] == "trace":
            return timeline.trace(order["steps"]), "full_step"
        assert order["order"] == "dissect"
        return anatomy.dissect(order["steps"], self._facts_sent["model"].get("compiled", False)), stage

    def _facts(self, epoch: Epoch) -> messages.Facts:
        facts = describe.facts(self._selection, epoch, self._clock.counter.fetches_per_step)
        facts["loader"]["appointments"] = self._search.scheduled_work
        facts["model"]["has_no_modules"] = self._search.model_has_no_modules
        return facts

    # Each call that lets go of the GIL would give a loading thread 5 ms of work that no window counts.
    @quick_turns.meanwhile()
    def _report(self, window: Window, epoch: Epoch, ended: float) -> messages.Order:
        if isinstance(epoch.source, InlineSource):
            process.meter.add(window.steps)
        if stacks := epoch.source.report_work():
            link.send("profile", loader_stacks=stacks)
        process.meter.flush()
        if error := self._trial.take_error():
            return link.ask("configured", error=error)
        if self._step_trial and (failure := self._step_trial.take_failure()):
            return link.ask("step_changed", failure=failure, first_step=0.0)
        facts = self._facts_sent if self._trial.active or self._step_trial else self._facts(epoch)
        changed, self._facts_sent = facts != self._facts_sent, facts
        position = round(epoch.delivered / self._clock.counter.fetches_per_step)
        times: messages.Times = {**window.times(ended), "position": position, "step": self._clock.counter.steps}
        times["fixed_work"] = fixed_work()
        return link.ask("window", times=times, facts=facts if changed else None)

    def _obey(self, order: messages.Order, epoch: Epoch, iterator: object, edge: float) -> Window:
        """Carries out orders until one needs the training loop, and returns the window that it opens."""
        drained = iterator  # `loader_only` goes on to iterators of its own.
        while True:
            if order["order"] == "configure":
                order = link.ask("configured", error=self._configure(order, epoch, iterator))
            elif order["order"] == "publish" or order["order"] == "collect":
                order = link.ask("relayed", **ranks.relay(order))
            elif order["order"] == "find_edits":
                order = link.ask("found_edits", **self._find_edits(order["changes"], epoch, iterator))
            elif order["order"] == "end_epoch" or order["order"] == "foresee_epoch_end":
                order = self._end_epoch(epoch, order["patience"] if order["order"] == "end_epoch" else None)
            elif order["order"] != "run":
                return self._go_on(self._task_for(order, epoch, iterator, drained), None, epoch, iterator)
            elif order["stage"] != "loader_only":
                return self._open(order, epoch, iterator, edge)
            else:
                window = self._open(order, epoch, drained, edge)
                drained = drain(self._fetcher, window, self._clock.restart, epoch, drained)
                edge = perf_counter()
                order = self._report(window, epoch, edge)

    def _find_edits(self, changes: list[messages.Change], epoch: Epoch, iterator: object) -> messages.FoundEdits:
        from .edits import catalogue

        source = epoch.source
        loader, shared = (source.loader, source.shared) if isinstance(source, TorchSource) else (None, [])
        followed = self._clock.pauses.call_path
        to_model, making = followed.to_model if followed else [], getattr(epoch, "start", iterator)
        return catalogue.find_edits(catalogue.Script(loader, to_model, changes, shared, making))

    def _end_epoch(self, epoch: Epoch, patience: float | None) -> messages.Order:
        """Raises into the loop where that is safe and there is time to wait, and otherwise says why not."""
        outlook = epoch.outlook() or syntax.epoch_end(call_path.inwards(sys._getframe()))
        if patience is None or outlook != "safe" or not epoch.ends_by_stopping:
            return link.ask("epoch_not_ended", is_bare=outlook == "nothing" and epoch.ends_by_stopping)
        self._profile_loader(epoch, wanted=False)
        self.early_end = EarlyEnd(self._clock, epoch, patience)
        raise StopIteration

    def _profile_loader(self, epoch: Epoch, wanted: bool) -> None:
        if self._profiling_loader != wanted:
            self._profiling_loader = wanted
            link.set_flag(work.PROFILE_FLAG, wanted)
            epoch.source.profile(wanted)
            if not wanted:
                process.meter.stop_sampling()

    def _open(self, order: messages.Run, epoch: Epoch, iterator: object, edge: float) -> Window:
        ranks.exchange_gradients(not order["alone"])
        if order["discard"] or order["stage"] != "full_step":
            self._clock.restart.batches_left = 0
        depths = {source: source.queue_depth() for source in self._selection.companions}
        self._clock.discard_from_companions = depths if order["discard"] else {}
        draining = order["stage"] == "loader_only"
        self._profile_loader(epoch, wanted=draining and order["profile"])
        self._fetcher.discard(epoch, iterator, min(order["discard"], epoch.source.queue_depth()))
        if order["profile"] and not draining:
            if devices.cuda():
                counter = self._clock.counter
                order["batches"] = max(order["batches"], 2 * math.ceil(counter.steps / max(counter.updates, 1)))
            self.profile = StepProfile(
                order["batches"], self._clock.pauses.call_path, isinstance(epoch.source, InlineSource)
            )
        return Window(
            order["stage"],
            order["batches"],
            edge if order["continues"] else perf_counter(),
            self._clock.counter.fetches_per_step,
        )

    def _configure(self, order: messages.ConfigureOrder, epoch: Epoch, iterator: object) -> str | None:
        start_seconds = self._trial.begin(epoch, iterator, order["changes"])
        if start_seconds is not None:
            self._clock.restart.begin(start_seconds, epoch.source.workers(), epoch.length)
        return self._trial.take_error()
