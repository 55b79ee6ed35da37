"""The ways to make each `Change` of `src/recording/change.rs`, from the most preferred to the least."""

from __future__ import annotations

import ast
import dataclasses
import os
import sys
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Callable

from ..state.watch import Shared, graph_of
from ..step import training
from . import cures, model_lines, settings, sites, sources
from .sources import last_name
from .trail import Argument, Trail
from .way import KINDS, Edit, Way

# Each that does not take costs a launch.
_MOST_OF_A_KIND = 3
_WORKERS = r"^(?!.*(?:persist|keep|init|seed|prefetch)).*(?:worker|jobs|(?<![a-z])nw\b)"


@dataclass
class Script:
    """What is known of the run."""

    loader: Any
    #: Inwards, to the model's call.
    route: list[tuple[Any, int, int]]
    changes: list[dict[str, Any]]
    shared: list[Shared] = dataclasses.field(default_factory=list)


def spell(script: Script) -> dict[str, Any]:
    """`Spellings` of `src/recording/spelling.rs`."""
    ways = [(change, _ways(script, change)) for change in script.changes]
    files = {edit.file for _, found in ways for way in found for edit in way.edits}
    return {
        "ways": [(change, list(map(dataclasses.asdict, found))) for change, found in ways],
        "files": {file: list(sources.content(file)) for file in files},
    }


def _ways(script: Script, change: dict[str, Any]) -> list[Way]:
    found: list[Way] = []
    try:
        for way in _SPELL[change["id"]](script, change.get("value")):
            # A notebook is started by Jupyter, and has neither a command line nor variables of its own.
            if way not in found and (way.edits or way.kind == "implied" or not sites.notebook):
                found.append(way)
    except Exception:  # The source is the user's, and can be anything. The change is then left to them.
        traceback.print_exc()
    kept = []
    for kind in KINDS:
        same = [way for way in found if way.kind == kind]
        # Those at the call itself are the surest.
        at_call = [way for way in same if way.at_call]
        kept += [way for way in same if not way.at_call][: _MOST_OF_A_KIND - bool(at_call)] + at_call[:_MOST_OF_A_KIND]
    return kept


def _loader_trail(script: Script, name: str, words: str, wanted: object) -> Trail:
    """A framework may have made the loader anew, from the user's and around the same data set."""
    trail, loader = Trail(words), script.loader
    made = [site for site in sites.found.values() if site.kind == "loader" and site.dataset == id(loader.dataset)]
    own = [site for site in made if site.made == id(loader)]
    is_direct = any((source := sources.of(site.stack[0].file)) and source.is_own for site in own)
    for site in own if is_direct else made:
        trail.follow_argument(site.stack, name, wanted)
    if not is_direct and not any(argument.given for argument in trail.arguments):
        for known in settings.known_names(trail):
            trail.follow_key(known, [], wanted)
    return trail


def _of_setting(trail: Trail, present: object, texts: list[str]) -> Iterator[Way]:
    yield from settings.ways(trail, present)
    yield from settings.as_new_argument(trail)
    yield from (settings.at_call(argument, text) for argument in trail.arguments[:1] for text in texts)
    # Where one function makes every loader, its caller can still single this one out.
    yield from (settings.at_call(argument, texts[-1]) for argument in trail.arguments[1:][-1:] if argument.given)


def _workers(script: Script, wanted: int) -> Iterator[Way]:
    trail = _loader_trail(script, "num_workers", _WORKERS, wanted)
    refused = [] if wanted else [edit for call in trail.arguments[:1] for edit in _without_workers(call)]
    sick = [each.value.path for each in script.shared if each.hazard in cures.CURABLE and wanted]
    cure = (
        next((cures.edits(call, script.shared, graph_of(script.loader)) for call in trail.arguments[:1]), None)
        if sick
        else None
    )
    for way in _of_setting(trail, script.loader.num_workers, [str(wanted)]):
        # The script's own `worker_init_fn` may be the cure already.
        if not sick or script.loader.worker_init_fn:
            yield dataclasses.replace(way, edits=way.edits + refused)
        if cure:
            yield dataclasses.replace(way, edits=way.edits + cure, cures=sick)


def _without_workers(argument: Argument) -> Iterator[Edit]:
    """PyTorch refuses these where there are none."""
    for keyword in argument.call.keywords:
        text = {"persistent_workers": "False", "prefetch_factor": "None"}.get(keyword.arg or "")
        if text and isinstance(keyword.value, ast.Constant) and keyword.value.value:
            yield argument.source.replace(keyword.value, text)


def _needing_workers(name: str, words: str, where_any: str) -> Callable[[Script, Any], Iterator[Way]]:
    """`where_any` keeps the script working for someone who sets the workers to 0 again."""

    def ways(script: Script, wanted: Any) -> Iterator[Way]:
        trail, workers = _loader_trail(script, name, words, wanted), _loader_trail(script, "num_workers", _WORKERS, 0)
        calls = [argument.call for argument in trail.arguments[:1]]
        counts = [(each.source, each.given) for each in workers.arguments if each.given and each.call in calls]
        named = [source.text_of(given) for source, given in counts if last_name(given)]
        present = [each.source.text_of(each.given) for each in trail.arguments[:1] if each.given]
        if not script.loader.num_workers and any(count in text for count in named for text in present):
            yield Way("implied")
        texts = [*(where_any.format(workers=count, value=wanted) for count in named), repr(wanted)]
        yield from _of_setting(trail, getattr(script.loader, name), texts)

    return ways


def _pin_memory(script: Script, wanted: bool) -> Iterator[Way]:
    return _of_setting(_loader_trail(script, "pin_memory", "pin_?mem|^pin$", wanted), not wanted, [repr(wanted)])


def _cap_threads(*_: object) -> Iterator[Way]:
    # The first would also hold a model on the CPU to one thread.
    computes_in_threads = sys.modules["torch"].get_num_threads() > 1 and any(
        each.device.type == "cpu" for each in training.parameters()
    )
    names = ["OMP_NUM_THREADS"] * (not computes_in_threads) + ["OPENCV_FOR_THREADS_NUM"] * ("cv2" in sys.modules)
    if names:
        yield Way("variable", variables=dict.fromkeys(names, "1"))


def _debug_off(_: Script, mode: str) -> Iterator[Way]:
    if mode == "launch_blocking":
        trail = Trail("CUDA_LAUNCH_BLOCKING")
        trail.follow_key("CUDA_LAUNCH_BLOCKING", [], False)
        if not trail.literals and os.environ.get("CUDA_LAUNCH_BLOCKING"):
            yield Way("variable", variables={"CUDA_LAUNCH_BLOCKING": "0"})
        yield from settings.ways(trail, True)
        return
    for site in (site for site in sites.found.values() if site.kind == mode):
        trail, caller = Trail("anomal" if mode == "anomaly" else "profil"), site.stack[0]
        trail.follow_conditions(site.stack)
        if "mode" in caller.parameters:
            trail.follow_argument(site.stack, "mode", False)
        yield from _of_setting(trail, True, ["False"])
        source = sources.of(caller.file)
        call = source.call_of(caller) if source and source.is_own else None
        if source and call and caller.callee == "detect_anomaly":
            off = source.replace(call, "torch.autograd.set_detect_anomaly(False)")
            yield Way("source", edits=[*source.import_torch(caller.namespace), off])


def _fused_optimizer(*_: object) -> Iterator[Way]:
    fusable = set(map(id, training.fusable()))
    at_calls = []
    # Before PyTorch 2.4 it raises on a CPU, and the script may be run on one too.
    is_for_cuda = sys.modules["torch"].__version__ < (2, 4)
    for site in (site for site in sites.found.values() if site.kind == "optimizer" and site.made in fusable):
        trail = Trail("fuse")
        trail.follow_argument(site.stack, "fused", True)
        yield from settings.ways(trail, False)
        # A class that a flag picks may have no fused form.
        named = (each for each in trail.arguments[:1] if last_name(each.call.func) in training.FUSABLE)
        for argument in named:
            value = "torch.cuda.is_available()" if is_for_cuda else "True"
            imports = argument.source.import_torch(sources.own()[argument.source]) if is_for_cuda else []
            at_calls += [*imports, *settings.at_call(argument, value).edits]
    if at_calls:
        yield Way("source", edits=at_calls)


def _freeze_unheld(*_: object) -> Iterator[Way]:
    if not model_lines.may_need_gradients_later():
        yield from model_lines.freezing()


def _by_name(names: str) -> Iterator[Way]:
    """Where the script has a switch of its own for this, and it is off."""
    trail = Trail("|".join(f"^{name}$" for name in names.split()))
    for name in names.split():
        trail.follow_key(name, [], True)
    yield from settings.ways(trail, False)
    yield from settings.as_new_argument(trail)


def _as_line(names: str, lines: model_lines.Lines) -> Callable[[Script, Any], Iterator[Way]]:
    def ways(*_: object) -> Iterator[Way]:
        yield from _by_name(names)
        yield from model_lines.before_optimizer(lines)

    return ways


def _cudnn_benchmark(script: Script, value: object) -> Iterator[Way]:
    """A script that turns it off in so many words wants runs that repeat."""
    if not any(last_name(node) == "benchmark" for source in sources.own() for node in source.nodes):
        yield from _as_line("cudnn_benchmark", lambda _: ["torch.backends.cudnn.benchmark = True"])(script, value)


def _autocast(script: Script, _: object) -> Iterator[Way]:
    yield from _by_name("bf16 use_bf16 amp use_amp autocast mixed_precision")
    yield from model_lines.under_autocast(script.route)


_SPELL: dict[str, Callable[[Script, Any], Iterator[Way]]] = {
    "workers": _workers,
    "persistent_workers": _needing_workers("persistent_workers", "persist|keep_?(?:worker|alive)", "{workers} > 0"),
    "prefetch_factor": _needing_workers("prefetch_factor", "prefetch_?factor", "{value} if {workers} else None"),
    "pin_memory": _pin_memory,
    "cap_threads": _cap_threads,
    "debug_off": _debug_off,
    "freeze_unheld": _freeze_unheld,
    "fused_optimizer": _fused_optimizer,
    "channels_last": _as_line(
        "channels_last use_channels_last", model_lines.on_each(training.roots, "to(memory_format=torch.channels_last)")
    ),
    "cudnn_benchmark": _cudnn_benchmark,
    "tf32": _as_line("tf32 allow_tf32 use_tf32", lambda _: ['torch.set_float32_matmul_precision("high")']),
    "autocast": _autocast,
    # Unlike torch.compile(model), this keeps the keys of its checkpoints.
    "compile": _as_line(
        "compile torch_compile use_compile compile_model", model_lines.on_each(training.compilable, "compile()")
    ),
    "trim_padding": lambda *_: iter(()),
}
