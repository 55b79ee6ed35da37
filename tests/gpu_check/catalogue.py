"""Each row of the table, by its part."""

from __future__ import annotations

from typing import NamedTuple

from . import cases, checks
from .bench import Plant
from .cases import HEALTHY, Case, Trial, Verdict
from .checks import says, step_time
from .machine import Need

GPU = (Need.GPU,)


class Row(NamedTuple):
    name: str
    #: Or why nothing can plant it.
    case: Case | str
    needs: tuple[Need, ...] = ()


def plant(*words: str) -> Plant:
    return Plant(words)


def too_few_workers(name: str) -> Verdict:
    held = [step_time(0.15), checks.workers_may_help]
    return Verdict(plant(name), "data_loading", "too_few_workers", "--workers {workers}", checks=held)


def fed(what: Plant, *held: checks.Check, flags: tuple[str, ...] = ()) -> Verdict:
    """A step that keeps its device busy, and draws none of the causes that a misread device leads to."""
    never = ("host_overhead", "small_batches", "not_on_gpu", "gpu_shared", "gpu_memory_full", "frequent_sync")
    return Verdict(what, "compute", never=never, flags=flags, checks=list(held))


def compute(name: str, cause: str, fix: str = "--fixed", *held: checks.Check) -> Verdict:
    return Verdict(plant(name), "compute", cause, fix, checks=list(held))


ON_THE_GPU = (checks.limited_by("gpu"), step_time(0.1), checks.utilization, checks.model_takes_the_step)

PARTS: dict[str, list[Row]] = {
    # Nothing here depends on a quiet machine.
    "quick": [
        Row("slow-reads", Verdict(plant("SlowReads"), "data_loading", "too_few_workers", checks=[step_time(0.5)])),
        Row("well-fed", Verdict(HEALTHY, "compute", never=("too_few_workers",))),
    ],
    "readings": [
        Row("busy-gpu", fed(HEALTHY, *ON_THE_GPU, checks.memory, checks.idle_share), GPU),
        Row("trace", fed(HEALTHY, checks.trace_has_kernels, flags=("--trace",)), GPU),
        Row("accumulation", fed(plant("Accumulation"), step_time(0.15), checks.model_takes_the_step)),
        Row("tv-tensors", fed(plant("TypedTensors")), (Need.TORCHVISION,)),
        Row("short-epochs", Verdict(plant("ShortEpochs"), None, checks=[checks.busy_with_free_data]), GPU),
        Row("second-gpu", fed(HEALTHY.plus("--gpu", "1"), *ON_THE_GPU, checks.memory), (Need.TWO_GPUS,)),
        Row("cpu-offload", Verdict(plant("Offload"), "compute", never=("not_on_gpu",)), GPU),
        Row("synthetic-amp", cases.built_in_model, (*GPU, Need.TORCHVISION)),
        Row("free-threaded", fed(HEALTHY), (Need.FREE_THREADED,)),
    ],
    "loader": [
        Row("no-workers", too_few_workers("NoWorkers")),
        Row("many-cores", too_few_workers("WorkForManyCores"), (Need.MANY_CORES,)),
        Row("pinning-thread", too_few_workers("MuchToPin"), (*GPU, Need.MANY_CORES)),
        Row(
            "deep-queue",
            Verdict(plant("DeepQueue"), "data_loading", never=("memory_growth",), checks=[step_time(0.15)]),
        ),
        Row("data-on-gpu", Verdict(plant("DataOnGpu"), "data_loading", never=("too_few_workers",)), GPU),
        Row(
            "gpu-in-fetch",
            Verdict(plant("GpuInFetch"), "data_loading", checks=[says("too_few_workers", "First move .to(device)")]),
            GPU,
        ),
    ],
    "causes": [
        Row("not-on-gpu", compute("LeftOnCpu", "not_on_gpu"), GPU),
        Row("small-batches", compute("SmallBatches", "small_batches", "--fixed", checks.idle_share), GPU),
        Row("host-overhead", compute("Logging", "host_overhead")),
        Row("slow-transfer", compute("SlowTransfer", "slow_transfer"), GPU),
        Row("varying-shapes", compute("VaryingShapes", "varying_shapes"), GPU),
    ],
    "step": [
        Row(
            "frequent-sync",
            compute("FrequentSync", "frequent_sync", "--fixed", checks.names_the_syncing_line, checks.idle_share),
            GPU,
        ),
        Row("launch-blocking", compute("LaunchBlocking", "debug_mode", "", says("debug_mode", "LAUNCH_BLOCKING")), GPU),
        Row("no-mixed-precision", compute("Float32", "no_mixed_precision", ""), (Need.TENSOR_CORES,)),
        Row("no-tf32", compute("Float32", "no_tf32", "--change=tf32"), (Need.AMPERE,)),
        Row(
            "tf32-and-bfloat16",
            compute(
                "Float32Images",
                "no_mixed_precision",
                "--change=autocast",
                says("no_mixed_precision", "with TF32"),
                says("no_mixed_precision", "bfloat16"),
            ),
            (Need.AMPERE,),
        ),
    ],
    "precision": [
        Row("tune-tf32", Trial(plant("Float32"), "tf32", "no_tf32"), (Need.AMPERE,)),
        Row("tune-autocast", Trial(plant("Float32"), "autocast", "no_mixed_precision"), (Need.AMPERE,)),
        Row("tune-fused", Trial(plant("ManyParameters"), "fused_optimizer", "slow_optimizer")),
    ],
    "kernels": [
        Row("tune-channels-last", Trial(plant("Images"), "channels_last", "memory_layout")),
        Row("verify-cudnn", cases.Launches(plant("Images"), "cudnn_benchmark"), GPU),
        Row("tune-compile", Trial(plant("Unfused"), "compile", "not_compiled", budget="90s")),
    ],
    "sharing": [
        Row("busy-gpu-refused", cases.busy_gpu_is_refused, GPU),
        Row("other-gpu-busy", cases.free_gpu_beside_a_busy_one, (Need.TWO_GPUS,)),
        Row("gpu-shared", cases.shared_gpu, GPU),
        Row("windows-desktop", fed(HEALTHY), (*GPU, Need.WINDOWS)),
        Row("memory-spills", compute("MemoryFull", "gpu_memory_full", ""), (*GPU, Need.WINDOWS)),
        Row("memory-nearly-full", fed(plant("MemoryFull")), (*GPU, Need.NOT_WINDOWS)),
        Row("ecc-scrubbing", "it needs the driver to be loaded afresh"),
        Row("gpu-throttled", "it needs a hot card, or a change to its settings"),
        Row("card-numbering", "it needs two unlike cards that CUDA and NVML number differently"),
    ],
    "ranks": [
        Row(
            "straggler",
            Verdict(Plant(("Straggler",), 2), "data_loading", "straggler", "--fixed", checks=[checks.first_rank_waits]),
            (Need.RANKS,),
        ),
        Row(
            "communication", Verdict(Plant(("Communication",), 2), "compute", "communication", "--fixed"), (Need.RANKS,)
        ),
        Row("hung-rank", cases.hung_rank_is_named, (Need.RANKS,)),
    ],
}
