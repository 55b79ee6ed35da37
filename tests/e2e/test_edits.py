"""The first edit with which `fix` would make a change, for many shapes of script. `test_fix.py` launches them."""

import json
import subprocess
import sys
import textwrap
from pathlib import Path

from conftest import ROOT

PRELUDE = "import argparse, json, os, torch\nfrom torch.utils.data import DataLoader\nrows = [0]\n"
PARSER = "parser = argparse.ArgumentParser()\nparser.add_argument({})\nargs = parser.parse_args()\n"
MODEL = "model = torch.nn.Sequential(*(torch.nn.Linear(2, 2) for _ in range(5)))\n"
PROBE = MODEL + "# Only the head.\noptimizer = torch.optim.SGD(model[4].parameters(), 0.1)\n"
WORKERS, KEEP = {"id": "workers", "value": 4}, {"id": "persistent_workers", "value": True}
ANOMALY, FREEZE = {"id": "debug_off", "value": "anomaly"}, {"id": "freeze_unheld"}
FREEZING = """\
optimized = {p for group in optimizer.param_groups for p in group["params"]}
for parameter in set(model.parameters()) - optimized:
    parameter.requires_grad_(False)
"""


def case(change, source, expected, arguments="", **files):
    """`expected` is new words, a variable, or text that the patched file holds. None is for no edit at all."""
    return {"change": change, "arguments": arguments.split(), "expected": expected}, {
        "train.py": PRELUDE + textwrap.dedent(source),
        **{name.replace("_dot_", "."): text for name, text in files.items()},
    }


GROUPS = MODEL + "optimizer = torch.optim.SGD([{'params': each} for each in model.parameters()], 0.1)\n"
MERGE = {"id": "merge_groups"}


def housekeeping(*lines):
    return {"id": "housekeeping", "value": [{"file": "train.py", "line": line, "function": ""} for line in lines]}


CASES = {
    "a collection and an emptied cache": case(
        housekeeping(6, 7),
        "import gc\nfor _ in rows:\n    gc.collect()\n    torch.cuda.empty_cache()  # Tidy up.\nprint()",
        "for _ in rows:\n    gc.collect(1)\nprint()",
    ),
    "an emptied cache that is all of its block": case(
        housekeeping(5), "if rows:\n    torch.cuda.empty_cache()\n", "if rows:\n    pass\n"
    ),
    "a collection whose count is used": case(housekeeping(5), "import gc\nfreed = gc.collect()", None),
    "equal groups": case(MERGE, GROUPS, "SGD(merge_groups([{'params': each} for each in model.parameters()]), 0.1)"),
    "groups of an optimizer that is resumed": case(
        MERGE, GROUPS + "def resume(saved):\n    optimizer.load_state_dict(saved)", None
    ),
    "groups that are picked by number": case(MERGE, GROUPS + "optimizer.param_groups[3]['lr'] = 0.1", None),
    "a flag of any name": case(
        WORKERS,
        PARSER.format("'-f', '--feeders', type=int, default=0") + "loader = DataLoader(rows, num_workers=args.feeders)",
        ([], ["--feeders", "4"]),
    ),
    "a flag as it was typed": case(
        WORKERS,
        PARSER.format("'-j', dest='n', type=int")
        + "def make(data, count=1):\n    return DataLoader(data, 1, False, None, None, count)\n"
        + "loader = make(rows, min(args.n, 8))",
        (["-j0"], ["-j4"]),
        "-j0",
    ),
    "a switch that is left out": case(
        ANOMALY,
        PARSER.format("'--careful', action='store_true'")
        + "if args.careful:\n    print('checking')\n    torch.autograd.set_detect_anomaly(True)",
        (["--careful"], []),
        "--careful",
    ),
    "a switch that also governs the data stays": case(
        ANOMALY,
        PARSER.format("'--debug', action='store_true'")
        + "rows = rows[:1] if args.debug else rows\ntorch.autograd.set_detect_anomaly(args.debug)",
        "set_detect_anomaly(False)",
        "--debug",
    ),
    "a pair of switches": case(
        KEEP,
        PARSER.format("'--keep', action=argparse.BooleanOptionalAction")
        + "loader = DataLoader(rows, num_workers=1, persistent_workers=args.keep)",
        (["--no-keep"], ["--keep"]),
        "--no-keep",
    ),
    "click": case(
        WORKERS,
        """
        import click
        @click.command()
        @click.option("--procs", default=0)
        def main(procs):
            return DataLoader(rows, num_workers=procs)
        loader = main(standalone_mode=False)
        """,
        ([], ["--procs", "4"]),
    ),
    "a variable": case(WORKERS, "loader = DataLoader(rows, num_workers=int(os.getenv('NJ', '0')))", {"NJ": "4"}),
    "a variable that is compared": case(
        ANOMALY, "torch.autograd.set_detect_anomaly(os.environ.get('NAN', 'on').lower() == 'on')", {"NAN": "off"}
    ),
    "a config entry, with the names that lead to it": case(
        WORKERS,
        "import yaml\nc = yaml.safe_load(open('c.YAML'))\nloader = DataLoader(rows, num_workers=c['fit']['workers'])",
        ["c", "fit", "workers", 4],
        c_dot_YAML="fit:\n  workers: 0\n",
    ),
    "a config that is unpacked": case(
        KEEP,
        "settings = json.load(open('c.json'))\nloader = DataLoader(rows, **settings['loader'])",
        ["settings", "loader", "persistent_workers", True],
        c_dot_json='{"loader": {"num_workers": 1, "persistent_workers": false}}',
    ),
    "a default in another module": case(
        WORKERS,
        "from settings import Config\nloader = DataLoader(rows, num_workers=Config().helpers)",
        "epochs: int = 0\n    helpers: int = 4",
        settings_dot_py="import dataclasses\n@dataclasses.dataclass\nclass Config:\n"
        "    epochs: int = 0\n    helpers: int = 0",
    ),
    "a constant that is shared with something else stays": case(
        WORKERS, "N = 1\nloader = DataLoader(rows, batch_size=N, num_workers=N)", "batch_size=N, num_workers=4)"
    ),
    "columns after other scripts' letters": case(
        WORKERS, "loader = DataLoader(['größe 大'], num_workers=0)", "DataLoader(['größe 大'], num_workers=4)"
    ),
    "a new argument in the call's layout": case(
        WORKERS,
        "loader = DataLoader(\r\n\trows,\r\n\tshuffle=True,  # each epoch\r\n)\r\n",
        "\tshuffle=True,  # each epoch\r\n\tnum_workers=4,\r\n)",
    ),
    "persistence that survives no workers": case(
        KEEP, "jobs = 1\nloader = DataLoader(rows, num_workers=jobs)", "num_workers=jobs, persistent_workers=jobs > 0)"
    ),
    "no workers, and nothing that needs them": case(
        {"id": "workers", "value": 0},
        "loader = DataLoader(rows, num_workers=1, persistent_workers=True, prefetch_factor=3)",
        "num_workers=0, persistent_workers=False, prefetch_factor=None)",
    ),
    "a context": case(
        ANOMALY, "with torch.autograd.detect_anomaly():\n    pass", "with torch.autograd.set_detect_anomaly(False):"
    ),
    "a generator of parameters": case(
        {"id": "fused_optimizer"},
        MODEL + "optimizer = torch.optim.Adam(p for p in model.parameters())",
        "Adam((p for p in model.parameters()), fused=True)",
    ),
    "a fused optimizer that an old PyTorch has only for CUDA": case(
        {"id": "fused_optimizer"},
        MODEL
        + "torch.__version__ = type(torch.__version__)('2.3.1')\noptimizer = torch.optim.Adam(model.parameters())",
        "fused=torch.cuda.is_available())",
    ),
    "freezing": case(FREEZE, PROBE, "0.1)\n" + FREEZING),
    "freezing in the optimizer's own branch": case(
        FREEZE,
        MODEL + "if rows:\n\toptimizer = torch.optim.SGD(model[4].parameters(), 0.1)\nelse:\n"
        "\toptimizer = torch.optim.Adam(model.parameters())",
        "\t\tparameter.requires_grad_(False)\nelse:",
    ),
    "freezing before the optimizer is returned": case(
        FREEZE,
        MODEL + "def make(net):\n    return torch.optim.SGD(net[4].parameters(), 0.1)\noptimizer = make(model)",
        "        parameter.requires_grad_(False)\n    return optimizer_\n",
    ),
    "no fusing of a class that a flag picks": case(
        {"id": "fused_optimizer"}, MODEL + "kind = torch.optim.Adam\noptimizer = kind(model.parameters())", None
    ),
    "no freezing before a second phase": case(
        FREEZE, PROBE + "def later():\n    return torch.optim.Adam(model.parameters())", None
    ),
    "no freezing where gradients are clipped together": case(
        FREEZE, PROBE + "def step():\n    torch.nn.utils.clip_grad_norm_(model.parameters(), 1)", None
    ),
    "the script's own switch for compiling": case(
        {"id": "compile"}, PARSER.format("'--compile', action='store_true'") + PROBE, ([], ["--compile"])
    ),
    "not by a parameter that another caller leaves out": case(
        {"id": "compile"},
        MODEL + "class Learner:\n    def __init__(self, net=None):\n        self.net = net or torch.nn.Linear(1, 1)\n"
        "        self.optimizer = torch.optim.SGD(self.net.parameters(), 0.1)\nlearner = Learner(model)\n"
        "optimizer = learner.optimizer",
        "        self.net.compile()",
    ),
    "a package is passed the value, and not patched": case(
        WORKERS,
        "import sys\nsys.path.append('site-packages')\nimport kit\nloader = kit.Kit(kit.Options()).loader(rows)",
        "kit.Options(kit_workers=4)",
        **{
            "site-packages/kit.py": "import torch\nclass Options:\n    def __init__(self, kit_workers=0):\n"
            "        self.kit_workers = kit_workers\n"
            "class Kit:\n    def __init__(self, args):\n        self.args = args\n"
            "    def loader(self, rows):\n"
            "        return torch.utils.data.DataLoader(rows, num_workers=self.args.kit_workers)"
        },
    ),
}


KINDS = ["implied", "flag", "variable", "config", "source"]


def outcome(edit):
    if key := edit["config_key"]:
        return [*key["path"], key["name"], key["wanted"]]
    if edit["kind"] != "flag" and not edit["replacements"]:
        return edit["variables"]
    if not edit["replacements"]:
        return edit["replaces"], edit["arguments"]
    content = Path(edit["replacements"][0]["file"]).read_bytes()
    for each in sorted(edit["replacements"], key=lambda each: -each["start"]):
        content = content[: each["start"]] + bytes(each["text"]) + content[each["end"] :]
    return content.decode()


def test_each_change_is_made_as_the_scripts_owner_would(tmp_path):
    folders = {name: tmp_path / str(number) for number, name in enumerate(CASES)}
    for name, (settings, files) in CASES.items():
        for file, text in {**files, "case": json.dumps(settings)}.items():
            (folders[name] / file).parent.mkdir(parents=True, exist_ok=True)
            (folders[name] / file).write_bytes(text.encode())
    subprocess.run([sys.executable, "-B", "-W", "ignore", ROOT / "tests/workloads/find_edits.py", *folders.values()])
    wrong = {}
    for name, (settings, files) in CASES.items():
        edits, expected = json.loads((folders[name] / "edits").read_text()), settings["expected"]
        assert not any("site-packages" in each["file"] for edit in edits for each in edit["replacements"])
        # As `src/edit/choices.rs` ranks them, which `tests/edits.rs` holds to the config files.
        edits = [edit for edit in edits if not edit["config_key"] or any(file.startswith("c.") for file in files)]
        found = outcome(min(edits, key=lambda edit: (KINDS.index(edit["kind"]), edit["at_call"]))) if edits else None
        if found != expected and not (isinstance(found, str) and isinstance(expected, str) and expected in found):
            wrong[name] = found
    assert not wrong, json.dumps(wrong, indent=1)
