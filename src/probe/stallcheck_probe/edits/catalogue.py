"""The edits that make each change of `src/fixes`, from the most preferred to the least."""

from __future__ import annotations

import ast
import dataclasses
import os
import platform
import sys
import traceback
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Callable, cast

from .. import ending, messages, origins
from ..state.watch import Shared, graph_of
from ..step import training
from . import (
    bookkeeping,
    caching,
    copies,
    cures,
    drafting,
    fetch_trace,
    keras_input,
    memoising,
    model_lines,
    monai_cache,
    pipeline_cache,
    prefetching,
    settings,
    sites,
    sources,
)
from .backward_slice import Argument, BackwardSlice
from .edit import Declined, Edit, Replacement
from .sources import last_name

_WORKERS = r"^(?!.*(?:persist|keep|init|seed|prefetch)).*(?:worker|jobs|(?<![a-z])nw\b)"
_FAULTS_OF_EACH_PAGE = 4


@dataclass
class Script:
    """What is known of the run."""

    loader: Any
    #: Inwards, to the model's call.
    call_path: list[tuple[Any, int, int]]
    changes: list[messages.Change]
    shared: list[Shared] = dataclasses.field(default_factory=list)
    #: The call of a hand-written loader that is under way.
    making: object = None


def find_edits(script: Script) -> messages.FoundEdits:
    found = [(change, *_edits(script, change)) for change in script.changes]
    fetch_trace.forget()
    files = {each.file for _, edits, _ in found for edit in edits for each in edit.replacements}
    return {
        "changes": [
            {
                "change": change,
                "edits": [cast("messages.Edit", dataclasses.asdict(each)) for each in edits],
                "error": error,
            }
            for change, edits, error in found
        ],
        "checksums": {file: zlib.crc32(sources.content(file)) for file in files if os.path.exists(file)},
        "configs": [{"path": file, "is_own": origins.is_own(file)} for file in settings.config_files()],
    }


def _edits(script: Script, change: messages.Change) -> tuple[list[Edit], str | None]:
    found: list[Edit] = []
    try:
        for edit in _FINDERS[change["id"]](script, change.get("value")):
            # A notebook is started by Jupyter, and has neither a command line nor variables of its own.
            if edit.kind not in ("flag", "variable") or not sites.notebook:
                found.append(edit)
    except Declined as reason:
        return found, str(reason)
    except Exception as error:  # The source is the user's, and can be anything.
        traceback.print_exc()
        return found, f"stallcheck failed while it traced the setting through your code: {ending.last_line(error)}"
    return found, None


def _loader_leads(script: Script, name: str, words: str, wanted: object) -> BackwardSlice:
    """A framework may have made the loader anew, from the user's and around the same data set."""
    leads, loader = BackwardSlice(words), script.loader
    made = [site for site in sites.found.values() if site.kind == "loader" and site.dataset == id(loader.dataset)]
    own = [site for site in made if site.made == id(loader)]
    is_direct = any((source := sources.of(site.stack[0].file)) and source.is_own for site in own)
    for site in own if is_direct else made:
        leads.follow_argument(site.stack, name, wanted)
    if not is_direct and not any(argument.given for argument in leads.arguments):
        for known in settings.known_names(leads):
            leads.follow_key(known, [], wanted)
    return leads


def _of_setting(leads: BackwardSlice, present: object, texts: list[str]) -> Iterator[Edit]:
    yield from settings.edits(leads, present)
    yield from settings.as_new_argument(leads)
    yield from (settings.at_call(argument, text) for argument in leads.arguments[:1] for text in texts)
    # Where one function makes every loader, its caller can still single this one out.
    yield from (settings.at_call(argument, texts[-1]) for argument in leads.arguments[1:][-1:] if argument.given)


def _workers(script: Script, wanted: int) -> Iterator[Edit]:
    leads = _loader_leads(script, "num_workers", _WORKERS, wanted)
    refused = [] if wanted else [replacement for call in leads.arguments[:1] for replacement in _without_workers(call)]
    sick = [each.value.path for each in script.shared if each.hazard in cures.CURABLE and wanted]
    cure = (
        next((cures.replacements(call, script.shared, graph_of(script.loader)) for call in leads.arguments[:1]), None)
        if sick
        else None
    )
    for edit in _of_setting(leads, script.loader.num_workers, [str(wanted)]):
        # The script's own `worker_init_fn` may be the cure already.
        if not sick or script.loader.worker_init_fn:
            yield dataclasses.replace(edit, replacements=edit.replacements + refused)
        if cure:
            yield dataclasses.replace(edit, replacements=edit.replacements + cure, cures=sick)


def _without_workers(argument: Argument) -> Iterator[Replacement]:
    """PyTorch refuses these where there are none."""
    for keyword in argument.call.keywords:
        text = {"persistent_workers": "False", "prefetch_factor": "None"}.get(keyword.arg or "")
        if text and isinstance(keyword.value, ast.Constant) and keyword.value.value:
            yield argument.source.replace(keyword.value, text)


def _needing_workers(name: str, words: str, where_any: str) -> Callable[[Script, Any], Iterator[Edit]]:
    """`where_any` keeps the script working for someone who sets the workers to 0 again."""

    def edits(script: Script, wanted: Any) -> Iterator[Edit]:
        leads, workers = _loader_leads(script, name, words, wanted), _loader_leads(script, "num_workers", _WORKERS, 0)
        calls = [argument.call for argument in leads.arguments[:1]]
        counts = [(each.source, each.given) for each in workers.arguments if each.given and each.call in calls]
        named = [source.text_of(given) for source, given in counts if last_name(given)]
        present = [each.source.text_of(each.given) for each in leads.arguments[:1] if each.given]
        if not script.loader.num_workers and any(count in text for count in named for text in present):
            yield Edit("implied")
        texts = [*(where_any.format(workers=count, value=wanted) for count in named), repr(wanted)]
        yield from _of_setting(leads, getattr(script.loader, name), texts)

    return edits


def _pin_memory(script: Script, wanted: bool) -> Iterator[Edit]:
    return _of_setting(_loader_leads(script, "pin_memory", "pin_?mem|^pin$", wanted), not wanted, [repr(wanted)])


def _cap_threads(*_: object) -> Iterator[Edit]:
    # The first would also hold a model on the CPU to one thread.
    computes_in_threads = sys.modules["torch"].get_num_threads() > 1 and any(
        each.device.type == "cpu" for each in training.parameters()
    )
    names = ["OMP_NUM_THREADS"] * (not computes_in_threads) + ["OPENCV_FOR_THREADS_NUM"] * ("cv2" in sys.modules)
    if names:
        yield Edit("variable", variables=dict.fromkeys(names, "1"))


def _debug_off(_: Script, mode: str) -> Iterator[Edit]:
    if mode == "launch_blocking":
        leads = BackwardSlice("CUDA_LAUNCH_BLOCKING")
        leads.follow_key("CUDA_LAUNCH_BLOCKING", [], False)
        if not leads.literals and os.environ.get("CUDA_LAUNCH_BLOCKING"):
            yield Edit("variable", variables={"CUDA_LAUNCH_BLOCKING": "0"})
        yield from settings.edits(leads, True)
        return
    for site in (site for site in sites.found.values() if site.kind == mode):
        leads, caller = BackwardSlice("anomal" if mode == "anomaly" else "profil"), site.stack[0]
        leads.follow_conditions(site.stack)
        if "mode" in caller.parameters:
            leads.follow_argument(site.stack, "mode", False)
        yield from _of_setting(leads, True, ["False"])
        source = sources.of(caller.file)
        call = source.call_of(caller) if source and source.is_own else None
        if source and call and caller.callee == "detect_anomaly":
            off = source.replace(call, "torch.autograd.set_detect_anomaly(False)")
            yield Edit("source", replacements=[*source.import_torch(caller.namespace), off])


def _fused_optimizer(*_: object) -> Iterator[Edit]:
    fusable = set(map(id, training.fusable()))
    at_calls = []
    # Before PyTorch 2.4 it raises on a CPU, and the script may be run on one too.
    is_for_cuda = sys.modules["torch"].__version__ < (2, 4)
    for site in (site for site in sites.found.values() if site.kind == "optimizer" and site.made in fusable):
        leads = BackwardSlice("fuse")
        leads.follow_argument(site.stack, "fused", True)
        yield from settings.edits(leads, False)
        # A class that a flag picks may have no fused form.
        named = (each for each in leads.arguments[:1] if last_name(each.call.func) in training.FUSABLE)
        for argument in named:
            value = "torch.cuda.is_available()" if is_for_cuda else "True"
            imports = argument.source.import_torch(sources.own()[argument.source]) if is_for_cuda else []
            at_calls += [*imports, *settings.at_call(argument, value).replacements]
    if at_calls:
        yield Edit("source", replacements=at_calls)


def _freeze_untrained(*_: object) -> Iterator[Edit]:
    if not model_lines.may_need_gradients_later():
        yield from model_lines.freezing()


def _by_name(names: str) -> Iterator[Edit]:
    """Where the script has a switch of its own for this, and it is off."""
    leads = BackwardSlice("|".join(f"^{name}$" for name in names.split()))
    for name in names.split():
        leads.follow_key(name, [], True)
    yield from settings.edits(leads, False)
    yield from settings.as_new_argument(leads)


def _as_line(names: str, lines: model_lines.Lines) -> Callable[[Script, Any], Iterator[Edit]]:
    def edits(*_: object) -> Iterator[Edit]:
        yield from _by_name(names)
        yield from model_lines.before_optimizer(lines)

    return edits


def _cudnn_benchmark(script: Script, value: object) -> Iterator[Edit]:
    """A script that turns it off in so many words wants runs that repeat."""
    if not any(last_name(node) == "benchmark" for source in sources.own() for node in source.nodes):
        yield from _as_line("cudnn_benchmark", lambda _: ["torch.backends.cudnn.benchmark = True"])(script, value)


def _autocast(script: Script, _: object) -> Iterator[Edit]:
    yield from _by_name("bf16 use_bf16 amp use_amp autocast mixed_precision")
    yield from model_lines.under_autocast(script.call_path)


def _changed_by_loop(script: Script) -> set[str]:
    return {each.value.name for each in script.shared if each.hazard in ("epoch_state", "step_state")}


def _keep_freed_memory(*_: object) -> Iterator[Edit]:
    """Only where glibc keeps giving pages back to the kernel, and faulting them in again."""
    if sys.platform == "linux" and platform.libc_ver()[0] == "glibc":
        import resource

        used, names = resource.getrusage(resource.RUSAGE_SELF), ("MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_")
        refaults = used.ru_minflt * resource.getpagesize() > _FAULTS_OF_EACH_PAGE * used.ru_maxrss * 1024
        if refaults and not any(map(os.environ.get, names)):
            yield Edit("variable", variables=dict.fromkeys(names, "4000000000"))


_FINDERS: dict[str, Callable[[Script, Any], Iterator[Edit]]] = {
    "cache_samples": lambda script, _: caching.edits(script.loader, _changed_by_loop(script)),
    "cache_dataset": lambda script, _: monai_cache.edits(script.loader, _changed_by_loop(script)),
    "cache_pipeline": lambda *_: pipeline_cache.edits(),
    "memoise": lambda script, _: memoising.edits(script.loader),
    "prefetch": lambda script, workers: prefetching.edits(script.making, workers),
    "keras_input": lambda _, wanted: keras_input.edits(wanted),
    "smaller_copy": lambda _, value: copies.edits(value["folder"], value.get("short_side") or value["sample_rate"]),
    "draft_decoding": lambda script, short_side: drafting.edits(script.loader, short_side),
    "model_threads": lambda _, count: iter([Edit("variable", variables={"OMP_NUM_THREADS": str(count)})]),
    "keep_freed_memory": _keep_freed_memory,
    "workers": _workers,
    "persistent_workers": _needing_workers("persistent_workers", "persist|keep_?(?:worker|alive)", "{workers} > 0"),
    "prefetch_factor": _needing_workers("prefetch_factor", "prefetch_?factor", "{value} if {workers} else None"),
    "pin_memory": _pin_memory,
    "cap_threads": _cap_threads,
    "debug_off": _debug_off,
    "housekeeping": bookkeeping.housekeeping,
    "merge_groups": bookkeeping.merge_groups,
    "freeze_unheld": _freeze_untrained,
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
}
