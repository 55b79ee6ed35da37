"""Runs small projects up to their last line, each in a fork, and writes down the edits that make a change in them."""

import json
import os
import runpy
import sys
import traceback
from pathlib import Path

import torch
import torch._dynamo  # Or an optimizer would import it in each fork.

sys.path.append(str(Path(__file__).resolve().parents[2] / "src/probe"))
from stallcheck_probe import guard, origins
from stallcheck_probe.edits import catalogue, sites
from stallcheck_probe.step import training


def first_edits(case):
    sys.argv, sys.path[0] = ["train.py", *case["arguments"]], os.getcwd()
    is_own = origins.is_own
    origins.is_own = lambda file: is_own(file) and file != __file__
    sites.install()
    sys.addaudithook(lambda event, given: event == "open" and isinstance(given[0], str) and guard.on_read(given[0]))
    names = runpy.run_path(os.path.abspath("train.py"), run_name="project")
    sys.modules["project"] = type(sys)("project")
    vars(sys.modules["project"]).update(names)
    if "model" in names:
        training.optimizers[names["optimizer"]] = None
        training.note_root(names["model"])
        training.facts(torch, trains=True)
        sum(each.sum() for each in names["model"].parameters()).backward()
        training.note_backward(torch)
    return catalogue.find_edits(catalogue.Script(names.get("loader"), [], [case["change"]]))["changes"][0]["edits"]


for folder in sys.argv[1:]:
    if not os.fork():
        try:
            os.chdir(folder)
            edits = first_edits(json.loads(Path("case").read_text()))
            Path("edits").write_text(json.dumps(edits))
        except BaseException:
            traceback.print_exc()
        os._exit(0)
    os.wait()
