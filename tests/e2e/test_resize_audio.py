"""`stallcheck resize --sample-rate` on real files, judged by what SciPy reads from the copy."""

import shutil
import struct
import subprocess
import wave

import numpy
import pytest
from resizing import BINARY, contents
from scipy.io import wavfile

FRAMES = 30_011


def tone(rate, frames, hertz=440):
    return numpy.sin(2 * numpy.pi * hertz * numpy.arange(frames) / rate) / 2


def resample(source, *flags, rate=16_000):
    words = [BINARY, "resize", source, source.with_name("copy"), "--sample-rate", str(rate), *flags]
    return subprocess.run(words, capture_output=True, text=True)


@pytest.fixture
def source(tmp_path):
    (tmp_path / "clips").mkdir()
    wavfile.write(tmp_path / "clips/a.wav", 44_100, (32_767 * tone(44_100, FRAMES)).astype("int16"))
    return tmp_path / "clips"


@pytest.mark.parametrize("stored", [22_050, 44_100, 48_000])
def test_a_tone_keeps_its_phase_its_level_and_its_kind_of_sample(source, stored):
    levels = {"uint8": (127, 128), "int16": (32_767, 0), "int32": (2**31 - 1, 0), "float32": (1, 0)}
    # The second tone is too high for the new rate, and must not fold back.
    both = numpy.stack([tone(stored, FRAMES, 3000), tone(stored, FRAMES, 9000)], 1)
    for kind, (scale, centre) in levels.items():
        wavfile.write(source / f"{kind}.WAV", stored, (both * scale + centre).astype(kind))
    before = contents(source)
    assert "Resized 5 recordings" in resample(source).stdout and contents(source) == before
    for kind, (scale, centre) in levels.items():
        rate, found = wavfile.read(source.with_name("copy") / f"{kind}.WAV")
        assert (rate, found.dtype, found.shape) == (16_000, kind, (-(-FRAMES * 16_000 // stored), 2))
        expected = numpy.stack([tone(16_000, len(found), 3000), numpy.zeros(len(found))], 1)
        error = abs((found.astype(float) - centre) / scale - expected)[500:-500].max()
        assert error < (0.02 if kind == "uint8" else 0.001), kind


def test_a_loud_recording_is_clipped_and_does_not_wrap_around(source):
    with wave.open(str(source / "loud.wav"), "wb") as file:
        file.setparams((1, 3, 48_000, 0, "NONE", ""))
        file.writeframes(b"\xff\xff\x7f" * 4800)
    assert resample(source).returncode == 0
    assert wavfile.read(source.with_name("copy") / "loud.wav")[1].min() > 0


def test_what_cannot_be_resampled_is_copied_and_named(source):
    whole = (source / "a.wav").read_bytes()
    kept = {"cut.wav": whole[:1000], "empty.wav": b"", "song.mp3": b"ID3", "cover.png": b"\x89PNG\0"}
    kept["streamed.wav"] = whole[:40] + bytes(4) + whole[44:]
    # 24 bits in each 32.
    layout = struct.pack("<IHHIIHHHHI", 40, 0xFFFE, 1, 44_100, 176_400, 4, 32, 22, 24, 4)
    layout += bytes.fromhex("0100000000001000800000aa00389b71")
    kept["1-100032-A.wav"] = b"RIFF\0\1\0\0WAVEfmt " + layout + b"data\x20\0\0\0" + b"\0\1\2\3" * 8
    kept["labels.csv"] = b"name,start,end,source\r\na.wav,0.25,1250.5,7\r\n1-100032-A.wav,0,3,100032\r\n"
    kept["transcripts.txt"] = b"a|Printed in 1455, at Mainz\n" + b"b|No year here\n" * 9
    for name, content in kept.items():
        (source / name).write_bytes(content)
    wavfile.write(source / "low.wav", 8000, numpy.zeros(10, "int16"))
    wavfile.write(source / "silent.wav", 44_100, numpy.zeros(0, "int16"))
    done, copy = resample(source), source.with_name("copy")
    assert done.returncode == 0 and done.stderr.count("cannot be resized") == 5, done.stderr
    assert all((copy / name).read_bytes() == (source / name).read_bytes() for name in [*kept, "low.wav"])
    assert wavfile.read(copy / "silent.wav")[0] == 16_000


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.phn", "0 3050 h#\n3050 4559 sh\n"),
        ("train.tsv", f"\ufeff/data\r\na.wav\t{FRAMES}\r\n"),
        ("a.json", '{\n"name": "a",\n"speaker": "b",\n"rate": 44100\n}'),
        ("events.csv", "name;class;Start_Sample\na.wav;7;512\n"),
        ("onsets.csv", "file,position\na.wav,4410.0\n"),
        ("frames.pkl", "\0\1"),
    ],
)
def test_labels_that_count_in_samples_stop_the_copy(source, name, text):
    (source / name).write_text(text, "utf-8")
    done = resample(source)
    assert done.returncode == 2 and name in done.stderr and not source.with_name("copy").exists()
    assert resample(source, "--allow-unscaled").returncode == 0


def test_it_resumes_its_own_copy_and_takes_no_other_folder_for_one(source):
    assert resample(source).returncode == 0 and "Done by an earlier run: 1" in resample(source).stdout
    assert "with a sample rate of 16000" in resample(source, rate=8000).stderr
    shutil.copy(source / "a.wav", source.with_name("copy"))
    assert "with a sample rate of 44100" in resample(source).stderr
