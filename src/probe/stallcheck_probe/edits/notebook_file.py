"""Turns an edit to a notebook's cell into one to the bytes of its file, whose layout and outputs stay as they are."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator

from .edit import Replacement

_SOURCE = re.compile(r'(?<!\\)"source"\s*:\s*')
_STRING = re.compile(r'"((?:[^"\\]|\\.)*)"')
# One character of the cell's text, in which each kind of line ending is one.
_CHARACTER = re.compile(r"\\r\\n|\\u[dD][89abAB]..\\u....|\\u....|\\.|.")


def replacement(file: str, content: bytes, cell_name: str, start: int, end: int, text: str) -> Replacement:
    document = content.decode()  # A byte-order mark stays in it, so that offsets count it.
    cells = json.loads(content)["cells"]
    code = [index for index, cell in enumerate(cells) if cell["cell_type"] == "code"]
    index = code[int(cell_name.strip("<cel >")) - 1]
    twins_before = sum(cell.get("source") == cells[index]["source"] for cell in cells[:index])
    first, last = [(first, last) for value, first, last in _sources(document) if value == cells[index]["source"]][
        twins_before
    ]
    strings = list(_STRING.finditer(document, first, last))
    spans = [each.span() for string in strings for each in _CHARACTER.finditer(document, *string.span(1))]
    begins = spans[start][0] if start < len(spans) else spans[-1][1]
    ends = spans[end - 1][1] if end > start else begins
    # Jupyter saves each line as a string of its own.
    between = f'",{document[first + 1 : strings[0].start()]}"' if document[first] == "[" else ""
    new = f"\\n{between}".join(json.dumps(line, ensure_ascii=False)[1:-1] for line in text.split("\n"))
    return Replacement(file, len(document[:begins].encode()), len(document[:ends].encode()), tuple(new.encode()))


def _sources(document: str) -> Iterator[tuple[object, int, int]]:
    for key in _SOURCE.finditer(document):
        value, end = json.JSONDecoder().raw_decode(document, key.end())
        yield value, key.end(), end
