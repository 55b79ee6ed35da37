"""That the probe measures what the loader's causes rest on. Near misses are in tests/recordings/loader_advice.rs."""

import gzip
import os
import tarfile

import pytest


def test_a_slow_sampler_is_named_although_there_are_workers(bench):
    run = bench.script("""
        class Groups(torch.utils.data.Sampler):
            def members(self):
                time.sleep(0.12)
                return [0, 1]
            def __iter__(self):
                while True:
                    yield self.members()
        rig.Learner(rig.Sleeper(10)).fit(DataLoader(rig.Timed(), batch_sampler=Groups(), num_workers=1))
    """).expect("data_loading")
    assert next(iter(run.causes)) == "slow_sampler" and "too_few_workers" not in run.causes, run
    assert run.causes["slow_sampler"]["place"]["function"].endswith("members")


def test_a_table_that_is_fetched_row_by_row(bench):
    run = bench.script("""
        table = torch.utils.data.TensorDataset(torch.rand(2_000_000, 8), torch.zeros(2_000_000))
        learner = rig.Learner(rig.Sleeper(5))
        while True:
            for rows, _ in DataLoader(table, batch_size=4096):
                learner.step(rows)
    """).expect("data_loading")
    assert "batch_size=None" in run.causes["per_sample_overhead"]["fix"] and "uint8" not in run.stdout, run


@pytest.mark.alone
def test_a_batch_of_many_small_tensors(bench):
    run = bench.script("""
        def gather(samples):
            return torch.stack(samples), [sample.clone() for sample in samples for _ in range(10)]
        learner = rig.Learner(rig.Sleeper(5))
        for images, _ in DataLoader(rig.Timed(), batch_size=16, num_workers=1, collate_fn=gather):
            learner.step(images)
    """).expect("data_loading")
    assert run.causes["many_small_tensors"]["place"]["function"] == "gather", run


@pytest.mark.slow
def test_one_slice_from_a_gzipped_volume(bench):
    (bench.folder / "volume.gz").write_bytes(gzip.compress(os.urandom(2_000_000).hex().encode(), 1))
    run = bench.script("""
        import gzip
        class Slices(rig.Timed):
            def __getitem__(self, index):
                with gzip.open("volume.gz") as volume:
                    volume.seek(3_900_000)
                    return torch.tensor(list(volume.read(16)))
        rig.Learner(rig.Sleeper(5)).fit(DataLoader(Slices(), batch_size=2))
    """).expect("data_loading")
    assert "uncompressed" in run.causes["read_amplification"]["fix"] and "on the GPU" not in run.stdout, run


@pytest.mark.parametrize(
    ("before", "inside", "after", "advice"),
    [
        ("index", "0", "numpy.random.rand() + self.source.random()", "precompute"),
        ("self.source.random()", "0", "0", "follows a random step"),
        ("0", "numpy.random.rand()", "0", "would remove the augmentation"),
    ],
    ids=["flip-after", "draw-before", "draw-inside"],
)
@pytest.mark.first_case_is_quick
def test_only_a_transform_that_no_draw_reaches_is_to_be_precomputed(bench, before, inside, after, advice):
    run = bench.script(f"""
        import numpy
        def warp(angle):
            until = time.thread_time() + 0.03
            while time.thread_time() < until:
                sum(range(20_000))
            return torch.full([4], float(angle + {inside}))
        class Data(rig.Timed):
            source = numpy.random.default_rng()
            def __getitem__(self, index):
                image = warp({before})
                return image + {after}
        rig.Learner(rig.Sleeper(5)).fit(DataLoader(Data(), batch_size=4))
    """).expect("data_loading")
    assert advice in run.causes["slow_preprocessing"]["fix"], run


def test_converting_an_opened_photo_counts_as_decoding_also_in_data_that_the_script_made(bench, photos):
    run = bench.script(f"""
        import shutil
        from PIL import Image
        shutil.copytree("{photos((2400, 1800), 8)}", "photos")
        class Photos(rig.Timed):
            def __getitem__(self, index):
                image = Image.open(f"photos/class{{index % 2}}/{{index % 8}}.jpg")
                image = image.convert("RGB")
                pixels = bytearray(image.resize((32, 32), Image.NEAREST).tobytes())
                return torch.frombuffer(pixels, dtype=torch.uint8).view(3, 32, 32)
        rig.Learner(rig.Sleeper(5)).fit(DataLoader(Photos(), batch_size=2))
    """).expect("data_loading")
    shares = {part["name"]: part["share"] for part in run.report["breakdown"]["loader"]}
    assert shares["decode"] + shares.get("read", 0) > 0.8 and "oversized_images" in run.causes, run
    assert run.report["data"]["root"].endswith("/project/photos") and "/tree/" not in run.report["data"]["root"]
    assert not (bench.folder / "photos").exists()


def test_large_photos_in_shards_are_not_sent_to_a_command_that_cannot_resize_them(bench, photos):
    with tarfile.open(bench.folder / "0.tar", "w") as shard:
        shard.add(photos((2400, 1800), 8), "photos")
    run = bench.script("""
        import tarfile
        from PIL import Image
        class Shard(torch.utils.data.IterableDataset):
            def __iter__(self):
                while True:
                    with tarfile.open("0.tar") as shard:
                        for member in filter(tarfile.TarInfo.isfile, shard):
                            image = Image.open(shard.extractfile(member)).convert("RGB").resize((32, 32))
                            yield torch.frombuffer(bytearray(image.tobytes()), dtype=torch.uint8).view(3, 32, 32)
        rig.Learner(rig.Sleeper(5)).fit(DataLoader(Shard(), batch_size=2))
    """).expect("data_loading")
    assert "Write the shards again, with each image resized to 32 pixels" in run.causes["oversized_images"]["fix"], run
    assert "stallcheck resize" not in run.stdout


def test_a_compilers_cache_is_not_taken_for_the_data(bench, tmp_path):
    cache = tmp_path / "inductor"
    cache.mkdir()
    (cache / "kernel.cubin").write_bytes(bytes(100_000))
    (bench.folder / "rows.bin").write_bytes(bytes(1000))
    source = """
        class Rows(rig.Timed):
            def __getitem__(self, index):
                for path in "rows.bin", os.path.join(os.environ["TORCHINDUCTOR_CACHE_DIR"], "kernel.cubin"):
                    open(path, "rb").close()
                return super().__getitem__(index)
        rig.Learner(rig.Sleeper(5)).fit(DataLoader(Rows(sleep=20), batch_size=2))
    """
    data = bench.script(source, TORCHINDUCTOR_CACHE_DIR=str(cache)).report["data"]
    assert (data["files"], data["bytes"]) == (1, 1000)


@pytest.mark.alone
@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
def test_workers_that_are_confined_to_one_core_are_told_how_to_leave_it(bench):
    run = bench.script("""
        os.register_at_fork(after_in_child=lambda: os.sched_setaffinity(0, {min(os.sched_getaffinity(0))}))
        rig.Learner(rig.Sleeper(5)).fit(DataLoader(rig.Timed(cpu=10), batch_size=4, num_workers=2))
    """).expect("data_loading")
    assert next(iter(run.causes)) == "cpu_limit" and "worker_init_fn" in run.causes["cpu_limit"]["fix"], run
