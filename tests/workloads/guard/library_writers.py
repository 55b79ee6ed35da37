"""Saves through each library that opens files by itself, over earlier files and new ones, and reads the result back."""

import io
import os
import pickle
import shelve
import shutil
import sqlite3
import tempfile
import warnings
from pathlib import Path

import cv2
import h5py
import lmdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.dataset
import pyarrow.feather
import pyarrow.fs
import pyarrow.orc
import pyarrow.parquet as pq
import torch
import torchvision.io
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, models

warnings.simplefilter("ignore")
model = torch.nn.Linear(2, 2)
weights = model.state_dict()
table = pa.table({"part": [1, 2], "loss": [3, 4]})
frame, polars_frame = table.to_pandas(), pl.from_arrow(table)
image = torch.full((3, 8, 8), 7, dtype=torch.uint8)


def save_tables(path):
    for write, read in [
        (frame.to_parquet, pd.read_parquet),
        (frame.to_feather, pd.read_feather),
        (lambda path: pq.write_table(table, path), pq.read_table),
        (lambda path: pq.write_table(table, path, filesystem=pa.fs.LocalFileSystem()), pl.read_parquet),
        (lambda path: pa.csv.write_csv(table, path), pa.csv.read_csv),
        (lambda path: pa.feather.write_feather(table, path), pa.feather.read_table),
        (lambda path: pa.orc.write_table(table, path), pa.orc.read_table),
        (write_arrow_file, lambda path: pa.ipc.open_file(pa.memory_map(path)).read_all()),
        (write_through_file_system, lambda path: pq.ParquetFile(path).read()),
        (polars_frame.write_parquet, lambda path: pl.scan_parquet(path).collect()),
        (polars_frame.write_csv, pl.read_csv),
        (polars_frame.write_ipc, pl.read_ipc),
        (polars_frame.write_json, pl.read_json),
        (polars_frame.write_ndjson, pl.read_ndjson),
        (polars_frame.lazy().sink_parquet, pl.read_parquet),
    ]:
        write(path)
        assert np.array(read(path)["loss"]).tolist() == [3, 4], write


def write_arrow_file(path):
    with pa.ipc.new_file(path, table.schema) as writer:
        writer.write_table(table)


def write_through_file_system(path):
    with pa.fs.LocalFileSystem().open_output_stream(path) as stream:
        pq.write_table(table, stream)


def save_weights(path):
    with open(path, "wb") as file:
        torch.save(weights, file)
    assert torch.equal(torch.load(path)["weight"], model.weight)
    torch.save(weights, path)
    assert torch.equal(torch.load(path, mmap=True)["weight"], model.weight)
    save_file(weights, path)
    assert torch.equal(load_file(path)["weight"], model.weight)
    torch.jit.save(torch.jit.trace(model, torch.ones(2)), path)
    assert torch.equal(torch.jit.load(path).weight, model.weight)
    with torch.package.PackageExporter(path) as exporter:
        exporter.save_text("notes", "text", "packaged")
    assert torch.package.PackageImporter(path).load_text("notes", "text") == "packaged"
    with h5py.File(path, "w") as file:
        file["weight"] = model.weight.detach().numpy()
    with h5py.File(path, "r+") as file:
        assert file["weight"].shape == (2, 2)
    with open(path, "wb") as file:
        pickle.dump(weights, file)
    buffer = io.BytesIO()
    torch.save(weights, buffer)
    Path(path).write_bytes(buffer.getvalue())
    temporary = os.path.join(tempfile.mkdtemp(), "weights")
    torch.save(weights, temporary)
    shutil.move(temporary, path)
    assert torch.equal(torch.load(path)["weight"], model.weight)


def save_others(path):
    torchvision.io.write_png(image, path)
    assert torch.equal(torchvision.io.decode_image(path), image) and cv2.imread(path).shape == (8, 8, 3)
    with torch.profiler.profile() as profile:
        model(torch.ones(2))
    profile.export_chrome_trace(path)
    assert "traceEvents" in Path(path).read_text()
    Tokenizer(models.BPE()).save(path)
    assert Tokenizer.from_file(path).get_vocab_size() == 0
    np.arange(4, dtype=np.uint8).tofile(path)
    np.memmap(path)[0] = 9
    torch.from_file(path, shared=True, size=4, dtype=torch.uint8)[1] = 8
    assert np.fromfile(path, np.uint8).tolist() == [9, 8, 2, 3]


def save_data_sets():
    for folder in ("parts", "new_parts"):
        earlier = len(pq.read_table(folder)) if os.path.exists(folder) else 0
        pq.write_to_dataset(table, folder, partition_cols=["part"])
        frame.to_parquet(folder, partition_cols=["part"])
        assert len(pd.read_parquet(folder)) == len(pl.read_parquet(f"{folder}/*/*.parquet")) == earlier + 4
    pa.dataset.write_dataset(table, "parts", format="parquet", existing_data_behavior="delete_matching")
    polars_frame.write_parquet("parts", partition_by="part")
    pa.fs.LocalFileSystem().delete_dir("parts")
    assert not os.path.exists("parts")


def save_databases():
    database = sqlite3.connect("runs.db")
    database.execute("insert into runs values (2)")
    database.commit()
    assert sqlite3.connect("runs.db").execute("select * from runs").fetchall() == [(1,), (2,)]
    for name in ("samples", "new_samples"):
        with lmdb.open(name) as environment, environment.begin(write=True) as transaction:
            transaction.put(b"new", b"2")
        with lmdb.open(name, readonly=True) as environment, environment.begin() as transaction:
            assert transaction.get(b"new") == b"2" and (name == "new_samples" or transaction.get(b"old") == b"1")
    with shelve.open("shelf") as shelf:
        shelf["new"] = 2
    with shelve.open("shelf", "r") as shelf:
        assert dict(shelf) == {"old": 1, "new": 2}


class CachingData(torch.utils.data.Dataset):
    def __len__(self):
        return 1

    def __getitem__(self, index):
        torch.save(torch.ones(2), "allowed/sample.pt")
        return torch.ones(2)


torch.save(torch.arange(4), "allowed/features.pt")
save_weights("allowed/initial")
os.rename("ckpt/old", "ckpt/older")
assert torchvision.io.read_file("ckpt/older/log.txt").numpy().tobytes() == b"old ckpt/old/log.txt"
os.mkdir("ckpt/old")
for path in ["ckpt/model.pt", "shortcut/log.txt", "ckpt/old/model.pt", "ckpt/older/model.pt", "new.bin"]:
    save_tables(path)
    save_weights(path)
    save_others(path)
for path in ["allowed/model.pt", os.path.expanduser("~/.cache/torch/hub/model.pt")]:
    save_weights(path)
assert cv2.imwrite("grid.png", np.zeros((2, 2), np.uint8)) and cv2.imread("grid.png").shape == (2, 2, 3)
assert not cv2.imwrite("no_folder/grid.png", np.zeros((2, 2), np.uint8))
save_data_sets()
save_databases()
large = np.memmap("large.dat")
large[0] = 9
large.flush()
assert large[:2].tolist() == [9, 0]
assert len(list(torch.utils.data.DataLoader(CachingData(), num_workers=1, multiprocessing_context="fork"))) == 1
torch.multiprocessing.set_sharing_strategy("file_system")
shared = torch.ones(4).share_memory_()
print("segments of", os.getpid(), flush=True)
os.kill(os.getpid(), 9)
