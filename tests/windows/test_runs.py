"""Verdicts with spawned workers, and how runs start and end on Windows."""

import pytest

TRAINING = """
    import rig
    from torch.utils.data import DataLoader
    if __name__ == "__main__":
        loader = DataLoader(rig.Timed(sleep={sleep}), batch_size=4, num_workers=1, persistent_workers=True)
        rig.Learner(rig.Sleeper({step})).fit(loader)
"""


# Under Wine, receiving a batch can cost the loop 60 ms, so the healthy step is ten times that.
@pytest.mark.parametrize(
    ("sleep", "step", "bottleneck", "causes"), [(100, 50, "data_loading", ["too_few_workers"]), (0, 600, "compute", [])]
)
def test_the_verdict_with_spawned_workers(windows, sleep, step, bottleneck, causes):
    windows.write("train.py", TRAINING.format(sleep=sleep, step=step))
    status, output = windows.stallcheck("train.py")
    assert status == 0 and "No loader yet" not in output, output
    report = windows.report()
    assert report["run"]["loader"]["start_method"] == "spawn"
    assert report["verdict"]["bottleneck"] == bottleneck, output
    assert [cause["id"] for cause in report["verdict"]["causes"]][:1] == causes, output


def test_a_change_to_the_step_is_checked_and_timed(windows):
    source = """
        import rig, torch
        from torch.utils.data import DataLoader
        torch.autograd.set_detect_anomaly(True)
        rig.Learner(rig.Sleeper(200)).fit(DataLoader(torch.rand(100_000, 4), batch_size=4))
    """
    windows.write("train.py", source)
    status, output = windows.stallcheck("--budget", "60s", "train.py")
    assert status == 0, output
    (trial,) = windows.report()["step_trials"]["trials"]
    assert trial["id"] == "debug_off" and trial["failure"] is None and trial["step_speedup"] > 0, output


def test_a_batch_file_in_the_working_folder_runs_but_not_its_line_after_a_crash(windows):
    windows.write("train.bat", "@echo off\npython crash.py\necho the next line ran\n")
    source = """
        import ctypes, time
        def load():
            time.sleep(0.02)
            return [1]
        for _ in range(40):
            load()
        ctypes.windll.kernel32.TerminateProcess(ctypes.c_void_p(-1), ctypes.c_uint(0xC0000005))
    """
    windows.write("crash.py", source)
    status, output = windows.stallcheck("--show-output", "--loader", "load", "train.bat")
    assert status == 2 and "crashed" in output and "the next line ran" not in output, output
    status, output = windows.stallcheck("--loader", "load", "crash.py")
    assert status == 2 and "an access violation (0xC0000005)" in output, output
