"""Reads a notebook's code cells."""

from __future__ import annotations

import json
import re
import sys
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

# Magics that only time, profile or silence the Python in them.
_AROUND_CELL = re.compile(r"\A((?:\s*#.*\n)*\s*)%%(time|timeit|prun|capture)\b(.*)")
_AROUND_LINE = re.compile(r"^([ \t]*(?:[\w, ]+=[ \t]*)?)%time[ \t]+", re.MULTILINE)


@dataclass
class Cell:
    #: Its place among the code cells, from 1.
    number: int
    source: str
    may_raise: bool


def read(path: str) -> list[Cell]:
    try:
        with open(path, "rb") as file:
            code = [cell for cell in json.loads(file.read())["cells"] if cell["cell_type"] == "code"]
        tags = [cell.get("metadata", {}).get("tags", []) for cell in code]
        return [
            Cell(index + 1, re.sub(r"\r\n?", "\n", "".join(cell["source"])), "raises-exception" in tags[index])
            for index, cell in enumerate(code)
            if "skip-execution" not in tags[index]
        ]
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        sys.exit(f"{path} is not a notebook that can be read ({error!r}). Open it in Jupyter and save it again.")


def unwrapped(source: str, namespace: dict[str, Any]) -> str:
    """Without `%%time` and its like. They would run the code under another name, and hide its errors."""
    while magic := _AROUND_CELL.match(source):
        arguments = magic[3].split()
        if magic[2] == "capture" and arguments and arguments[-1].isidentifier():
            namespace[arguments[-1]] = SimpleNamespace(stdout="", stderr="", outputs=[], show=lambda: None)
        source = magic[1] + source[magic.end() :]
    return _AROUND_LINE.sub(r"\1", source)
