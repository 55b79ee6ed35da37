"""Sets the probe up in a new Python process, before the script's first line."""

from __future__ import annotations

import json
import os
import sys

from . import link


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
    from . import conductor, guard, imports
    from .loaders import discovery, named, torch_patches, work

    options = json.loads(os.environ["STALLCHECK_PROBE"])
    link.folder = options["folder"]
    imports.on_fault = link.fail_in_probe
    guard.install(
        options,
        report=lambda action, path: link.send("guard", action=action, path=path),
        stop=lambda message: link.fail("usage", message),
    )
    work.install()
    imports.after_import("torch", lambda torch: torch_patches.install(torch, conduct=not options["loader"]))
    if options["loader"]:
        search = conductor.current.search
        search.named, search.named_by_user = options["loader"], not options["loader_was_found"]
        named.install(options["loader"])
    # Workers and fork servers are started with -c, and must not get a thread before they fork.
    if getattr(sys, "argv", ["-c"])[0] != "-c":
        discovery.start()
