"""For each project, in forks: finds the edit that removes work from its loader, makes it, and runs both versions."""

import contextlib
import functools
import json
import os
import random
import sys
import traceback
import types
from pathlib import Path

import albumentations  # noqa: F401
import numpy as np
import torch
import torchvision  # noqa: F401  Once, for all forks.

sys.path.append(str(Path(__file__).resolve().parents[2] / "src/probe"))
from stallcheck_probe import origins
from stallcheck_probe.edits import catalogue
from stallcheck_probe.state import sketch


def load_project(**names):
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    vars(module).update(names, __file__=os.path.abspath("train.py"))
    sys.path[0] = os.getcwd()
    random.seed(0), np.random.seed(0), torch.manual_seed(0)
    exec(compile(Path("train.py").read_bytes(), module.__file__, "exec"), vars(module))
    return module


def find(loader=None, making=None):
    is_own = origins.is_own
    origins.is_own = lambda file: is_own(file) and file != __file__
    script = catalogue.Script(loader, [], [json.loads(Path("change").read_text())], making=making)
    found = catalogue.find_edits(script)["changes"][0]
    replacements = [each for edit in found["edits"][:1] for each in edit.pop("replacements")]
    for each in sorted(replacements, key=lambda each: (each["start"], each["end"]))[::-1]:
        file = Path(each["file"])
        content = file.read_bytes() if file.exists() else b""
        file.write_bytes(content[: each["start"]] + bytes(each["text"]) + content[each["end"] :])
    Path("found").write_text(json.dumps({"edit": next(iter(found["edits"]), None), "error": found["error"]}))
    os._exit(0)


def watched(function):
    """Stands for the probe, which looks for edits inside a call of a hand-written loader."""
    code = compile("lambda *arguments: find(making=partial(function, *arguments))", origins.__file__, "eval")
    return eval(code, {"find": find_from_probe, "partial": functools.partial, "function": function})


find_from_probe = types.FunctionType(find.__code__.replace(co_filename=origins.__file__), globals(), None, (None, None))


def record(name):
    project = load_project(watched=lambda function: function)
    batches = [batch for _ in range(3) for batch in project.loader] if hasattr(project, "loader") else project.batches
    Path(name).write_text(json.dumps([sketch.fields(batch) for batch in batches]))


def in_fork(work):
    if not os.fork():
        with contextlib.suppress(SystemExit):
            try:
                work()
            except Exception:
                traceback.print_exc()
        os._exit(0)
    os.wait()


torch.set_num_threads(1)
for folder in sys.argv[1:]:
    os.chdir(folder)
    in_fork(lambda: record("before"))
    in_fork(lambda: find(load_project(watched=watched).loader))
    in_fork(lambda: record("after"))
