"""What the probe knows about this process. The write guard, which also runs alone, has `guard.state`."""

from __future__ import annotations

import os
import threading
from typing import TYPE_CHECKING, Any, Callable

from . import messages, pytorch

if TYPE_CHECKING:
    from .conductor import Conductor
    from .loaders.work import Meter


class Process:
    # A forked child gets new ones.
    conductor: Conductor
    meter: Meter

    def __init__(self) -> None:
        #: The run's private folder, where flag files carry news to processes that take no orders.
        self.folder = ""
        self.stream: Any = None
        self.stream_lock = threading.RLock()
        self._done_in: dict[str, int] = {}
        self.exit_status: object = None
        #: The thread that is looking at another's frames.
        self.looker: int | None = None
        #: The script's own, while the probe has it shortened.
        self.switch_interval = 0.005

        self.model: pytorch.Module | None = None
        self.model_seen_at = 0.0
        #: Called now and then with a model that keeps running, though nothing trains and no loader has been taken.
        self.on_idle_model: Callable[[pytorch.Module], None] | None = None
        #: Whether weights have been updated, or gradients computed.
        self.trains = False
        self.update_listeners: list[Callable[..., object]] = []
        self.is_fetching = False
        self.loader_selected_at: float | None = None
        #: From any loader, and updates too: any sign of progress.
        self.fetches = 0

        #: Keras or JAX, with the function that describes its model.
        self.other_framework: tuple[str, Callable[[], messages.ModelFacts]] | None = None
        #: What a layer really produced, once the step has been profiled on a GPU.
        self.activation_dtype: str | None = None
        #: How many parameters were looked at, their devices, and the dtype of the largest.
        self.placement: tuple[int, list[str], str | None] = (0, [], None)
        self.allocations_seen: int | None = None
        self.offloads = self.uses_autocast = False
        self.builds_graph: bool | None = None
        self.gradient_looks, self.gradient_look_is_due = 0, False

        #: That of torch.distributed, once the ranks have met.
        self.store: Any = None
        self.rank = self.meetings = 0
        self.world_size = self.supervisors = 1
        self.exchanges_gradients = True

        #: Whether the run has `--trace` at all. Without it, no fetch looks for its flag.
        self.wants_trace = False
        #: Of the training process, while it traces.
        self.spans: list[messages.Span] | None = None
        self.stepped_at = 0.0

    def is_first(self, action: str) -> bool:
        """True once in each process. A forked child inherits this object, but no threads."""
        done_in, self._done_in[action] = self._done_in.get(action), os.getpid()
        return done_in != os.getpid()


process = Process()
