"""Runs a notebook's code cells in order, as the main module and with no Jupyter."""

from __future__ import annotations

import json
import linecache
import os
import re
import sys
import types

# Cell magics that only wrap ordinary Python.
_PYTHON_CELLS = ("%%time", "%%capture", "%%prun")
_MAGIC = re.compile(r"^(\s*)(?:[!%]|\w+\s*=\s*[!%]|\?\w|[\w.]+\?\??\s*$)")


def _is_python(source: str) -> bool:
    try:
        compile(source, "<cell>", "exec", dont_inherit=True)
    except SyntaxError:
        return False
    return True


def to_python(cell: str) -> str:
    """Shell commands and magics are left out, since the write guard could not see what they do."""
    if _is_python(cell):
        return cell
    if cell.lstrip().startswith("%%") and not cell.lstrip().startswith(_PYTHON_CELLS):
        return ""
    lines, continued = [], False
    for line in cell.splitlines():
        magic = _MAGIC.match(line)
        if continued:
            lines.append("")
        elif not magic:
            lines.append(line)
        else:
            lines.append(magic[1] + _replacement(line.strip()))
        continued = bool(magic or continued) and line.endswith("\\")
    return "\n".join(lines)


def _replacement(magic: str) -> str:
    name, _, rest = magic.partition(" ")
    if name == "%time":
        return rest
    if name == "%cd":
        return f"__import__('os').chdir({os.path.expanduser(rest.strip().strip(chr(34) + chr(39)))!r})"
    if name == "%env" and "=" in rest:
        return "__import__('os').environ[{!r}] = {!r}".format(*(part.strip() for part in rest.split("=", 1)))
    print(f"stallcheck skipped: {magic}", file=sys.stderr)
    return "pass"


def _code_cells(path: str) -> list[str]:
    try:
        with open(path, "rb") as file:
            cells = json.loads(file.read())["cells"]
        return ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]
    except (OSError, ValueError, KeyError, TypeError) as error:
        sys.exit(f"{path} is not a notebook that can be read ({error!r}). Open it in Jupyter and save it again.")


def main() -> None:
    path = os.path.abspath(sys.argv[1])
    cells = _code_cells(path)
    os.chdir(os.path.dirname(path))
    os.environ.setdefault("MPLBACKEND", "Agg")
    sys.argv, sys.path[0] = sys.argv[1:], os.getcwd()
    module = types.ModuleType("__main__")
    vars(module)["display"] = print
    sys.modules["stallcheck_notebook_runner"], sys.modules["__main__"] = sys.modules["__main__"], module
    for number, cell in enumerate(cells, 1):
        name, source = f"<cell {number}>", to_python(cell)
        linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
        exec(compile(source, name, "exec", dont_inherit=True), vars(module))


if __name__ == "__main__":
    main()
