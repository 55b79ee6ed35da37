"""`stallcheck resize` on real files, judged by what Pillow and OpenCV read from the copy."""

import fcntl
import getpass
import os
import pty
import re
import shutil
import signal
import subprocess
from pathlib import Path

import numpy
import pytest
from PIL import Image, ImageCms, ImageDraw, ImageOps
from resizing import (  # noqa: F401
    BINARY,
    LARGE,
    SIDE,
    SMALL,
    command,
    contents,
    copy_fixture,
    photo,
    pixels,
    regions,
    resize,
    source_fixture,
    with_palette,
)

PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
ORIENTATION = 274
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")


def test_the_tree_is_the_same_and_only_large_images_change(source, copy):
    (source / "dogs/empty").mkdir(parents=True)
    large = {"dogs/TALL.JPEG": "JPEG", "dogs/really a png.jpg": "PNG", os.fsdecode(b"dogs/caf\xe9.jpg"): "JPEG"}
    for name, kind in large.items():
        photo(LARGE[::-1]).save(source / name, kind)
    kept = ["dogs/small.jpg", "dogs/exact.png", "classes.txt", "dogs/._small.jpg", "nothing"]
    photo((200, 50)).save(source / kept[0])
    photo(SMALL).save(source / kept[1])
    for name, text in zip(kept[2:], ["cats\ndogs\n", "attributes", ""]):
        (source / name).write_text(text)
    before = contents(source)

    done = resize(source, copy, umask=0o022)
    assert "Resized 4 images" in done.stdout and "warning" not in done.stderr
    after = contents(copy)
    assert contents(source) == before and after.keys() == before.keys()
    assert all(after[Path(name)] == before[Path(name)] for name in kept)
    for name, kind in large.items():
        assert (Image.open(copy / name).format, Image.open(copy / name).size) == (kind, SMALL[::-1])
    assert (copy / "cats/0.jpg").stat().st_mode & 0o777 == 0o644


PICTURES = [
    *[("jpg", mode, {}) for mode in ("RGB", "L", "CMYK")],
    *[("jpg", "RGB", options) for options in ({"progressive": True}, {"subsampling": 0}, {"keep_rgb": True})],
    *[("png", mode, {}) for mode in ("RGB", "RGBA", "L", "LA", "I;16")],
    *[("tif", mode, {"compression": "tiff_lzw"}) for mode in ("RGB", "RGBA", "L", "LA", "CMYK", "I;16", "F")],
    *[(extension, mode, {}) for extension in ("bmp", "ppm") for mode in ("RGB", "L")],
    ("pgm", "I;16", {}),
    ("webp", "RGB", {"quality": 100}),
    ("webp", "RGBA", {"lossless": True, "exact": True}),
]


@pytest.mark.parametrize(("extension", "mode", "options"), PICTURES)
def test_a_picture_keeps_its_format_its_mode_and_its_colours(source, copy, extension, mode, options):
    name, scale = f"picture.{extension}", 200 if mode == "I;16" else 1
    image = Image.fromarray(numpy.asarray(photo().convert("L")).astype("u2") * scale) if scale > 1 else photo()
    image = image.convert(mode)
    if "A" in mode:
        # The colours under a transparent half must survive.
        image.putalpha(Image.linear_gradient("L").resize(LARGE).point(lambda level: max(0, level - 128)))
    image.save(source / name, **options)
    assert "warning" not in resize(source, copy).stderr
    before, after = Image.open(source / name), Image.open(copy / name)
    assert (after.format, after.mode, after.size) == (before.format, before.mode, SMALL)
    for old, new in zip(*(numpy.atleast_3d(pixels(image)).transpose(2, 0, 1) for image in (before, after))):
        expected = pixels(Image.fromarray(old.astype("f4")).resize(SMALL, Image.BICUBIC))
        # Taking the nearest pixel would be off by 2.
        assert abs(new - expected).mean() < (2.5 if extension == "jpg" else 0.8) * scale


MASKS = {
    **{f"palette.{extension}": lambda: with_palette(200) for extension in ("png", "gif", "bmp", "tif")},
    **{f"{colours}-colours.png": lambda colours=colours: with_palette(colours) for colours in (2, 4, 16)},
    **{f"bits.{extension}": lambda: regions([0, 255]).convert("1") for extension in ("png", "bmp", "tif", "pbm")},
    **{f"grey.{extension}": lambda: regions([0, 7, 255]) for extension in ("png", "bmp", "tif", "pgm")},
    "instances.png": lambda: regions(range(0, 60_000, 50), "uint16"),
    "signed.tif": lambda: regions([-1, 3, 70_000], "int32"),
    "colours.png": lambda: with_palette(20).convert("RGB"),
    "speckled.png": lambda: photo().convert("L").point(lambda level: level % 5 * 50),
    "known_by_its_name_mask.png": lambda: photo().convert("L"),
}


@pytest.mark.parametrize("name", MASKS)
def test_a_mask_keeps_its_exact_values_and_fits_its_image(source, copy, name):
    MASKS[name]().save(source / name)
    assert "warning" not in resize(source, copy).stderr
    before, after = Image.open(source / name), Image.open(copy / name)
    assert (after.mode, after.getpalette()) == (before.mode, before.getpalette())
    assert after.size == Image.open(copy / "cats/0.jpg").size
    columns, rows = (((numpy.arange(new) + 0.5) * old / new).astype(int) for old, new in zip(LARGE, SMALL))
    assert numpy.array_equal(pixels(after), pixels(before)[rows][:, columns])


def test_transparency_by_index_or_by_colour_is_kept(source, copy):
    with_palette(9).save(source / "index.png", transparency=3)
    with_palette(9).save(source / "index.gif", transparency=3)
    photo().save(source / "colour.png", transparency=(1, 2, 3))
    photo().convert("L").save(source / "level.png", transparency=9)
    resize(source, copy)
    for path in source.glob("*.*"):
        after = Image.open(copy / path.name)
        assert (after.size, after.info["transparency"]) == (SMALL, Image.open(path).info["transparency"])


@pytest.mark.parametrize("extension", ["jpg", "png", "webp", "tif"])
def test_loaders_that_obey_the_orientation_and_those_that_ignore_it_see_what_they_saw(source, copy, extension):
    cv2 = pytest.importorskip("cv2")
    name, exif = f"turned.{extension}", Image.Exif()
    exif[ORIENTATION] = 6
    photo().save(source / name, exif=exif, icc_profile=PROFILE)
    resize(source, copy)
    assert Image.open(copy / name).info["icc_profile"] == PROFILE
    loaders = [
        lambda file: Image.open(file).convert("RGB"),
        lambda file: ImageOps.exif_transpose(Image.open(file)),
        lambda file: Image.fromarray(cv2.imdecode(numpy.fromfile(file, "uint8"), cv2.IMREAD_COLOR)),
    ]
    for load in loaders:
        with open(source / name, "rb") as original, open(copy / name, "rb") as resized:
            before, after = load(original), load(resized)
        assert after.size == (SMALL if before.width > before.height else SMALL[::-1])
        assert abs(pixels(after) - pixels(before.resize(after.size))).mean() < 3


def test_an_image_that_cannot_be_resized_is_named_and_copied_as_it_is(source, copy):
    bad = source / "bad"
    bad.mkdir()
    for extension in ("jpg", "png", "webp", "bmp", "gif", "ppm", "tif"):
        for size in (LARGE, SMALL):
            path = bad / f"cut-{size[0]}.{extension}"
            photo(size).save(path)
            os.truncate(path, path.stat().st_size * 3 // 4)
    for extension in ("png", "webp", "gif", "tif"):
        photo().save(bad / f"frames.{extension}", save_all=True, append_images=[ImageOps.mirror(photo())])
    (bad / "empty.jpg").touch()
    (bad / "page.jpg").write_text("<html>Not found</html>")
    (bad / "huge.ppm").write_text("P6 60000 60000 255 ")
    done = resize(source, copy)
    assert "Resized 1 image " in done.stdout and contents(copy / "bad") == contents(bad)
    assert [path for path in bad.iterdir() if f"{path} cannot be resized" not in done.stderr] == []
    assert "Resized 0 images" in resize(source, copy).stdout


def test_a_jpeg_with_stray_bytes_that_pillow_reads_is_resized(source, copy):
    whole = (source / "cats/0.jpg").read_bytes()
    (source / "before the end.jpg").write_bytes(whole[:-2] + bytes(9) + whole[-2:])
    (source / "after the end.jpg").write_bytes(whole + b"trailer")
    (source / "in the header.jpg").write_bytes(whole.replace(b"\xff\xdb", b"\0\0\xff\xdb", 1))
    assert "Resized 4 images" in resize(source, copy).stdout


@pytest.mark.parametrize(("name", "hole"), [("0.png", 0), ("0.tif", numpy.nan), ("1.tif", 0)])
def test_sparse_depth_is_not_blended_with_its_holes(source, copy, name, hole):
    random = numpy.random.default_rng(0)
    depth = numpy.where(random.random(LARGE[::-1]) < 0.16, random.uniform(2500, 15000, LARGE[::-1]), hole)
    Image.fromarray(depth.astype("u2" if name.endswith("png") else "f4")).save(source / name)
    resize(source, copy)
    after = pixels(Image.open(copy / name))
    assert after.shape == SMALL[::-1] and 0.12 < (after > 0).mean() < 0.2 and after[after > 0].min() >= 2500


@pytest.mark.parametrize(("folder", "mode"), [("masks", "L"), ("masks", "RGB"), ("manual", "L")])
def test_a_jpeg_mask_gains_no_values_and_a_photo_beside_it_stays_a_jpeg(source, copy, folder, mode):
    (source / folder).mkdir()
    mask = Image.new(mode, LARGE)
    ImageDraw.Draw(mask).ellipse([80, 80, 280, 240], fill="white")
    mask.save(source / folder / "0.jpg", quality=100)
    photo().save(source / folder / "person_with_mask.jpg")
    resize(source, copy)
    before, after = (Image.open(root / folder / "0.jpg") for root in (source, copy))
    assert (after.size, after.mode) == (SMALL, mode) and {*numpy.unique(after)} <= {*numpy.unique(before)}
    assert Image.open(copy / folder / "person_with_mask.jpg").format == "JPEG"


def ruled(paper, ink, mode="L"):
    page = Image.new(mode, LARGE, paper)
    for line in range(12):
        ImageDraw.Draw(page).line([(20, 15 + 23 * line), (380, 15 + 23 * line)], fill=ink)
    return page


@pytest.mark.parametrize(
    ("paper", "ink", "mode"), [(255, 0, "L"), (0, 255, "L"), ("white", "blue", "RGB"), (1, 0, "1")]
)
def test_a_drawing_keeps_all_its_lines(source, copy, paper, ink, mode):
    ruled(paper, ink, mode).save(source / "drawing.png")
    resize(source, copy)
    column = pixels(Image.open(copy / "drawing.png").convert("L"))[:, 30]
    assert (numpy.diff((abs(column - column[0]) > 12).astype(int)) == 1).sum() == 12


@pytest.mark.parametrize(("name", "paper", "ink"), [("0.png", 0, 255), ("roads.png", 0, 3), ("scribbles.png", 255, 3)])
def test_thin_lines_that_are_labels_keep_their_values(source, copy, name, paper, ink):
    ruled(paper, ink).save(source / name)
    resize(source, copy)
    assert {*numpy.unique(Image.open(copy / name))} == {paper, ink}


def test_a_map_of_dots_keeps_them_all(source, copy):
    dots = numpy.zeros(LARGE[::-1], "u1")
    dots[20:280:40, 20:380:50] = 255
    Image.fromarray(dots).save(source / "0.png")
    resize(source, copy)
    assert (pixels(Image.open(copy / "0.png")) == dots).all() and Image.open(copy / "cats/0.jpg").size == LARGE


def test_the_mask_of_an_image_that_cannot_be_resized_keeps_its_size(source, copy):
    photo().save(source / "scan.tif", save_all=True, append_images=[photo()])
    regions([0, 1]).save(source / "scan_mask.png")
    for _ in ("first", "again"):
        resize(source, copy)
        assert Image.open(copy / "scan_mask.png").size == Image.open(copy / "scan.tif").size == LARGE


@pytest.mark.parametrize(
    ("small", "large"),
    [("LR/0001x4.png", "HR/0001.png"), ("a/7.png", "b/7.png"), ("a/Canon_1_LR2.png", "b/Canon_1_HR.png")],
)
def test_one_scene_at_two_scales_is_refused(source, copy, small, large):
    for name, size in ((large, (400, 300)), (small, (100, 75))):
        (source / name).parent.mkdir()
        photo((400, 300)).resize(size).save(source / name)
    assert f"{small} is 100x75 and belongs to" in resize(source, copy, status=2).stderr and not copy.exists()
    # Another scene under that name is another class.
    if "LR" not in small:
        ImageOps.invert(photo((100, 75))).save(source / small)
        resize(source, copy)


def test_another_source_with_the_same_names_and_dates_is_not_taken_as_done(source, copy, tmp_path):
    shutil.copy2(source / "cats/0.jpg", source / "cats/1.jpg")
    other = shutil.copytree(source, tmp_path / "other")
    resize(source, copy)
    made = contents(copy)
    ImageOps.invert(photo()).save(other / "cats/1.jpg")
    shutil.copystat(source / "cats/1.jpg", other / "cats/1.jpg")
    assert "cats/1.jpg is not what" in resize(other, copy, status=2).stderr and contents(copy) == made
    (copy / "cats/1.jpg").unlink()
    assert "Resized 1 image " in resize(other, copy).stdout


@pytest.mark.parametrize(("megabytes", "status"), [(110, 0), (50, 2)])
def test_large_images_take_turns_and_one_that_cannot_fit_is_named(source, copy, megabytes, status):
    Image.new("RGBA", (3800, 3800), "red").save(source / "large.png", compress_level=1)
    shutil.copy(source / "large.png", source / "larger.png")
    limit = ["prlimit", f"--data={megabytes << 20}"]
    done = subprocess.run([*limit, *command(source, copy, 16)], capture_output=True, text=True)
    assert done.returncode == status and bool(re.search(r"not enough memory for \S+/large", done.stderr)) == bool(
        status
    )


def test_links_are_followed_and_those_that_lead_nowhere_are_named(source, copy, tmp_path):
    shutil.copytree(source / "cats", tmp_path / "elsewhere")
    for name, target in {"dogs": "../elsewhere", "one.jpg": "cats/0.jpg", "gone.jpg": "no", "cats/up": ".."}.items():
        (source / name).symlink_to(target)
    os.mkfifo(source / "pipe.jpg")
    done = resize(source, copy)
    assert sorted(map(str, contents(copy))) == ["cats", "cats/0.jpg", "dogs", "dogs/0.jpg", "one.jpg"]
    assert Image.open(copy / "dogs/0.jpg").size == Image.open(copy / "one.jpg").size == SMALL
    assert all(f"{name} is left out" in done.stderr for name in ("gone.jpg", "up", "pipe.jpg"))


@pytest.mark.parametrize(
    ("given", "wanted", "words"),
    [
        ("photos", "photos", "is inside"),
        ("photos", "photos/new/small", "is inside"),
        ("photos", "new/../photos/small", "is inside"),
        ("photos", "alias/small", "is inside"),
        ("alias", "photos/small", "is inside"),
        ("photos", "elsewhere/small", "by way of the link photos/more"),
        ("photos/cats", "photos", "photos/cats is inside photos"),
        ("missing", "small", "cannot list missing"),
        ("photos/cats/0.jpg", "small", "is a file"),
        ("elsewhere", "photos/cats/0.jpg", "is a file"),
    ],
)
def test_folders_that_overlap_or_are_none_are_refused(source, tmp_path, given, wanted, words):
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "alias").symlink_to("photos")
    (source / "more").symlink_to("../elsewhere")
    before = contents(tmp_path)
    assert words in resize(given, wanted, status=2, cwd=tmp_path).stderr
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("fill", "words"),
    [
        (lambda source, copy: (copy / "thesis.tex").write_text("mine"), "other files, such as thesis.tex"),
        (lambda source, copy: (copy / "notes.txt").write_text("mine!"), "other files, such as notes.txt"),
        (lambda source, copy: (copy / "cats").symlink_to(source / "cats"), "other files, such as cats"),
        (lambda source, copy: shutil.copytree(source, copy, dirs_exist_ok=True), "short side of 301"),
        (lambda source, copy: resize(source, copy, side=100), "short side of 100"),
        (lambda source, copy: resize(source, copy, side=32), "short side of 32"),
    ],
)
def test_a_destination_with_other_files_or_another_size_is_refused(source, copy, tmp_path, fill, words):
    copy.mkdir()
    (source / "notes.txt").write_text("notes")
    fill(source, copy)
    before = contents(tmp_path)
    assert words in resize(source, copy, status=2).stderr
    assert contents(tmp_path) == before


def test_a_rerun_does_only_what_is_missing_or_has_changed(source, copy):
    for index in range(1, 4):
        shutil.copy(source / "cats/0.jpg", source / f"cats/{index}.jpg")
    (source / "boxes.txt").write_text("100 100")
    resize(source, copy, flags=["--allow-unscaled"])
    untouched = (copy / "cats/0.jpg").stat().st_ino
    (copy / "cats/1.jpg").rename(copy / ".stallcheck-unfinished-a1b2c3")
    os.truncate(copy / "cats/2.jpg", 0)
    photo((300, 300)).save(source / "cats/3.jpg")
    os.utime(copy / "cats/3.jpg", (0, 0))
    (copy / "boxes.txt").write_text("21 21")

    assert "Resized 3 images" in resize(source, copy, flags=["--allow-unscaled"]).stdout
    assert contents(copy).keys() == contents(source).keys() and (copy / "cats/0.jpg").stat().st_ino == untouched
    assert [Image.open(copy / f"cats/{index}.jpg").size for index in (1, 2, 3)] == [SMALL, SMALL, (SIDE, SIDE)]
    assert (copy / "boxes.txt").read_text() == "21 21"


def test_ctrl_c_leaves_whole_files_and_a_rerun_finishes(source, copy):
    # Their warnings overfill the pipe, so the run cannot end before it is read.
    for index in range(600):
        os.link(source / "cats/0.jpg", source / f"cats/{index + 1}.jpg")
        (source / f"cats/{index:0200}.jpg").touch()
    with subprocess.Popen(command(source, copy), stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if "warning" in line)
        process.send_signal(signal.SIGINT)
        assert "again to resume" in process.stderr.read() and process.wait() == 130
    partial = contents(copy)
    assert partial.keys() < contents(source).keys()
    resize(source, copy)
    assert contents(copy).keys() == contents(source).keys() and partial.items() <= contents(copy).items()
    assert sorted(path.name for path in copy.parent.iterdir()) == ["copy", "photos"]


def test_a_second_run_on_the_same_destination_is_refused(source, copy):
    copy.mkdir()
    folder = os.open(copy, os.O_RDONLY)
    fcntl.flock(folder, fcntl.LOCK_EX)
    assert "another stallcheck resize" in resize(source, copy, status=2).stderr
    os.close(folder)


@needs_root
def test_a_full_disk_gives_a_clear_error_and_no_half_written_file(source, copy, tmp_path):
    for index in range(5):
        photo((800, 600)).save(source / f"scan{index}.bmp")
    (source / "sound.wav").write_bytes(os.urandom(300_000))
    resize(source, tmp_path / "whole", side=200)
    whole = contents(tmp_path / "whole")
    copy.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=400k", "tmpfs", copy]).returncode:
        pytest.skip("cannot mount a tmpfs")
    try:
        assert "the disk is full" in resize(source, copy, side=200, status=2).stderr
        assert contents(copy).items() < whole.items()
        subprocess.run(["mount", "-o", "remount,size=4m", copy], check=True)
        resize(source, copy, side=200)
        assert contents(copy) == whole
    finally:
        subprocess.run(["umount", copy], check=True)


def test_a_file_that_cannot_be_read_is_named_and_fails_the_run_once_the_rest_is_done(source, copy):
    shutil.copy(source / "cats/0.jpg", source / "private.jpg")
    (source / "private.jpg").chmod(0)
    unprivileged = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []
    done = subprocess.run([*unprivileged, *command(source, copy)], capture_output=True, text=True)
    assert done.returncode == 2 and "private.jpg cannot be read" in done.stderr, done.stderr
    assert sorted(map(str, contents(copy))) == ["cats", "cats/0.jpg"]


def test_a_terminal_shows_a_progress_bar(source, copy):
    screen, terminal = pty.openpty()
    subprocess.run(command(source, copy), stderr=terminal, env={**os.environ, "TERM": "xterm"}, check=True)
    assert re.search(r"\[[#.]+\] \d of 1 files", os.read(screen, 1 << 16).decode())
    os.close(screen)
    os.close(terminal)


def follow_the_advice(report, folder, **environment):
    """Pastes the command into a shell. Gives the bytes that it was said to need."""
    (line,) = [line for line in report.splitlines() if line.strip().startswith("stallcheck resize ")]
    path = f"{Path(BINARY).parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.run(line, shell=True, cwd=folder, env={**os.environ, "PATH": path, **environment}, check=True)
    size, unit = re.search(r"takes about [\d.]+ \w+ and ([\d.]+) ([kM])B of space", " ".join(report.split())).groups()
    return float(size) * {"k": 1e3, "M": 1e6}[unit]


def test_the_command_that_a_survey_prints_runs(tmp_path):
    folder = tmp_path / "Anna's photos $1"
    folder.mkdir()
    for index in range(4):
        # As in a real photo, some of the detail is coarse enough to outlast the resizing.
        detail = Image.effect_noise((480, 360), 30).resize((1600, 1200)).convert("RGB")
        Image.blend(photo(detail.size), detail, 0.5).save(folder / f"{index}.jpg", quality=90)
    environment = {**os.environ, "HOME": str(tmp_path)}
    words = [BINARY, "data", folder, "--budget", "5s"]
    report = subprocess.run(words, env=environment, capture_output=True, text=True, check=True).stdout
    assert str(tmp_path) not in report and 'image.draft("RGB", (544, 544))' in " ".join(report.split())
    promised = follow_the_advice(report, "/", HOME=str(tmp_path))
    made = list(Path(f"{folder}-544").iterdir())
    assert [Image.open(path).size for path in made] == [(725, 544)] * 4
    assert 0.5 < promised / sum(path.stat().st_size for path in made) < 2


def test_a_name_in_that_command_is_redacted_even_from_a_report_that_was_saved_with_it(tmp_path):
    folder, saved = tmp_path / f"by-{getpass.getuser()}" / "photos", tmp_path / "saved.json"
    folder.mkdir(parents=True)
    photo((4000, 3000)).save(folder / "0.jpg")
    subprocess.run([BINARY, "data", folder, "--budget", "5s", "--no-redact", "--json", saved], check=True)
    assert f"stallcheck resize {folder} " in saved.read_text()
    report = subprocess.run([BINARY, "report", saved], capture_output=True, text=True, check=True).stdout
    assert "/by-***/photos-544" in report and f"by-{getpass.getuser()}" not in report


@pytest.mark.alone
@pytest.mark.slow
def test_the_command_that_a_run_prints_runs(bench, photos):
    shutil.copytree(photos((2400, 1800), 8), bench.folder / "my photos")
    run = bench.script(
        """
        from PIL import Image
        class Photos(rig.Timed):
            def __getitem__(self, index):
                image = Image.open(f"my photos/class{index % 2}/{index % 8}.jpg").convert("RGB")
                pixels = bytearray(image.resize((28, 28)).tobytes())
                return torch.frombuffer(pixels, dtype=torch.uint8).view(3, 28, 28)
        rig.Learner(rig.Sleeper(5)).fit(DataLoader(Photos(), batch_size=2))
    """,
        "--no-redact",
    ).expect("data_loading")
    assert 'image.draft("RGB", (28, 28))' in run.causes["oversized_images"]["fix"]
    follow_the_advice(run.stdout, bench.folder)
    assert [Image.open(path).size for path in (bench.folder / "my photos-28").rglob("*.jpg")] == [(37, 28)] * 8


@pytest.mark.alone
def test_the_advice_for_image_folder_copies_all_splits_and_keeps_random_crops_sharp(bench, photos):
    for split in ("train", "val"):
        shutil.copytree(photos((1600, 1200), 8), bench.folder / "photos" / split)
    run = bench.script(
        """
        from torchvision import datasets, transforms as T
        data = datasets.ImageFolder("photos/train", T.Compose([T.RandomResizedCrop(56), T.ToTensor()]))
        loader = DataLoader(torch.utils.data.ConcatDataset([data] * 50), batch_size=4, shuffle=True)
        learner = rig.Learner(rig.Sleeper(5))
        while True:
            for images, _ in loader:
                learner.step(images)
    """,
        "--no-redact",
    ).expect("data_loading")
    text = " ".join(run.stdout.split())
    side = int(re.search(r"stallcheck resize \S+/photos \S+/photos-(\d+) ", text)[1])
    assert 125 <= side <= 155 and "pixels change" in text and "Image.open" not in text
    assert text.index("Predicted gain") < text.index("pass ImageFolder a loader=")


def test_the_size_that_a_pipeline_needs_is_seen(bench):
    photo((800, 600)).save(bench.folder / "0.jpg")
    bench.with_probe("""
        import cv2, torchvision
        from PIL import Image
        from torchvision import transforms as T
        from torchvision.transforms import v2
        from stallcheck_probe.loaders.inspection import Inspector

        def needed(fetch):
            inspector = Inspector()
            inspector.run(lambda: [fetch() for _ in range(8)])
            return inspector.findings([], False)["needed_short_side"]

        def through(*transforms):
            return needed(lambda: T.Compose(transforms)(Image.open("0.jpg").convert("RGB")))

        assert through(T.Resize(256), T.CenterCrop(224)) == through(T.Resize(256), T.RandomResizedCrop(224)) == 256
        assert through(T.Resize((224, 224))) == 224 and through(T.Resize((100, 400))) == 300
        assert through(T.CenterCrop(300), T.Resize(100)) == 200 and through(T.RandomCrop(100)) is None
        assert 515 < through(T.RandomResizedCrop(224)) < 600 and through(T.RandomResizedCrop(224, (0.8, 1))) < 260
        assert 515 < needed(lambda: v2.RandomResizedCrop(224)(torchvision.io.decode_image("0.jpg"))) < 600
        assert needed(lambda: cv2.resize(cv2.imread("0.jpg"), (128, 128))) == 128
    """)
