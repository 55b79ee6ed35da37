"""The kinds of case: what each runs, and what must then be true."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from .bench import Bench, Broke, NotRun, Plant, Run, last_line
from .checks import Check, Finding, Subject, near, number

# How far a gain may be from the true one, as in tests/corpus/main.rs.
MEASURED_WITHIN, PREDICTED_WITHIN = 0.1, 0.2
# What a fix gains depends on the card. From here on, its cause must be named.
CLEAR_GAIN = 1.2
# As in src/diagnosis/step_ideas.rs. Each is tried on top of the winners of full precision before it.
TRIAL_ORDER = ("fused_optimizer", "channels_last", "tf32", "autocast", "compile")


@dataclass
class Outcome:
    findings: list[Finding]
    run: Run | None = None
    #: What is true of the run, as tests/corpus has it.
    expected: dict[str, Any] | None = None


Case = Callable[[Bench], Outcome]


def gain_of(bench: Bench, plant: Plant, fixed: Plant) -> float:
    return bench.bare(plant)["seconds_per_sample"] / bench.bare(fixed)["seconds_per_sample"]


def judge(run: Run, bottleneck: str | None, cause: str | None, gain: float | None, never: tuple[str, ...]) -> Outcome:
    """With no `gain`, the cause must be named whatever its fix would bring."""
    verdict, found = run.report["verdict"], run.cause(cause)
    named = [each["id"] for each in verdict["causes"]]
    is_due = bool(cause) and (gain is None or gain >= CLEAR_GAIN or bool(found))
    findings = [
        Finding(bottleneck in (None, verdict["bottleneck"]), verdict["bottleneck"]),
        Finding((bool(found) or not is_due) and not set(never) & set(named), ", ".join(named) or "no cause"),
    ]
    expected = {"bottleneck": bottleneck, "first_cause": cause if is_due else None, "among_others": True}
    if gain is None and found and found["speedup"] is not None:
        expected["first_cause"] = None  # The corpus takes no stated gain without the true one.
    elif gain is not None and found and found["speedup"] is not None:
        within = MEASURED_WITHIN if found["measured"] else PREDICTED_WITHIN
        findings.append(near("gain", found["speedup"], gain, within))
    elif gain is not None:
        findings.append(Finding(True, f"no gain stated (bare {number(gain)})"))
    if gain is not None and is_due and (not found or found["speedup"] is not None):
        expected["fix"] = {"true_gain": round(gain, 2)}
    return Outcome(findings, run, {**expected, "never": never} if bottleneck else None)


@dataclass(frozen=True)
class Verdict:
    """One run, whose verdict and cause are known because they were planted."""

    plant: Plant
    bottleneck: str | None
    cause: str | None = None
    #: The arguments that remove the cause. `{workers}` is the number that the report advises.
    fix: str = ""
    never: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()
    checks: list[Check] = field(default_factory=list)

    def __call__(self, bench: Bench) -> Outcome:
        run, gain = bench.stallcheck(self.plant, *self.flags).complete(), None
        if self.fix:
            advised = re.search(r"num_workers=(\d+)", (run.cause(self.cause) or {"fix": ""})["fix"])
            fix = self.fix.format(workers=advised[1] if advised else min(bench.machine.cores, 8))
            gain = gain_of(bench, self.plant, self.plant.plus(*fix.split()))
        outcome = judge(run, self.bottleneck, self.cause, gain, self.never)
        outcome.findings += [check(Subject(bench, self.plant, run)) for check in self.checks]
        return outcome


@dataclass(frozen=True)
class Trial:
    """One change that `--tune` tries on the step, against the script edited in the same way."""

    plant: Plant
    change: str
    cause: str | None = None
    budget: str = "40s"

    def __call__(self, bench: Bench) -> Outcome:
        run = bench.stallcheck(self.plant, "--tune", "--budget", self.budget).complete()
        tried = run.report["step_trials"] or {"trials": [], "lower_precision": []}
        earlier = TRIAL_ORDER[: TRIAL_ORDER.index(self.change)]
        won = [f"--change={row['id']}" for row in tried["trials"] if row["wins"] and row["id"] in earlier]
        base, changed = self.plant.plus(*won), self.plant.plus(*won, f"--change={self.change}")
        bench.bare(base)
        try:
            gain = gain_of(bench, base, changed)
        except Broke as error:
            raise NotRun(f"this PyTorch cannot make the change: {error}") from None
        outcome = judge(run, "compute", self.cause, gain if self.cause else None, ())
        row = next((row for row in tried["trials"] + tried["lower_precision"] if row["id"] == self.change), None)
        if not row or row["failure"]:
            outcome.findings.append(Finding(False, row["failure"] if row else "not tried"))
        else:
            outcome.findings.append(near("step's gain", row["step_speedup"], gain, MEASURED_WITHIN))
        return outcome


@dataclass(frozen=True)
class Launches:
    """One change that only fresh launches can show, as `verify` times it, against the script edited in the same way."""

    plant: Plant
    change: str

    def __call__(self, bench: Bench) -> Outcome:
        changed = self.plant.plus(f"--change={self.change}")
        found = bench.verify(self.plant, changed)
        gain = near("gain", found["speedup"], gain_of(bench, self.plant, changed), MEASURED_WITHIN)
        return Outcome([Finding(found["results"] != "differs", f"results {found['results']}"), gain])


HEALTHY = Plant(("Healthy",))
# Leaves room for the other job on a small card.
MODEST = Plant(("Neighbour",))


def busy_gpu_is_refused(bench: Bench) -> Outcome:
    with bench.beside_another_job():
        run = bench.stallcheck(MODEST, "--budget", "10s")
    return Outcome([Finding(run.status == 2 and "--share-gpu" in run.output, f"exit status {run.status}")])


def free_gpu_beside_a_busy_one(bench: Bench) -> Outcome:
    with bench.beside_another_job():
        run = bench.stallcheck(MODEST.plus("--gpu", "1")).complete()
    return judge(run, "compute", None, None, ("gpu_shared",))


def shared_gpu(bench: Bench) -> Outcome:
    with bench.beside_another_job():
        run = bench.stallcheck(MODEST, "--share-gpu").complete()
        shared = bench.bare(MODEST)["seconds_per_sample"]
    return judge(run, "compute", "gpu_shared", shared / bench.bare(MODEST)["seconds_per_sample"], ())


def hung_rank_is_named(bench: Bench) -> Outcome:
    run = bench.stallcheck(Plant(("HungRank",), ranks=2), "--budget", "15s")
    words = " ".join(run.output.split())
    stuck = re.search(r"the run hung during [^:]*: (.*?)\. If", words)
    holds = bool(stuck and "rank 1" in stuck[1] and "rank 0" not in stuck[1])
    return Outcome([Finding(holds, stuck[1] if stuck else last_line(run.output))])


def built_in_model(bench: Bench) -> Outcome:
    flags = ("--synthetic", "--engine", "python", "--batch-size", "16", "--image-size", "64")
    run = bench.stallcheck(None, *flags, *["--amp"] * bool(bench.machine.gpus)).complete()
    found = [run.report["run"]["model"][name] for name in ("devices", "precision")]
    return Outcome([Finding(found == [["cuda:0"], "mixed"], f"{' '.join(found[0])}, {found[1]}")])
