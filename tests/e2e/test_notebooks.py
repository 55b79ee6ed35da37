"""Notebooks, as they are saved from Jupyter and Colab, with IPython installed and without."""

import json
import sys

import pytest

TRAINING = """%%time

while True:
    load()
    time.sleep(0.01)
"""
LOADER = "import time\ndef load():\n    time.sleep(0.04)\n    return [1.0]"
ORDINARY = [
    "%matplotlib inline\n%load_ext autoreload\n%autoreload 2\n%config InlineBackend.figure_format = 'retina'",
    "import os, sys\r\nfrom IPython.display import HTML, clear_output\r\ndisplay(HTML('<b>x</b>'))\r\nclear_output()",
    "from google.colab import drive\ndrive.mount('/content/drive')",
    "try:\n    import google.colab\nexcept ImportError:\n    pass\nelse:\n    raise SystemExit('taken for Colab')",
    "import asyncio\nawait asyncio.sleep(0)\nawaited = True",
    "%%capture said\ncaptured = True",
    "%time timed = 7\nrest = (timed\n    % 4)\nsaid.show()\nlen?",
    "from tqdm.notebook import tqdm, trange\nassert list(tqdm(range(2))) == list(trange(2))",
    "import argparse\nparser = argparse.ArgumentParser()\nparser.add_argument('--rate')\noptions = parser.parse_args()",
    "%env COLOUR=red\nget_ipython().run_line_magic('env', 'SHAPE=round')",
    "%%writefile helper.py\nWRITTEN = True\n",
    "%run helper.py\nimport helper",
    "name = 'made'\nfor _ in range(1):\n    !mkdir -p {name} && \\\n      echo $name > made/note.txt\n"
    "note = !cat made/note.txt",
    "%%bash\nrm old.txt\n",
    "assert awaited and captured and WRITTEN and helper.WRITTEN and (rest, options.rate, note) == (3, '5', ['made'])\n"
    "assert (os.environ['COLOUR'], os.environ['SHAPE']) == ('red', 'round') and not os.path.exists('old.txt')",
]


def save(bench, *cells, name="my notes.ipynb"):
    code = [{"cell_type": "code", "source": cell.splitlines(keepends=True)} for cell in cells]
    text = json.dumps({"cells": [{"cell_type": "markdown", "source": "# Notes"}, *code]})
    (bench.folder / name).write_text(text, encoding="utf-8-sig")
    return name


@pytest.fixture(params=["ipython", "plain"])
def kernel(request, bench, tmp_path):
    if request.param == "plain":
        (tmp_path / "sitecustomize.py").write_text("import sys\nsys.modules['IPython'] = None")
        bench.environment["PYTHONPATH"] = str(tmp_path)
    return request.param


def test_ordinary_cells_run_and_leave_nothing(bench, kernel):
    (bench.folder / "old.txt").write_text("yesterday's")
    is_ipython = f"assert hasattr(get_ipython(), 'magics_manager') == {kernel == 'ipython'}"
    name = save(bench, is_ipython, *ORDINARY, LOADER, TRAINING)
    before = bench.files()
    run = bench.run("--loader", "load", "--", name, "--rate", "5").expect("data_loading")
    assert bench.files() == before
    assert run.report["run"]["guard"]["lines_skipped"] == ["drive.mount in cell 4"]


def test_installers_and_unknown_programs_are_skipped_and_named(bench, kernel):
    (bench.folder / "data").mkdir()
    (bench.folder / "data/rows.csv").write_text("1")
    cells = [
        f"!pip install -q --no-index absent\n!{sys.executable} -m pip uninstall -y absent\n%pip install --no-index x",
        "!rm -rf data\n!cd . && tar -xf data.tar --exclude=hunter2",
        "%load_ext no_such_extension\nopen('data/rows.csv').close()",
    ]
    run = bench.run("--loader", "load", save(bench, *cells, LOADER, TRAINING)).expect("data_loading")
    *skipped, extension = run.report["run"]["guard"]["lines_skipped"]
    assert skipped == [f"{what} in cell 1" for what in ("!pip install", "!pip uninstall", "%pip")] + [
        "!rm in cell 2",
        "!tar in cell 2",
    ]
    assert extension.startswith("%load_ext") and "Skipped in the notebook: !pip install in cell 1" in run.stdout
    assert "hunter2" not in run.stdout + run.stderr


def test_an_error_ends_the_run_at_its_cell_and_line(bench, kernel):
    run = bench.run(save(bench, "!tar -xf data.tar", "%%time\n\n!true\nopen('data/rows.csv')", "print('went on')"))
    assert run.status == 2 and 'File "<cell 2>", line 4' in run.stderr and "FileNotFoundError" in run.stderr, run
    assert "skipped !tar in cell 1" in run.stderr and "went on" not in run.stderr and "notebook.py" not in run.stderr


def test_a_script_that_a_shell_line_starts_is_measured(bench):
    bench.write(LOADER + TRAINING.removeprefix("%%time"), prelude="")
    bench.run("--loader", "train:load", save(bench, "!python train.py")).expect("data_loading")


@pytest.mark.parametrize("text", ["", "[]", '{"cells": [7]}'])
def test_a_broken_notebook_gets_a_remedy(bench, text):
    (bench.folder / "broken.IPYNB").write_text(text)
    run = bench.run("broken.IPYNB")
    assert run.status == 2 and "save it again" in run.stderr and "Traceback" not in run.stderr, run
