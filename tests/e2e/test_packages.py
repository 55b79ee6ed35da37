"""Training that is all inside an installed package, started by its command."""

import os
import subprocess
import sys
import textwrap

import pytest

PACKAGE = """
import sys, time, types, rig
from torch.utils.data import DataLoader
from . import scoring

class Scans(rig.Timed):
    def __getitem__(self, index):
        return denoise(super().__getitem__(index))

def denoise(scan):
    time.sleep(0.015 * ("fast" not in sys.argv))
    return scan

class Trainer:
    def __init__(self):
        self.cfg = types.SimpleNamespace(loader_workers=0, validate=True, small="small" in sys.argv)
        if self.cfg.small:
            self.cfg.loader_workers = 0

    def make_loader(self):
        return DataLoader(Scans(80), batch_size=4, num_workers=self.cfg.loader_workers)

    def score(self):
        time.sleep(0.5 * ("fast" in sys.argv))
        if "watchful" in sys.argv:
            scoring.make_loader(Scans(8), self.cfg)

    def train(self):
        loader, learner = self.make_loader(), rig.Learner(rig.Sleeper(10))
        while True:
            for batch in loader:
                learner.step(batch)
            if self.cfg.validate:
                self.score()

def main():
    Trainer().train()
"""

SCORING = """
import sys, threading
from torch.utils.data import DataLoader

def make_loader(scans, cfg):
    parsed, here = [], threading.get_ident()
    sys.addaudithook(lambda event, _: event == "compile" and threading.get_ident() == here and parsed.append(event))
    DataLoader(scans, num_workers=cfg.loader_workers)
    assert not parsed, "source was parsed on the evaluation's time"
"""


@pytest.fixture
def command(bench, tmp_path):
    """As `pip install --user` lays it out."""
    environment = {**bench.environment, "PYTHONUSERBASE": str(tmp_path / "user")}
    asked = [sys.executable, "-c", "import site; print(site.getusersitepackages())"]
    packages = tmp_path / subprocess.check_output(asked, env=environment, text=True).strip()
    (packages / "scanner").mkdir(parents=True)
    (packages / "scanner/__init__.py").write_text(textwrap.dedent(PACKAGE))
    (packages / "scanner/scoring.py").write_text(SCORING)
    (packages / "scanner/__main__.py").write_text("from . import main\nmain()")
    shim = tmp_path / "user/bin/scan"
    shim.parent.mkdir()
    shim.write_text(f"#!{sys.executable}\nimport sys\nfrom scanner import main\nsys.exit(main())\n")
    shim.chmod(0o755)
    bench.environment = {**environment, "PYTHONPATH": f"{packages}{os.pathsep}{environment['PYTHONPATH']}"}
    return shim


def test_the_packages_function_and_setting_are_named_and_its_shim_is_not(bench, command):
    run = bench.run(command).expect("data_loading")
    cause = run.causes["too_few_workers"]
    assert "loader_workers=" in cause["fix"] and "scanner" in cause["fix"] and "DataLoader(" not in cause["fix"], run
    assert cause["place"]["function"] == "Trainer.make_loader" and "scan:" not in run.stdout, run
    assert run.report["breakdown"]["loader"][0]["place"]["function"] == "denoise"


@pytest.mark.slow
def test_a_setting_that_the_package_overrides_is_not_advised(bench, command):
    run = bench.run("--", "python", "-m", "scanner", "small").expect("data_loading")
    assert "too_few_workers" not in run.causes and "denoise" in run.causes["slow_preprocessing"]["evidence"], run
    assert "scanner overrides loader_workers" in " ".join(run.stdout.split()), run


@pytest.mark.slow
def test_periodic_work_comes_with_its_switch(bench, command):
    cause = bench.run(command, "fast").expect("compute").causes["epoch_end_work"]
    assert "Trainer.score" in cause["evidence"] and "validate=False" in cause["fix"], cause


def test_reading_a_packages_source_is_not_billed_to_its_evaluation(bench, command):
    run = bench.run(command, "fast", "watchful").expect("compute")
    assert "Trainer.score" in run.causes["epoch_end_work"]["evidence"], run
