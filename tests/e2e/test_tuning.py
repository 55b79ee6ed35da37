"""`--tune`, and the changes that it must not make."""

import pytest


def test_tuning_measures_a_gain_and_prints_the_line_to_paste(bench):
    run = bench.script(
        "rig.Learner(rig.Sleeper(40)).fit(DataLoader(rig.Timed(sleep=30), 4))", "--tune", "--budget", "15s"
    )
    tuning = run.expect("data_loading").report["tuning"]
    assert 2 < tuning["measured_speedup"] < 5 and tuning["best"]["workers"] >= 2
    assert (
        tuning["line_to_paste"].startswith("DataLoader(..., num_workers=") and run.causes["too_few_workers"]["measured"]
    )


def test_each_change_is_applied_to_a_real_loader_and_undone(bench, tmp_path):
    source = """
        from stallcheck_probe import link
        from stallcheck_probe.changes import catalogue
        from stallcheck_probe.loaders import pools
        from stallcheck_probe.process import process
        from stallcheck_probe.loaders.torch_source import TorchSource
        process.folder = sys.argv[1]
        names = ["num_workers", "prefetch_factor", "persistent_workers", "pin_memory", "timeout"]
        def state():
            return {name: getattr(loader, name) for name in names} | {"capped": link.flag_is_set(pools.CAP_FLAG)}
        cases = [
            (0, "workers", 3, {"num_workers": 3, "prefetch_factor": 2}),
            (2, "workers", 0, {"num_workers": 0, "prefetch_factor": None}),
            (2, "persistent_workers", True, {"persistent_workers": True}),
            (2, "prefetch_factor", 6, {"prefetch_factor": 6}),
            (2, "pin_memory", True, {"pin_memory": True}),
            (2, "cap_threads", None, {"capped": True}),
        ]
        for workers, change, value, effect in cases:
            loader = DataLoader(rig.Timed(), num_workers=workers)
            before = state()
            undo = catalogue.APPLY[change](TorchSource(loader, None), value)
            assert state() == before | effect != before, change
            undo()
            assert state() == before, change
    """
    bench.with_probe(source, tmp_path)


@pytest.mark.slow
def test_a_trial_that_fails_is_survived(bench):
    source = """
        class Homebound(rig.Timed):
            def __getitem__(self, index):
                assert os.getpid() == home, "this data set cannot leave its process"
                return super().__getitem__(index)
        home = os.getpid()
        rig.Learner(rig.Sleeper(20)).fit(DataLoader(Homebound(sleep=15), batch_size=4))
    """
    run = bench.script(source, "--tune", "--budget", "15s").expect("data_loading")
    assert "cannot leave its process" in run.report["tuning"]["trials"][0]["failure"]
    assert run.report["tuning"]["best"] is None and run.seconds("loader_only") > 0.05


HAZARDS = {
    "get_worker_info": """
        class Data(torch.utils.data.IterableDataset):
            def __iter__(self):
                return iter(rig.Timed(sleep=15))
    """,
    "HDF5": """
        import h5py, io
        class Data(rig.Timed):
            def __init__(self):
                super().__init__(sleep=15)
                self.file = h5py.File(io.BytesIO(), "w")
    """,
    "__main__": """
        torch.multiprocessing.set_start_method("spawn")
        Data = lambda: rig.Timed(sleep=15)
    """,
}


@pytest.mark.parametrize("prerequisite", HAZARDS)
@pytest.mark.first_case_is_quick
def test_more_workers_are_not_tried_where_they_would_be_wrong(bench, prerequisite):
    # In a worker, PyTorch's collate calls get_worker_info, which must not pass for sharding.
    loader = f"DataLoader(Data(), batch_size=4, num_workers={int(prerequisite == 'get_worker_info')})"
    source = HAZARDS[prerequisite] + f"\n        rig.Learner(rig.Sleeper(10)).fit({loader})"
    run = bench.script(source, "--tune", "--budget", "8s").expect("data_loading")
    # A single worker cannot duplicate a stream.
    unsafe = [trial for trial in run.report["tuning"]["trials"] if trial["settings"]["workers"] > 1]
    assert unsafe and all(prerequisite in trial["failure"] for trial in unsafe)
    cause = run.causes["too_few_workers"]
    assert not cause["measured"] and cause["fix"].startswith("First") and prerequisite in cause["fix"]


def test_persistent_workers_are_not_advised_blindly_for_a_data_set_with_set_epoch(bench):
    run = bench.script("""
        class Data(rig.Timed):
            def set_epoch(self, epoch):
                self.epoch = epoch
        loader = DataLoader(Data(40), 4, num_workers=1, worker_init_fn=lambda _: time.sleep(0.4))
        rig.Learner(rig.Sleeper(10)).fit(loader)
    """).expect("data_loading")
    assert "set_epoch" in run.causes["worker_startup"]["fix"]
