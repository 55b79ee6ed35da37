"""Installs the guard alone, without the rest of the probe."""

import json
import os

if "GUARD_TEST" in os.environ:
    from stallcheck_probe import guard, imports

    settings = json.loads(os.environ["GUARD_TEST"])
    log = os.open(settings["reports"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)

    def report(action, path):
        os.write(log, json.dumps([action, path]).encode() + b"\n")

    imports.on_fault = lambda fault: report("fault", repr(fault))
    guard.install(settings["scratch"], settings["allowed"], settings["cap"], report)
