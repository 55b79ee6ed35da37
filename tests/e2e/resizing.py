"""Images and a folder of them, for the tests of `stallcheck resize`."""

import os
import subprocess

import numpy
import pytest
from PIL import Image

LARGE, SMALL, SIDE = (403, 301), (85, 64), 64
BINARY = os.environ["STALLCHECK_BINARY"]


def photo(size=LARGE):
    random = numpy.random.default_rng(0)
    smooth = Image.fromarray(random.integers(20, 235, (3, 4, 3), dtype="uint8")).resize(size, Image.BICUBIC)
    return Image.fromarray((numpy.asarray(smooth) + random.integers(-4, 5, (*size[::-1], 3))).clip(0, 255).astype("u1"))


def regions(values, dtype="uint8"):
    """Squares of 13 pixels, each of one of the values."""
    squares = numpy.random.default_rng(0).choice(numpy.array(values, dtype), (24, 31))
    return Image.fromarray(squares.repeat(13, 0).repeat(13, 1)[: LARGE[1], : LARGE[0]])


def with_palette(colours):
    image = regions(range(colours))
    image.putpalette(bytes((index * 37) % 256 for index in range(3 * colours)))
    return image


def pixels(image):
    return numpy.asarray(image).astype(float)


def contents(folder):
    return {path.relative_to(folder): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def command(source, copy, side=SIDE):
    return [BINARY, "resize", source, copy, "--short-side", str(side)]


def resize(source, copy, side=SIDE, status=0, flags=(), **options):
    done = subprocess.run(
        [*command(source, copy, side), *flags], capture_output=True, text=True, timeout=120, **options
    )
    assert done.returncode == status and "panicked" not in done.stderr, done.stderr
    return done


@pytest.fixture(name="source")
def source_fixture(tmp_path):
    (tmp_path / "photos/cats").mkdir(parents=True)
    photo().save(tmp_path / "photos/cats/0.jpg")
    return tmp_path / "photos"


@pytest.fixture(name="copy")
def copy_fixture(tmp_path):
    return tmp_path / "copy"
