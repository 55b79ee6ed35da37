# Generated from src/protocol by `UPDATE_MESSAGES=1 cargo test --test messages`. Only mypy reads it.

from typing import Literal, Protocol, TypedDict, overload

from typing_extensions import NotRequired, TypeAlias, Unpack

class Arithmetic(TypedDict):
    float32_peak: NotRequired[float | None]
    flops: NotRequired[float]
    peak: NotRequired[float | None]
    precision: NotRequired[str | None]

class Ask(Protocol):
    @overload
    def __call__(self, event: Literal["hello"], /, **fields: Unpack[HelloEvent]) -> Order: ...
    @overload
    def __call__(self, event: Literal["hello_for_heartbeats"], /, **fields: Unpack[HelloForHeartbeatsEvent]) -> Order: ...
    @overload
    def __call__(self, event: Literal["ready"], /, **fields: Unpack[ReadyEvent]) -> Order: ...
    @overload
    def __call__(self, event: Literal["window"], /, **fields: Unpack[WindowEvent]) -> Order: ...
    @overload
    def __call__(self, event: Literal["hold"], /, **fields: Unpack[HoldEvent]) -> Order: ...
    @overload
    def __call__(self, event: Literal["configured"], /, **fields: Unpack[ConfiguredEvent]) -> Order: ...
    @overload
    def __call__(self, event: Literal["step_changed"], /, **fields: Unpack[StepChangedEvent]) -> Order: ...
    @overload
    def __call__(self, event: Literal["profiled"], /, **fields: Unpack[ProfiledEvent]) -> Order: ...
    @overload
    def __call__(self, event: Literal["found_edits"], /, **fields: Unpack[FoundEditsEvent]) -> Order: ...
    @overload
    def __call__(self, event: Literal["relayed"], /, **fields: Unpack[RelayedEvent]) -> Order: ...
    @overload
    def __call__(self, event: Literal["heartbeat"], /, **fields: Unpack[HeartbeatEvent]) -> Order: ...
    @overload
    def __call__(self, event: Literal["workers"], /, **fields: Unpack[WorkersEvent]) -> Order: ...
    @overload
    def __call__(self, event: Literal["work"], /, **fields: Unpack[WorkEvent]) -> Order: ...
    @overload
    def __call__(self, event: Literal["profile"], /, **fields: Unpack[ProfileEvent]) -> Order: ...
    @overload
    def __call__(self, event: Literal["spans"], /, **fields: Unpack[SpansEvent]) -> Order: ...
    @overload
    def __call__(self, event: Literal["skipped_image"], /, **fields: Unpack[SkippedImageEvent]) -> Order: ...
    @overload
    def __call__(self, event: Literal["guard"], /, **fields: Unpack[GuardEvent]) -> Order: ...
    @overload
    def __call__(self, event: Literal["candidates"], /, **fields: Unpack[CandidatesEvent]) -> Order: ...
    @overload
    def __call__(self, event: Literal["epoch_ended"], /, **fields: Unpack[EpochEndedEvent]) -> Order: ...
    @overload
    def __call__(self, event: Literal["epoch_not_ended"], /, **fields: Unpack[EpochNotEndedEvent]) -> Order: ...
    @overload
    def __call__(self, event: Literal["auditing"], /, **fields: Unpack[AuditingEvent]) -> Order: ...
    @overload
    def __call__(self, event: Literal["audited"], /, **fields: Unpack[AuditedEvent]) -> Order: ...
    @overload
    def __call__(self, event: Literal["stepped"], /, **fields: Unpack[SteppedEvent]) -> Order: ...
    @overload
    def __call__(self, event: Literal["failed"], /, **fields: Unpack[FailedEvent]) -> Order: ...
    @overload
    def __call__(self, event: Literal["finished"], /, **fields: Unpack[FinishedEvent]) -> Order: ...
    @overload
    def __call__(self, event: Literal["not_started"], /, **fields: Unpack[NotStartedEvent]) -> Order: ...
    @overload
    def __call__(self, event: Literal["exited"], /, **fields: Unpack[ExitedEvent]) -> Order: ...

class AuditedEvent(TypedDict):
    has_trained: bool
    path: str

class AuditingEvent(TypedDict):
    has_trained: bool

class AutocastToggle(TypedDict):
    id: Literal["autocast"]

class Cache(TypedDict):
    bytes: float
    filling: float
    folder: NotRequired[str | None]

class Calls(TypedDict):
    are_detailed: NotRequired[bool]
    changed_on_revisit: NotRequired[int]
    conflicts: NotRequired[int]
    count: NotRequired[int]
    draws: NotRequired[bool]
    inputs: NotRequired[int]
    per_batch: NotRequired[float]
    rates: NotRequired[tuple[int, int] | None]
    results: NotRequired[int]
    revisits: NotRequired[int]
    site: NotRequired[Site]
    unreadable: NotRequired[int]

class Candidate(TypedDict):
    name: str
    place: Place
    share: float

class CandidatesEvent(TypedDict):
    at: NotRequired[Place | None]
    candidates: list[Candidate]

class CapThreadsToggle(TypedDict):
    id: Literal["cap_threads"]

class Change(TypedDict):
    id: str
    value: NotRequired[object]

class ChangeStepOrder(TypedDict):
    changes: list[Toggle]
    check: NotRequired[Check | None]
    order: Literal["change_step"]

class ChannelsLastToggle(TypedDict):
    id: Literal["channels_last"]

class Check(TypedDict):
    allowed: Tolerance
    patience: float

class CollectOrder(TypedDict):
    key: str
    order: Literal["collect"]

class Compare(TypedDict):
    scope: Scope
    seconds: float
    sites: list[Site]
    steps: int

class CompareOrder(Compare):
    order: Literal["compare"]

class Comparisons(TypedDict):
    batches_are_constant: NotRequired[bool]
    calls: NotRequired[list[Calls]]
    frozen: NotRequired[list[FrozenModule]]
    lines: NotRequired[list[LineOverTime]]
    outputs: NotRequired[list[Outputs]]
    piles: NotRequired[list[Pile]]
    samples_are_fixed: NotRequired[bool]

class CompileToggle(TypedDict):
    id: Literal["compile"]

class ConfigFile(TypedDict):
    is_own: bool
    path: str

class ConfigKey(TypedDict):
    is_for_fire: bool
    name: str
    path: list[str]
    wanted: object

class ConfigureOrder(TypedDict):
    changes: list[Toggle]
    order: Literal["configure"]

class ConfiguredEvent(TypedDict):
    error: NotRequired[str | None]

class Copy(TypedDict):
    destination: str
    source: str
    written: str

DebugMode: TypeAlias = Literal["anomaly", "launch_blocking", "profiler"]

class DebugOffToggle(TypedDict):
    id: Literal["debug_off"]
    value: DebugMode

class DebugSwitch(TypedDict):
    mode: DebugMode
    place: NotRequired[Place | None]

class DiffersTrialFailure(TypedDict):
    differs: DiffersTrialFailureDiffers

class DiffersTrialFailureDiffers(TypedDict):
    loss: float
    weights: float

class Dispatch(TypedDict):
    draws: NotRequired[float]
    pinning: NotRequired[float]
    received: NotRequired[float]
    receiving: NotRequired[float]
    sampler: NotRequired[float]
    sampler_starts: NotRequired[list[float]]

class DissectOrder(TypedDict):
    order: Literal["dissect"]
    steps: int

class Edit(TypedDict):
    arguments: list[str]
    at_call: bool
    cache: NotRequired[Cache | None]
    config_key: NotRequired[ConfigKey | None]
    copy: NotRequired[Copy | None]
    cures: list[str]
    extraction: NotRequired[list[Replacement]]
    kind: EditKind
    moved_function: NotRequired[Place | None]
    replacements: list[Replacement]
    replaces: list[str]
    saving: NotRequired[Saving | None]
    variables: dict[str, str]

EditKind: TypeAlias = Literal["variable", "config", "source"] | Literal["implied"] | Literal["flag"]

class EditsOfChange(TypedDict):
    change: Change
    edits: list[Edit]
    error: NotRequired[str | None]

class EndEpochOrder(TypedDict):
    order: Literal["end_epoch"]
    patience: float

class EpochEndedEvent(Gap): ...

class EpochNotEndedEvent(TypedDict):
    is_bare: bool

class Evaluated(TypedDict):
    is_training_set: NotRequired[bool]
    name: NotRequired[str]
    place: NotRequired[Place | None]

class ExitedEvent(TypedDict):
    code: NotRequired[int | None]
    signal: NotRequired[int | None]

class Facts(TypedDict):
    loader: NotRequired[LoaderFacts]
    model: NotRequired[ModelFacts]
    software: NotRequired[Software]

class FailedEvent(TypedDict):
    fault: Fault
    message: str

class FailedTrialFailure(TypedDict):
    failed: str

Fault: TypeAlias = Literal["out_of_memory"] | Literal["usage"] | Literal["script"] | Literal["probe"]

class FindEditsOrder(TypedDict):
    changes: list[Change]
    order: Literal["find_edits"]

class FinishedEvent(TypedDict): ...

class ForeseeEpochEndOrder(TypedDict):
    order: Literal["foresee_epoch_end"]

class FoundEdits(TypedDict):
    changes: list[EditsOfChange]
    checksums: dict[str, int]
    configs: list[ConfigFile]

class FoundEditsEvent(FoundEdits): ...

class Frame(TypedDict):
    own_code: NotRequired[bool]
    place: NotRequired[Place]

class FreezeUnheldToggle(TypedDict):
    id: Literal["freeze_unheld"]

class FrozenModule(TypedDict):
    conflicts: NotRequired[int]
    draws: NotRequired[bool]
    inputs: NotRequired[int]
    name: NotRequired[str]
    place: NotRequired[Place | None]
    rows: NotRequired[int]
    share: NotRequired[float]
    takes_batch: NotRequired[bool]

class Function(TypedDict):
    draws: NotRequired[bool]
    follows_draws: NotRequired[bool]
    name: NotRequired[str]

class FusedOptimizerToggle(TypedDict):
    id: Literal["fused_optimizer"]

class Gap(TypedDict):
    finished: NotRequired[bool]
    seconds: NotRequired[float]
    stacks: NotRequired[list[Stack]]

class GpuAbilities(TypedDict):
    bfloat16: NotRequired[bool]
    name: NotRequired[str]
    tensor_cores: NotRequired[bool]
    tf32: NotRequired[bool]

GuardAction: TypeAlias = Literal["diverted"] | Literal["kept"] | Literal["upload_suppressed"] | Literal["skipped"]

class GuardEvent(TypedDict):
    action: GuardAction
    path: str

Hazard: TypeAlias = Literal["unsharded_stream"] | Literal["open_hdf5_handle"] | Literal["no_main_guard"] | Literal["set_epoch"] | Literal["in_notebook"] | Literal["data_on_gpu"] | Literal["gpu_in_fetch"] | Literal["own_generator"] | Literal["open_file"] | Literal["fetch_cache"] | Literal["fetch_state"] | Literal["epoch_state"] | Literal["step_state"]

class Heartbeat(TypedDict):
    beat: int
    fetches: int
    place: NotRequired[Place | None]
    rank: int
    waits_for_others: bool

class HeartbeatEvent(Heartbeat): ...

class HelloEvent(TypedDict):
    pid: int

class HelloForHeartbeatsEvent(TypedDict):
    pid: int

class HoldEvent(TypedDict): ...

class Inspection(TypedDict):
    bytes: NotRequired[int]
    calls: NotRequired[int]
    functions: NotRequired[list[Function]]
    in_worker: NotRequired[bool]
    made_in: NotRequired[Place | None]
    needed_short_side: NotRequired[int | None]
    objects: NotRequired[int]
    pools: NotRequired[list[Pool]]
    script_opens_images: NotRequired[bool]
    tensors: NotRequired[int]
    unpacked_bytes: NotRequired[int]
    video_frames: NotRequired[int]

class LineOverTime(TypedDict):
    early: NotRequired[float]
    late: NotRequired[float]
    place: NotRequired[Place]
    sources: NotRequired[list[str]]

class LoaderFacts(TypedDict):
    appointments: NotRequired[list[ScheduledWork]]
    batch_bytes: NotRequired[int | None]
    batch_shape: NotRequired[list[int]]
    batch_size: NotRequired[int | None]
    batches_per_epoch: NotRequired[int | None]
    companions: NotRequired[list[str]]
    endless: NotRequired[bool]
    fetches_per_step: NotRequired[float | None]
    generator: NotRequired[str | None]
    hazards: NotRequired[list[Hazard]]
    kind: NotRequired[LoaderKind]
    name: NotRequired[str]
    padding: NotRequired[Padding | None]
    passed_over: NotRequired[list[str]]
    persistent_workers: NotRequired[bool | None]
    pin_memory: NotRequired[bool | None]
    pipeline: NotRequired[TfPipeline | None]
    place: NotRequired[Place | None]
    prefetch_factor: NotRequired[int | None]
    queue: NotRequired[Queue | None]
    queue_depth: NotRequired[int]
    rebuilding: NotRequired[Rebuilding | None]
    share_without_gil: NotRequired[float | None]
    shared_state: NotRequired[list[SharedState]]
    start_method: NotRequired[str | None]
    tunable: NotRequired[bool]
    workers: NotRequired[int | None]
    workers_setting: NotRequired[Setting | None]

LoaderKind: TypeAlias = Literal["map_style"] | Literal["iterable"] | Literal["custom"] | Literal["inline"] | Literal["built_in"] | Literal["py_dataset"] | Literal["tf_data"] | Literal["arrays"]

class LoaderWork(TypedDict):
    batches: NotRequired[float]
    cores: NotRequired[list[int]]
    cpu: NotRequired[float]
    file_wait: NotRequired[float | None]
    files: NotRequired[list[str]]
    files_opened: NotRequired[int]
    handover_cpu: NotRequired[float]
    helper_cpu: NotRequired[float]
    run_queue: NotRequired[float | None]
    seconds: NotRequired[float]
    slept: NotRequired[float]
    uses_network: NotRequired[bool]
    worker: NotRequired[int | None]

class MemoryShortage(TypedDict):
    memory: MemoryShortageMemory

class MemoryShortageMemory(TypedDict):
    free: float
    needed: float

class ModelFacts(TypedDict):
    compiled: NotRequired[bool]
    cudnn_benchmark: NotRequired[bool | None]
    devices: NotRequired[list[str]]
    gpu: NotRequired[GpuAbilities | None]
    gpu_uuids: NotRequired[list[str]]
    has_no_modules: NotRequired[bool]
    name: NotRequired[str | None]
    peak_gpu_bytes: NotRequired[int | None]
    precision: NotRequired[str | None]
    runs_ahead: NotRequired[bool]
    step: NotRequired[StepFacts]
    tf32_convolutions: NotRequired[bool | None]
    tf32_products: NotRequired[bool | None]
    threads: NotRequired[int | None]
    trains: NotRequired[bool]

class Module(TypedDict):
    asleep: NotRequired[float]
    backward: NotRequired[float]
    bytes: NotRequired[float]
    calls: NotRequired[float]
    cpu: NotRequired[float]
    flops: NotRequired[float]
    forward: NotRequired[float]
    instances: NotRequired[float]
    kernels: NotRequired[float]
    name: NotRequired[str]
    operations: NotRequired[float]
    own_code: NotRequired[bool]
    place: NotRequired[Place | None]
    within: NotRequired[str | None]

class Modules(TypedDict):
    optimizer: NotRequired[float]
    rows: NotRequired[list[Module]]
    seconds: NotRequired[float]
    steps_counted: NotRequired[float | None]

class NeedsTrialFailure(TypedDict):
    needs: Hazard

class NotStartedEvent(TypedDict):
    reason: str

class Operators(TypedDict):
    device_busy: NotRequired[float | None]
    in_counted: NotRequired[float | None]
    in_operators: NotRequired[float]
    largest: NotRequired[list[tuple[str, float]]]
    seconds: NotRequired[float]

class Optimizer(TypedDict):
    distinct_groups: NotRequired[int | None]
    groups: NotRequired[int | None]
    name: NotRequired[str]
    place: NotRequired[Place | None]

Order: TypeAlias = RunOrder | ConfigureOrder | ChangeStepOrder | DissectOrder | TraceOrder | CompareOrder | FindEditsOrder | ResumeOrder | EndEpochOrder | ForeseeEpochEndOrder | PublishOrder | CollectOrder

OtherGpu: TypeAlias = Literal["mps"] | Literal["rocm"]

class Outputs(TypedDict):
    are_images: NotRequired[bool]
    in_slices: NotRequired[bool]
    path: NotRequired[list[Place]]
    per_sample: NotRequired[float]
    site: NotRequired[Site]
    unused: NotRequired[float]

class Padding(TypedDict):
    longest: NotRequired[float]
    share: NotRequired[float]
    width: NotRequired[float]

class Pause(TypedDict):
    seconds: NotRequired[float]
    stacks: NotRequired[list[Stack]]
    step: NotRequired[int]

class PersistentWorkersToggle(TypedDict):
    id: Literal["persistent_workers"]
    value: bool

class Pile(TypedDict):
    kind: NotRequired[PileKind]
    name: NotRequired[str]
    per_step: NotRequired[float]
    size: NotRequired[float]

PileKind: TypeAlias = Literal["hooks"] | Literal["graph_nodes"] | Literal["items"] | Literal["values"]

class PinMemoryToggle(TypedDict):
    id: Literal["pin_memory"]
    value: bool

class Place(TypedDict):
    file: NotRequired[str]
    function: NotRequired[str]
    line: NotRequired[int]

Pool: TypeAlias = Literal["torch", "cv2", "pyarrow"] | Literal["blas"]

class PrefetchFactorToggle(TypedDict):
    id: Literal["prefetch_factor"]
    value: int

class Profile(TypedDict):
    arithmetic: NotRequired[Arithmetic | None]
    comparisons: NotRequired[Comparisons | None]
    epoch_end_stacks: NotRequired[list[Stack]]
    inspection: NotRequired[Inspection | None]
    loader_parts: NotRequired[list[tuple[str, float]]]
    loader_stacks: NotRequired[list[Stack]]
    loop_stacks: NotRequired[list[Stack]]
    modules: NotRequired[Modules | None]
    operators: NotRequired[Operators | None]
    sampler_stacks: NotRequired[list[Stack]]
    sampler_start_stacks: NotRequired[list[Stack]]
    step_parts: NotRequired[list[tuple[str, float]]]
    step_stacks: NotRequired[list[Stack]]
    syncs: NotRequired[list[Sync]]

class ProfileEvent(Profile): ...

class ProfiledEvent(TypedDict): ...

class PublishOrder(TypedDict):
    key: str
    order: Literal["publish"]
    value: str

class Queue(TypedDict):
    threads: NotRequired[int]

class Rank(TypedDict):
    exchanges_gradients: bool
    rank: int
    ranks_here: int
    ranks_on_node: int
    supervisors: int
    ticket: NotRequired[int | None]

class ReadyEvent(TypedDict):
    facts: Facts
    first_batch_seconds: float
    rank: NotRequired[Rank | None]

class Rebuilding(TypedDict):
    new_loader: NotRequired[bool]
    place: NotRequired[Place | None]

class RelayedEvent(TypedDict):
    error: NotRequired[str | None]
    value: NotRequired[str | None]

class Replacement(TypedDict):
    end: int
    file: str
    start: int
    text: list[int]

class ResumeOrder(TypedDict):
    order: Literal["resume"]

class Run(TypedDict):
    alone: bool
    batches: int
    continues: bool
    discard: int
    profile: bool
    stage: Stage

class RunOrder(Run):
    order: Literal["run"]

class Saving(TypedDict):
    place: Place
    share: float

class ScheduledWork(TypedDict):
    due: NotRequired[int]
    every: NotRequired[int]
    name: NotRequired[str]
    place: NotRequired[Place]

Scope: TypeAlias = Literal["loader"] | Literal["step"] | Literal["piles"]

class Send(Protocol):
    @overload
    def __call__(self, event: Literal["hello"], /, **fields: Unpack[HelloEvent]) -> None: ...
    @overload
    def __call__(self, event: Literal["hello_for_heartbeats"], /, **fields: Unpack[HelloForHeartbeatsEvent]) -> None: ...
    @overload
    def __call__(self, event: Literal["ready"], /, **fields: Unpack[ReadyEvent]) -> None: ...
    @overload
    def __call__(self, event: Literal["window"], /, **fields: Unpack[WindowEvent]) -> None: ...
    @overload
    def __call__(self, event: Literal["hold"], /, **fields: Unpack[HoldEvent]) -> None: ...
    @overload
    def __call__(self, event: Literal["configured"], /, **fields: Unpack[ConfiguredEvent]) -> None: ...
    @overload
    def __call__(self, event: Literal["step_changed"], /, **fields: Unpack[StepChangedEvent]) -> None: ...
    @overload
    def __call__(self, event: Literal["profiled"], /, **fields: Unpack[ProfiledEvent]) -> None: ...
    @overload
    def __call__(self, event: Literal["found_edits"], /, **fields: Unpack[FoundEditsEvent]) -> None: ...
    @overload
    def __call__(self, event: Literal["relayed"], /, **fields: Unpack[RelayedEvent]) -> None: ...
    @overload
    def __call__(self, event: Literal["heartbeat"], /, **fields: Unpack[HeartbeatEvent]) -> None: ...
    @overload
    def __call__(self, event: Literal["workers"], /, **fields: Unpack[WorkersEvent]) -> None: ...
    @overload
    def __call__(self, event: Literal["work"], /, **fields: Unpack[WorkEvent]) -> None: ...
    @overload
    def __call__(self, event: Literal["profile"], /, **fields: Unpack[ProfileEvent]) -> None: ...
    @overload
    def __call__(self, event: Literal["spans"], /, **fields: Unpack[SpansEvent]) -> None: ...
    @overload
    def __call__(self, event: Literal["skipped_image"], /, **fields: Unpack[SkippedImageEvent]) -> None: ...
    @overload
    def __call__(self, event: Literal["guard"], /, **fields: Unpack[GuardEvent]) -> None: ...
    @overload
    def __call__(self, event: Literal["candidates"], /, **fields: Unpack[CandidatesEvent]) -> None: ...
    @overload
    def __call__(self, event: Literal["epoch_ended"], /, **fields: Unpack[EpochEndedEvent]) -> None: ...
    @overload
    def __call__(self, event: Literal["epoch_not_ended"], /, **fields: Unpack[EpochNotEndedEvent]) -> None: ...
    @overload
    def __call__(self, event: Literal["auditing"], /, **fields: Unpack[AuditingEvent]) -> None: ...
    @overload
    def __call__(self, event: Literal["audited"], /, **fields: Unpack[AuditedEvent]) -> None: ...
    @overload
    def __call__(self, event: Literal["stepped"], /, **fields: Unpack[SteppedEvent]) -> None: ...
    @overload
    def __call__(self, event: Literal["failed"], /, **fields: Unpack[FailedEvent]) -> None: ...
    @overload
    def __call__(self, event: Literal["finished"], /, **fields: Unpack[FinishedEvent]) -> None: ...
    @overload
    def __call__(self, event: Literal["not_started"], /, **fields: Unpack[NotStartedEvent]) -> None: ...
    @overload
    def __call__(self, event: Literal["exited"], /, **fields: Unpack[ExitedEvent]) -> None: ...

class Setting(TypedDict):
    name: NotRequired[str]
    overridden_at: NotRequired[Place | None]
    package: NotRequired[str]

class SharedMemoryShortage(TypedDict):
    shared_memory: SharedMemoryShortageSharedMemory

class SharedMemoryShortageSharedMemory(TypedDict):
    needed: float
    size: float

class SharedState(TypedDict):
    hazard: Hazard
    name: str
    place: NotRequired[Place | None]

Shortage: TypeAlias = SharedMemoryShortage | MemoryShortage

class ShortageTrialFailure(TypedDict):
    shortage: Shortage

class Site(TypedDict):
    file: str
    function: str
    line: NotRequired[int | None]

class SkippedImage(TypedDict):
    path: str
    reason: str

class SkippedImageEvent(SkippedImage): ...

class Software(TypedDict):
    cuda: NotRequired[str | None]
    framework: NotRequired[str | None]
    other_gpu: NotRequired[OtherGpu | None]
    package: NotRequired[str | None]
    python: NotRequired[str | None]
    torch: NotRequired[str | None]

class Span(TypedDict):
    lane: str
    name: str
    seconds: float
    start: float

class SpansEvent(TypedDict):
    spans: list[Span]

class Stack(TypedDict):
    before_model: NotRequired[bool]
    frames: NotRequired[list[Frame]]
    in_environment: NotRequired[bool]
    in_package: NotRequired[Place | None]
    own_source: NotRequired[str]
    reads: NotRequired[Evaluated | None]
    seconds: NotRequired[float]
    source: NotRequired[str]
    switch: NotRequired[str | None]

Stage: TypeAlias = Literal["full_step", "cached_batch", "loader_only"]

class StepChangedEvent(TypedDict):
    failure: NotRequired[TrialFailure | None]
    first_step: float
    is_unchecked: NotRequired[bool]

class StepFacts(TypedDict):
    autocast: NotRequired[bool]
    can_fuse: NotRequired[bool]
    channels_last: NotRequired[bool | None]
    debug_switches: NotRequired[list[DebugSwitch]]
    deterministic: NotRequired[bool]
    has_modules: NotRequired[bool]
    in_several_threads: NotRequired[bool]
    is_wrapped: NotRequired[bool]
    optimizer: NotRequired[Optimizer | None]
    parameter_bytes: NotRequired[int]
    plateau_scheduler: NotRequired[Place | None]
    unheld: NotRequired[Untrained | None]

class SteppedEvent(TypedDict):
    steps: int

class Sync(TypedDict):
    per_step: NotRequired[float]
    place: NotRequired[Place | None]

class Tf32Toggle(TypedDict):
    id: Literal["tf32"]

class TfPipeline(TypedDict):
    batches: NotRequired[int | None]
    caches: NotRequired[bool]
    draws: NotRequired[bool]
    prefetches: NotRequired[bool]
    runs_python: NotRequired[bool]
    serial_maps: NotRequired[list[Place]]

class Times(TypedDict):
    batches: NotRequired[int]
    dispatch: NotRequired[Dispatch]
    epoch_end: NotRequired[list[float]]
    fixed_work: NotRequired[float | None]
    head_batches: NotRequired[int]
    head_wait: NotRequired[float]
    new_shapes: NotRequired[int]
    pauses: NotRequired[list[Pause]]
    position: NotRequired[int | None]
    restart: NotRequired[list[float]]
    samples: NotRequired[int | None]
    seconds: NotRequired[float]
    step: NotRequired[int]
    wait: NotRequired[float]

Toggle: TypeAlias = WorkersToggle | PersistentWorkersToggle | PrefetchFactorToggle | PinMemoryToggle | CapThreadsToggle | DebugOffToggle | FreezeUnheldToggle | FusedOptimizerToggle | ChannelsLastToggle | Tf32Toggle | AutocastToggle | CompileToggle | TrimPaddingToggle

class Tolerance(TypedDict):
    loss: float
    loss_noise: float
    weights: float
    weights_noise: float

class TraceOrder(TypedDict):
    order: Literal["trace"]
    steps: int

TrialFailure: TypeAlias = Literal["out_of_time"] | Literal["not_tunable"] | NeedsTrialFailure | ShortageTrialFailure | FailedTrialFailure | DiffersTrialFailure | Literal["unrepeatable"]

class TrimPaddingToggle(TypedDict):
    id: Literal["trim_padding"]

class Untrained(TypedDict):
    names: NotRequired[list[str]]
    share: NotRequired[float]

class WindowEvent(TypedDict):
    facts: NotRequired[Facts | None]
    times: Times

class WorkEvent(LoaderWork): ...

class WorkersEvent(TypedDict):
    pids: list[int]

class WorkersToggle(TypedDict):
    id: Literal["workers"]
    value: int
