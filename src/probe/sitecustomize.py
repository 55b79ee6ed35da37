"""Python imports this at start-up, because stallcheck puts its folder first on PYTHONPATH."""

import importlib.machinery
import importlib.util
import os
import sys

from stallcheck_probe import boot


def run_hidden_sitecustomize() -> None:
    """Python loads only the first `sitecustomize` on the path, and this one hides the user's."""
    here = os.path.dirname(os.path.abspath(__file__))
    elsewhere = [entry for entry in sys.path if os.path.abspath(entry) != here]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", elsewhere)
    if spec and spec.loader:
        module = sys.modules["sitecustomize"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


boot.start()
run_hidden_sitecustomize()
