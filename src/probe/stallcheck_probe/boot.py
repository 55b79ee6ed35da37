"""Sets the probe up in a new Python process, before the script's first line."""

from __future__ import annotations

import importlib
import json
import os
import sys
from typing import Any

from . import link
from .process import process


def start() -> None:
    if link.ADDRESS_VARIABLE not in os.environ:
        return
    try:
        link.connect()
        _install()
    except Exception as error:
        # Python would print the error and run the script unguarded.
        link.fail_in_probe(error)


def _install() -> None:
    from . import conductor, garbage, guard, imports
    from .loaders import discovery, named, torch_patches, work

    options = json.loads(os.environ["STALLCHECK_PROBE"])
    process.folder = options["folder"]
    process.wants_trace = options["trace"]
    imports.on_fault = link.fail_in_probe
    guard.install(
        options,
        report=lambda action, path: link.send("guard", action=action, path=path),
        stop=lambda message: link.fail("usage", message),
    )
    if options["patched"]:
        importlib.import_module(".edits.patched", __package__).install(options["patched"])
    if options["audit"]:
        importlib.import_module(".audit.session", __package__).install(options["audit"])
        return

    def begin_process() -> None:
        process.conductor, process.meter = conductor.Conductor(), work.Meter()

    begin_process()
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=begin_process)
    garbage.install()
    work.install()
    if options["revisits"]:
        imports.after_import("torch", torch_patches.revisit_first_batch)
        imports.after_import("tensorflow", lambda module: _framework("tf_caches").fill_their_starts(module, True))
    if options["finds_edits"]:
        importlib.import_module(".edits.sites", __package__).install()
    imports.after_import("torch", lambda torch: torch_patches.install(torch, conduct=not options["loader"]))
    imports.after_import("jax", lambda jax: _framework("jax_patches").install(jax))
    imports.after_import("keras", lambda keras: _framework("keras_patches").install(keras, not options["loader"]))
    if options["loader"]:
        search = process.conductor.search
        search.named, search.named_by_user = options["loader"], not options["loader_was_found"]
        named.install(options["loader"])
    # Workers and fork servers are started with -c, and must not get a thread before they fork.
    if getattr(sys, "argv", ["-c"])[0] != "-c":
        discovery.start()


def _framework(name: str) -> Any:
    """Most runs need none, and need not pay for the import."""
    return importlib.import_module(f".frameworks.{name}", __package__)
