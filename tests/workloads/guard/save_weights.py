"""Saves through each library that opens files by itself, and reads the result back."""

import io
import os
import pickle
import shutil
import sqlite3
import tempfile
import warnings
from pathlib import Path

import h5py
import numpy as np
import torch
from safetensors.torch import load_file, save_file
from stallcheck_probe import guard
from tokenizers import Tokenizer, models


class CachingData(torch.utils.data.Dataset):
    def __len__(self):
        return 1

    def __getitem__(self, index):
        torch.save(torch.ones(2), "allowed/sample.pt")
        return torch.ones(2)


warnings.simplefilter("ignore")
model = torch.nn.Linear(2, 2)
weights = model.state_dict()

torch.save(torch.arange(4), "features.pt")
torch.save(weights, "initial.pt")
with open("initial.bin", "wb") as file:
    torch.save(weights, file)
history = h5py.File("history.h5", "w")
history["before"] = [1]
mapped = np.memmap("mapped.dat", np.uint8, "w+", shape=4)
mapped[:] = 1
database = sqlite3.connect("runs.db")

guard.seal()

history["after"] = [2]
history.close()
with h5py.File("history.h5") as file:
    assert sorted(file) == ["after", "before"]
mapped[:] = 2
mapped.flush()
assert Path("mapped.dat").read_bytes() == b"\2" * 4
database.execute("insert into runs values (2)")
database.commit()
assert sqlite3.connect("runs.db").execute("select * from runs").fetchall() == [(1,), (2,)]

os.mkdir("ckpt/new")
for path in ["ckpt/model.pt", "last.ckpt", "ckpt/new/model.pt", "allowed/model.pt", "../cache/hub/model.pt"]:
    torch.save(weights, path)
    assert torch.equal(torch.load(path, mmap=True)["weight"], model.weight)
    save_file(weights, path)
    assert torch.equal(load_file(path)["weight"], model.weight)
    torch.jit.save(torch.jit.trace(model, torch.ones(2)), path)
    assert torch.equal(torch.jit.load(path).weight, model.weight)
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

np.save("ckpt/array.npy", np.arange(3))
assert np.load("ckpt/array.npy").tolist() == [0, 1, 2]
large = np.memmap("large.dat")
large[0] = 9
large.flush()
assert large[:2].tolist() == [9, 0]
Tokenizer(models.BPE()).save("ckpt/new/tokenizer.json")
assert Tokenizer.from_file("ckpt/new/tokenizer.json").get_vocab_size() == 0
assert len(list(torch.utils.data.DataLoader(CachingData(), num_workers=1, multiprocessing_context="fork"))) == 1
