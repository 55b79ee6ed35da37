"""`stallcheck fix`, from the command to the patched file."""

import json
import shlex
import signal
import subprocess
import sys

import numpy
import pytest
from PIL import Image
from scipy.io import wavfile

# A batch takes 160 ms to load and 40 ms to train on, all asleep.
FIT = "rig.Learner(rig.Sleeper(40)).fit(DataLoader(rig.Timed(sleep=40), 4, num_workers={}))\n"
PARSER = """
import argparse
parser = argparse.ArgumentParser()
parser.add_argument("--feeders", type=int, default=0)
parser.add_argument("--api-token")
parser.add_argument("--note")
args = parser.parse_args()
"""


def fix(bench, *arguments, gains=1.4, **options):
    before = bench.files()
    run = bench.run("--budget", "30s", *arguments, command="fix", **options)
    assert run.status == 0, repr(run)
    assert "--apply" in arguments or bench.files() == before
    run.fix = run.report["fix"]
    assert run.fix["measured_speedup"] >= gains, repr(run)
    run.made = {change["setting"]["id"]: change for change in run.fix["changes"]}
    run.workers = run.made["workers"]["setting"]["value"] if "workers" in run.made else None
    return run


def git_apply(bench, patch, *flags):
    subprocess.run(["git", "apply", *flags], input=patch, cwd=bench.folder, check=True)


@pytest.mark.slow
def test_a_flag_is_preferred_and_the_command_hides_only_secrets(bench):
    script, note = bench.write(PARSER + FIT.format("args.feeders")), f"it's in {bench.environment['HOME']}/runs"
    run = fix(bench, "--", "python", script, "--feeders=0", "--api-token", "hunter2hunter2", "--note", note)
    command = ["python", script, f"--feeders={run.workers}", "--api-token", "***", "--note", note]
    assert (run.fix["command"], run.fix["environment"], run.fix["patch"]) == (command, {}, None)
    assert (run.made["workers"]["id"], run.made["workers"]["spelling"]) == ("too_few_workers", "flag")
    assert shlex.split(run.stdout.partition("From now on, run:")[2].strip().splitlines()[0]) == command
    again = subprocess.run([bench.binary, "report", bench.report], capture_output=True, text=True)
    assert again.stdout == run.stdout and "hunter2" not in run.stdout + bench.report.read_text()


@pytest.mark.slow
def test_a_second_fault_that_the_first_hid_is_fixed_too_and_a_variable_spells_it(bench):
    source = """
        class Checked(rig.Sleeper):
            def forward(self, x):
                rig.nap(160 * torch.is_anomaly_enabled())
                return super().forward(x)
        torch.autograd.set_detect_anomaly(True)
        loader = DataLoader(rig.Timed(sleep=30), 4, num_workers=int(os.environ.get("HELPERS", 1)))
        rig.Learner(Checked(30)).fit(loader)
    """
    run = fix(bench, bench.write(source), gains=2.2)
    assert run.verdict["bottleneck"] == "compute" and list(run.made)[:2] == ["debug_off", "workers"]
    assert run.fix["environment"] == {"HELPERS": str(run.workers)} and run.fix["command"] == ["python", "train.py"]
    git_apply(bench, run.fix["patch"].encode())
    assert "set_detect_anomaly(False)" in (bench.folder / "train.py").read_text()


def test_a_config_with_crlf_is_patched_in_one_place_and_can_be_put_back(bench, tmp_path):
    config = b"# Gr\xf6\xdfe\r\n\r\n[check]\r\nhelpers = 0\r\n\r\n[fit]\r\nhelpers = 0\r\nepochs = 0"
    (bench.folder / "my settings.ini").write_bytes(config)
    source = "import configparser\nc = configparser.ConfigParser()\nc.read('my settings.ini', 'latin-1')\n"
    bench.write(source + FIT.format("c['fit'].getint('helpers')"))
    before, patch = bench.files(), tmp_path / "fix.patch"
    run = fix(bench, "--apply", "--patch", patch, "train.py")
    patched = config.replace(b"[fit]\r\nhelpers = 0", b"[fit]\r\nhelpers = %d" % run.workers)
    assert bench.files()["my settings.ini"] == patched and run.made["workers"]["spelling"] == "config"
    assert run.fix["applied"] and "git apply -R" in " ".join(run.stdout.split())
    git_apply(bench, patch.read_bytes(), "-R")
    assert bench.files() == before


@pytest.mark.slow
def test_a_flag_that_the_script_ignores_gives_way_to_a_patch_in_its_module(bench):
    module = "def settle(args):\r\n    args.feeders = 0  # Since the crash.\r\n"
    (bench.folder / "quirks.py").write_bytes(module.encode())
    bench.write(PARSER + "import quirks\nquirks.settle(args)\n" + FIT.format("args.feeders"))
    run = fix(bench, "train.py")
    assert run.fix["command"] == ["python", "train.py"] and run.made["workers"]["spelling"] == "source"
    assert any(each["spelling"] == "flag" and "ran as before" in each["summary"] for each in run.fix["dropped"])
    assert not list(bench.folder.rglob("*.pyc"))
    git_apply(bench, run.fix["patch"].encode())
    assert bench.files()["quirks.py"] == module.replace("= 0", f"= {run.workers}").encode()


def test_a_healthy_script_is_left_alone(bench):
    bench.write("rig.Learner(rig.Sleeper(100)).fit(DataLoader(rig.Timed(), 4))")
    before = bench.files()
    run = fix(bench, "--apply", "--patch", "fix.patch", "train.py", gains=1)
    assert (run.fix["changes"], run.fix["patch"], run.fix["measured_speedup"]) == ([], None, 1)
    assert run.stdout.startswith("Nothing was changed.") and bench.files() == before


def test_bad_usage_is_refused_before_anything_runs(bench):
    (bench.folder / "config.yaml").write_text("workers: 0\n")
    for arguments, words in [
        (["--patch", "config.yaml", bench.write("")], "is not a patch"),
        (["--patch", "train.py", "train.py"], "would replace that file"),
        (["--synthetic"], "run --tune"),
    ]:
        run = bench.run(*arguments, command="fix")
        assert run.status == 2 and words in run.stderr and "Launch" not in run.stderr


@pytest.mark.slow
def test_an_interruption_applies_nothing(bench, await_line):
    bench.write(FIT.format(0))
    before, process = bench.files(), bench.start("--apply", "train.py", command="fix")
    await_line(process, "Launch 3")
    process.send_signal(signal.SIGINT)
    run = bench.finish(process)
    assert run.status == 130 and "fix" not in run.report and bench.files() == before


@pytest.mark.slow
def test_a_way_that_breaks_the_script_does_not_cost_the_others(bench):
    source = """
assert args.feeders == 0, "not on this cluster"
class Checked(rig.Sleeper):
    def forward(self, x):
        rig.nap(60 * torch.is_anomaly_enabled())
        return super().forward(x)
torch.autograd.set_detect_anomaly(True)
workers = args.feeders
rig.Learner(Checked(40)).fit(DataLoader(rig.Timed(sleep=40), 4, num_workers=workers))
"""
    bench.write(PARSER.replace("feeders", "workers") + source.replace("feeders", "workers"))
    run = fix(bench, "train.py", gains=3)
    assert {"workers", "debug_off"} <= set(run.made) and "--workers" not in run.fix["command"]
    assert any("not on this cluster" in each["summary"] for each in run.fix["dropped"])


@pytest.mark.slow
def test_a_patched_script_still_feeds_spawned_workers(bench):
    source = """
        class Rows(rig.Timed):
            pass
        if __name__ == "__main__":
            assert sys.path[0] == os.path.dirname(os.path.abspath(__file__)) and __spec__ is None
            torch.multiprocessing.set_start_method("spawn")
            rig.Learner(rig.Sleeper(40)).fit(DataLoader(Rows(sleep=60), 4))
    """
    assert ", num_workers=" in fix(bench, bench.write(source)).fix["patch"]


@pytest.mark.slow
def test_a_notebook_is_patched_in_its_cell(bench):
    cells = [
        "import rig\nfrom torch.utils.data import DataLoader\n",
        "%%time\n# größe 🙂\nrows = rig.Timed(sleep=40)\n",
    ]
    cells[1] += "loader = DataLoader(\n    rows,\n    batch_size=4,\n)\nrig.Learner(rig.Sleeper(40)).fit(loader)"
    code = [{"cell_type": "code", "metadata": {}, "outputs": [], "source": cell.splitlines(True)} for cell in cells]
    (bench.folder / "study.ipynb").write_text(json.dumps({"cells": code, "nbformat": 4}, indent=1))
    run = fix(bench, "--apply", "study.ipynb")
    added = [line for line in json.loads(bench.files()["study.ipynb"])["cells"][1]["source"] if line not in cells[1]]
    assert added[0] == f"    num_workers={run.workers},\n" and "run:" not in run.stdout


@pytest.mark.slow
def test_all_ranks_under_torchrun_get_the_change(bench):
    source = """
torch.distributed.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(rig.Sleeper(40))
rig.Learner(model).fit(DataLoader(rig.Timed(sleep=40), 4, num_workers=0))
"""
    run = fix(bench, "--", "torchrun", "--standalone", "--nproc-per-node", "2", bench.write(source))
    assert run.report["run"]["ranks"] == 2 and f"num_workers={run.workers}" in run.fix["patch"]


def bare(bench, *arguments):
    words = [sys.executable, "train.py", *arguments]
    return subprocess.run(
        words, cwd=bench.folder, env=bench.environment, capture_output=True, text=True, check=True
    ).stdout


def test_the_patch_gives_each_worker_its_generator_and_file_and_spares_the_test_loader(bench):
    (bench.folder / "rows.bin").write_bytes(b"".join(bytes([row]) * 20_000 for row in range(200)))
    source = """
import argparse, numpy as np
parser = argparse.ArgumentParser()
parser.add_argument("--workers", type=int, default=0)
parser.add_argument("--epochs", type=int, default=1000)
args = parser.parse_args()
class Rows(rig.Timed):
    def __init__(self):
        super().__init__(200)
        self.file, self.rng = open("rows.bin", "rb"), np.random.default_rng(0)
    def __getitem__(self, index):
        self.file.seek(20_000 * index)
        rig.nap(15)
        return torch.tensor([self.file.read(20_000)[0], index, self.rng.integers(2**40), 1])
class Test(torch.utils.data.IterableDataset):
    def __iter__(self):
        return iter(range(10))
learner, seen = rig.Learner(rig.Sleeper(15)), []
loader = DataLoader(Rows(), 4, shuffle=True, num_workers=args.workers)
for epoch in range(args.epochs):
    for batch in loader:
        learner.step(batch % 7)
        seen += batch.tolist()
tested = len(list(DataLoader(Test(), num_workers=args.workers)))
print(sum(row[0] == row[1] for row in seen), len({row[2] for row in seen}), tested)
"""
    run = fix(bench, "--apply", bench.write(source))
    proof = run.report["verify"]
    assert (proof["speed"], proof["results"], run.made["workers"]["effect"]) == ("faster", "rounding", "rounding")
    assert proof["interval"][0] > 1 and proof["speedup"] == run.fix["measured_speedup"]
    assert run.fix["command"] == ["python", "train.py"] and bare(bench, "--epochs", "2") == "400 400 10\n"


@pytest.mark.slow
def test_an_hdf5_file_that_is_opened_on_first_use_gets_its_workers(bench):
    import h5py

    with h5py.File(bench.folder / "rows.h5", "w") as file:
        file["x"] = [[row, 1, 2, 3] for row in range(5000)]
    source = """
        import h5py
        class Rows(rig.Timed):
            file = None
            def __getitem__(self, index):
                self.file = self.file or h5py.File("rows.h5")
                return super().__getitem__(index) * torch.tensor(self.file["x"][index] % 5)
        rig.Learner(rig.Sleeper(40)).fit(DataLoader(Rows(5000, sleep=40), 4))
    """
    run = fix(bench, bench.write(source))
    assert run.workers > 1 and "worker_init_fn" not in run.fix["patch"]


@pytest.mark.slow
def test_freezing_leaves_the_scripts_other_flag_training_all(bench):
    source = """
class Slow(torch.autograd.Function):
    forward = staticmethod(lambda _, x: x.clone())
    backward = staticmethod(lambda _, gradient: (rig.nap(60), gradient)[1])
class Net(rig.Sleeper):
    def __init__(self):
        super().__init__(20)
        self.body = torch.nn.Linear(4, 4)
    def forward(self, x):
        return super().forward(Slow.apply(self.body(x)))
model, loader = Net(), DataLoader(rig.Timed(), 4)
optimizer = torch.optim.SGD((model.head if "--head" in sys.argv else model).parameters(), 0.01)
for step, batch in enumerate(loader):
    optimizer.zero_grad()
    model(batch).square().mean().backward()
    optimizer.step()
    if "--once" in sys.argv:
        sys.exit(print(model.body.weight.grad is not None))
"""
    run = fix(bench, "--apply", bench.write(source), "--head")
    assert run.made["freeze_unheld"]["effect"] == "identical"
    assert (bare(bench, "--head", "--once"), bare(bench, "--once")) == ("False\n", "True\n")


PHOTOS = """
import argparse
from torchvision import datasets, transforms as T
parser = argparse.ArgumentParser()
parser.add_argument("--data", default="photos")
steps = T.Compose([{}, T.ToTensor()])
photos, learner = datasets.ImageFolder(parser.parse_args().data, steps), rig.Learner(rig.Sleeper(5))
loader = DataLoader(photos, 8, num_workers=2, persistent_workers=True)
while True:
    for images, _ in loader:
        learner.step(images)
"""


def write_photos(folder):
    for index in range(96):
        path = folder / f"class{index % 2}/{index}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        coarse = numpy.random.default_rng(index).integers(0, 255, (6, 8, 3), numpy.uint8)
        Image.fromarray(coarse).resize((1600, 1200), Image.BICUBIC).save(path)


@pytest.mark.slow
def test_a_fixed_resize_is_cached_and_training_needs_no_stallcheck(bench):
    write_photos(bench.folder / "photos")
    run = fix(bench, "--apply", bench.write(PHOTOS.format("T.Resize(40), T.RandomCrop(32)")), gains=2)
    assert "cache_samples" in run.made and not run.fix["patch_is_redacted"] and "def cached" not in run.stdout
    assert run.fix["cache"]["folder"] == ".sample_cache" and 96 * 6e3 < run.fix["cache"]["bytes"] < 96 * 8e3
    assert not (bench.folder / ".sample_cache").exists() and "import stallcheck" not in run.fix["patch"]


@pytest.mark.slow
def test_a_smaller_copy_is_offered_and_made_only_when_asked_for(bench):
    write_photos(bench.folder / "photos")
    script = bench.write(PHOTOS.format("T.RandomResizedCrop(32)"))
    run = fix(bench, script, gains=1)
    assert "smaller_copy" not in run.made and "With --approximate" in run.fix["offers"][0]
    before = bench.files()
    run = fix(bench, "--approximate", "--apply", script, gains=2)
    copy, verify = run.fix["copy"], run.report["verify"]
    assert copy["made"] and run.fix["command"][-2:] == ["--data", copy["folder"]]
    assert len(list((bench.folder / copy["folder"]).glob("*/*.jpg"))) == 96
    assert verify["results"] == "approximate" and 0 < verify["input_error"] < 0.05
    assert all(content == before[name] for name, content in bench.files().items() if name.startswith("photos/"))


@pytest.mark.slow
def test_workers_are_added_on_top_of_a_copy_and_the_patch_names_the_real_one(bench):
    write_photos(bench.folder / "photos")
    source = """
        from torchvision import datasets, transforms as T
        steps = T.Compose([T.RandomResizedCrop(32), T.Lambda(lambda image: rig.nap(8) or image), T.ToTensor()])
        photos = datasets.ImageFolder("photos", steps)
        loader, learner = DataLoader(photos, 4, num_workers=0), rig.Learner(rig.Sleeper(10))
        while True:
            for images, _ in loader:
                learner.step(images)
    """
    run = fix(bench, "--approximate", "--apply", bench.write(source), gains=2)
    assert list(run.made)[:2] == ["smaller_copy", "workers"] and run.report["verify"]["results"] == "approximate", run
    patched = (bench.folder / "train.py").read_text()
    assert f'ImageFolder("{run.fix["copy"]["folder"]}"' in patched and f"num_workers={run.workers}" in patched


@pytest.mark.slow
def test_a_hand_written_loader_that_draws_gets_workers(bench):
    source = """
        def load_batch(start):
            rig.nap(100)
            return torch.rand(4, 4) + start
        learner = rig.Learner(rig.Sleeper(30))
        while True:
            for start in range(400):
                learner.step(load_batch(start))
    """
    run = fix(bench, bench.write(source), gains=2)
    assert run.made["prefetch"]["effect"] == "rounding" and "prefetch.ahead(" in run.fix["patch"]


@pytest.mark.slow
def test_audio_that_is_changed_at_random_first_gets_a_resampled_copy(bench):
    (bench.folder / "clips").mkdir()
    for number in range(96):
        wave = numpy.sin(numpy.arange(4 * 44_100 + 7) * (0.01 + number / 2000))
        wavfile.write(bench.folder / f"clips/{number}.wav", 44_100, (9000 * wave).astype("int16"))
    source = """
        import glob, numpy
        from scipy import signal
        from scipy.io import wavfile
        class Clips(torch.utils.data.Dataset):
            paths = sorted(glob.glob(os.path.join("clips", "*.wav")))
            def __len__(self):
                return len(self.paths)
            def __getitem__(self, index):
                rate, wave = wavfile.read(self.paths[index])
                wave = wave * numpy.random.uniform(0.5, 1) / 32_768
                if rate != 16_000:
                    wave = signal.resample(wave, len(wave) * 16_000 // rate)
                return torch.from_numpy(wave[:4000]).float(), index % 2
        model = torch.nn.Linear(4000, 2)
        optimizer = torch.optim.SGD(model.parameters(), 1e-4)
        loader = DataLoader(Clips(), 8, shuffle=True, num_workers=2, persistent_workers=True)
        while True:
            for waves, labels in loader:
                time.sleep(0.01)
                optimizer.zero_grad()
                torch.nn.functional.cross_entropy(model(waves), labels).backward()
                optimizer.step()
    """
    run = fix(bench, "--approximate", "--apply", bench.write(source), gains=2)
    assert run.fix["copy"]["command"][-2:] == ["--sample-rate", "16000"] and '"clips-16000"' in run.fix["patch"]
    assert run.report["verify"]["results"] == "approximate" and run.report["verify"]["input_error"] < 0.01
    assert wavfile.read(bench.folder / "clips-16000/95.wav")[0] == 16_000
