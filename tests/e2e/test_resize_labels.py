"""`stallcheck resize` scales the labels that it can, passes those with no pixels, and refuses the rest."""

import json
from xml.etree import ElementTree

import numpy
import pytest
from pycocotools import mask as run_lengths
from resizing import LARGE, SMALL, contents, copy_fixture, photo, regions, resize, source_fixture  # noqa: F401

ACROSS, DOWN = (new / old for new, old in zip(SMALL, LARGE))
IN_PIXELS = {
    "boxes.csv": "image,x1,y1,x2,y2,label\n0.jpg,60,40,90,70,cat\n",
    "kaggle.csv": "patientId,x,y,width,height,Target\n1,,,,,0\n0,60,40,30,30,1\n",
    "upper.csv": "Filename,XMin,YMin,XMax,YMax\n0.jpg,6,4,9,7\n",
    "french.csv": "image,gauche,haut,droite,bas\n0.jpg,60,40,90,70\n",
    "headerless.csv": "0.jpg,10,20,30,35,cat\n",
    "landmarks.csv": "image_name,part_0_x,part_0_y\n0.jpg,60,40\n",
    "rle.csv": "ImageId,EncodedPixels\n1.jpg,\n0.jpg,26466 17 26542 33\n",
    "in_a_cell.csv": 'image,label\n0.jpg,"[60, 40, 90, 70]"\n',
    "via.csv": 'filename,region\n0.jpg,"{""name"":""rect"",""x"":6,""y"":4}"\n',
    "ragged.txt": "REFNUM BG CLASS SEVERITY X Y RADIUS\n1.jpg D NORM\n0.jpg G CIRC B 118 195 28\n",
    "H_1_2": "0.87 0.1 -39.4\n-0.1 0.9 153.2\n0.0001 0 1\n",
    "spacing.csv": "filename,pixel size(mm)\n0.jpg,0.069\n",
    "joined.csv": "image,bbox\n0.jpg,120x80+12+30\n",
    "pairs.json": json.dumps(
        {"images": [{"id": 1, "file_name": "0.jpg"}], "annotations": [{"image_id": 1, "keypoints": [9] * 6}]}
    ),
    "cub.txt": "1 60.0 40.0 30.0 30.0\n",
    "0.txt": "Car 0.00 0 -1.58 187.01 173.33 214.12 200.12 1.65\n",
    "cats/0.txt": "160\n140\n",
    "penn.txt": 'Bounding box for object 1 "walking" (Xmin, Ymin) - (Xmax, Ymax) : (160, 182) - (302, 231)\n',
    "boxes.json": json.dumps({"0.jpg": {"boxes": [[6, 4, 9, 7]]}}),
    "nameless.json": json.dumps({"0.jpg": [[60, 40, 90, 70]]}),
    "labelme.jsonl": json.dumps({"shapes": [{"label": "cat", "points": [[60, 40]]}]}) + "\n{}",
    "cvat.xml": '<annotations><image name="0.jpg"><box xtl="60" ytl="40"/></image></annotations>',
    "boxes.yaml": "- file: 0.jpg\n  x: 60\n  y: 40\n",
    "rotated.xml": "<annotation><filename>0.jpg</filename><size><width>403</width><height>301</height></size>"
    "<object><robndbox><cx>60</cx><cy>40</cy></robndbox></object></annotation>",
    "other_size.json": json.dumps({"images": [{"id": 1, "file_name": "0.jpg", "width": 800, "height": 600}]}),
}
WITHOUT_PIXELS = {
    "classes.csv": "image,label\n0.jpg,cat\n1.jpg,top\n",
    "numbered.csv": ",id,label,fold,age\n512,70321,151,3,64\n88,70007,977,4,45\n",
    "xy.csv": "x,y\n0.jpg,151\n",
    "several.csv": "id,target\n0.jpg,147 616 813 1092\n1.jpg,51\n",
    "one_hot.csv": "image,top,left,box\n0.jpg,1,0,1\n",
    "headerless.csv": "0.jpg,151\n1.jpg,977\n",
    "cub.txt": "".join(f"{number} {150 + number % 2}\n" for number in range(1, 90)),
    "relative.csv": "image,class,x_center,y_center,width,height\n0.jpg,61,0.5,0.512,0.2,1.0\n",
    "cats/0.txt": "61 0.5 0.5 0.2 0.2\n77 0.125 0.5 0.25 1\n",
    "captions.csv": 'image,caption\n0.jpg,"A cat on CallPath 66, 1950, in the sun"\n',
    "captions.txt": "0.jpg A cat on CallPath 66 in 1950 with 2 dogs\n",
    "class_to_idx.json": json.dumps({"box": 0, "top": 1, "left": 2, "width": 3}),
    "by_name.json": json.dumps({"0.jpg": 151, "1.jpg": 977, "train": [512, 88, 41, 700]}),
    "metadata.jsonl": json.dumps({"file_name": "0.jpg", "text": "2 cats, 100 years"}) + "\n{}",
    "data.yaml": "nc: 80\nkpt_shape: [17, 3]\nflip_idx: [0, 2, 1, 12, 11]\nnames:\n  41: cup\n  42: fork\n",
    "labelmap.txt": "cat:128,64,128::\n",
    "README": "Images are 403 301 pixels.\n",
}
AS_SAVED = {
    "plain": lambda text: text.encode(),
    "excel": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "semicolons": lambda text: text.replace(",", ";").replace("0.5", "0,5").replace("0.2", "0,2").encode("cp1252"),
    "unicode text": lambda text: text.replace(",", "\t").encode("utf-16"),
    "upper case": lambda text: text.upper().encode(),
    "title rows": lambda text: f"Labels, second version\nExported 2026-03-01 10:45\n\n{text}".encode(),
}


def saved(files, how):
    """Only tables are saved in other ways."""
    tables = {name: text for name, text in files.items() if name.endswith(".csv") and "{" not in text}
    return {name: AS_SAVED[how](text) for name, text in (files if how == "plain" else tables).items()}


@pytest.mark.parametrize("how", AS_SAVED)
def test_each_file_with_pixel_coordinates_is_refused_by_name_before_anything_is_written(source, copy, how):
    for name, content in saved(IN_PIXELS, how).items():
        (source / name).write_bytes(content)
        done = resize(source, copy, status=2)
        assert f"{source / name} " in done.stderr and "--allow-unscaled" in done.stderr and not copy.exists()
        (source / name).unlink()


@pytest.mark.parametrize("how", AS_SAVED)
def test_classes_captions_and_relative_coordinates_pass_unchanged(source, copy, how):
    files = saved(WITHOUT_PIXELS, how)
    for name, content in files.items():
        (source / name).write_bytes(content)
    numpy.save(source / "classes.npy", numpy.array([151]))
    assert "warning" not in resize(source, copy).stderr
    assert {name: (copy / name).read_bytes() for name in files} == files


@pytest.mark.parametrize("name", ["0.npy", "0.jp2", "disparity.png"])
def test_what_cannot_be_read_or_scaled_is_refused_unless_allowed(source, copy, name):
    numpy.save(source / name, numpy.zeros(LARGE[::-1], "u1")) if name == "0.npy" else photo().save(source / name)
    assert name in resize(source, copy, status=2).stderr and not copy.exists()
    assert name in resize(source, copy, flags=["--allow-unscaled"]).stderr
    assert contents(copy).keys() == contents(source).keys()


@pytest.mark.parametrize("name", ["masks/0.png", "boxes.csv"])
def test_labels_beside_the_source_are_not_left_behind(source, copy, name):
    (source / name).parent.mkdir(exist_ok=True)
    regions([0, 1]).save(source / name) if "masks" in name else (source / name).write_text(IN_PIXELS[name])
    assert "give the folder above" in resize(source / "cats", copy, status=2).stderr


def test_coco_is_scaled(source, copy):
    photo((40, 30)).save(source / "small.jpg")
    mask = numpy.asfortranarray(regions([0, 1]))
    packed = run_lengths.encode(mask) | {"counts": run_lengths.encode(mask)["counts"].decode()}
    edges = numpy.flatnonzero(numpy.diff(mask.ravel("F"), prepend=0, append=2))
    images = [("cats\\0.jpg", *LARGE), ("small.jpg", 40, 30), ("elsewhere.jpg", 640, 480)]
    shape = {"bbox": [20, 10, 15, 12], "area": 180, "segmentation": [[20, 10, 35, 22]], "keypoints": [20, 10, 2]}
    coco = {
        "images": [{"id": id, "file_name": name, "width": w, "height": h} for id, (name, w, h) in enumerate(images)],
        "annotations": [
            *({"id": 900 + id, "image_id": id, "category_id": 77, **shape} for id in range(3)),
            {"image_id": 0, "segmentation": packed},
            {"image_id": 0, "segmentation": {"size": LARGE[::-1], "counts": numpy.diff(edges, prepend=0).tolist()}},
        ],
        "categories": [{"id": 77, "name": "chat noir", "skeleton": [[16, 14]]}],
    }
    (source / "instances.json").write_text(json.dumps(coco, indent=1), encoding="utf-8-sig")
    assert "Label files scaled: 1" in resize(source, copy).stdout
    scaled = json.loads((copy / "instances.json").read_text())
    assert (scaled["images"][0]["width"], scaled["images"][0]["height"]) == SMALL
    first, *unchanged, as_text, as_list = scaled["annotations"]
    assert first["bbox"] == pytest.approx([20 * ACROSS, 10 * DOWN, 15 * ACROSS, 12 * DOWN], abs=1e-3)
    assert first["segmentation"][0] == pytest.approx([20 * ACROSS, 10 * DOWN, 35 * ACROSS, 22 * DOWN], abs=1e-3)
    assert [*first["keypoints"], first["area"]] == pytest.approx(
        [20 * ACROSS, 10 * DOWN, 2, 180 * ACROSS * DOWN], abs=1e-3
    )
    assert (unchanged, scaled["images"][1:]) == (coco["annotations"][1:3], coco["images"][1:])
    assert scaled["categories"] == coco["categories"]
    columns, rows = (((numpy.arange(new) + 0.5) * old / new).astype(int) for old, new in zip(LARGE, SMALL))
    for runs in (as_text["segmentation"], run_lengths.frPyObjects(as_list["segmentation"], *SMALL[::-1])):
        assert runs["size"] == [*SMALL[::-1]] and runs["counts"] in (
            (expected := run_lengths.encode(numpy.asfortranarray(mask[rows][:, columns]))["counts"]),
            expected.decode(),
        )
    assert "Done by an earlier run: 3" in resize(source, copy).stdout


def test_voc_is_scaled_to_whole_pixels_and_no_box_vanishes(source, copy):
    def voc(size, *boxes):
        corners = (
            "".join(f"<{tag}>{at}</{tag}>" for tag, at in zip(("xmin", "ymin", "xmax", "ymax"), box)) for box in boxes
        )
        objects = "".join(f"<object><name>käse</name><bndbox>{each}</bndbox></object>\r\n" for each in corners)
        return f"<annotation><size><width>{size[0]}</width><height>{size[1]}</height></size>\r\n{objects}</annotation>"

    (source / "0.xml").write_bytes(voc(LARGE, (1, 1, *LARGE), (100, 50, 200, 150), (402, 1, 403, 2)).encode())
    resize(source, copy)
    assert (copy / "0.xml").read_bytes() == voc(SMALL, (1, 1, *SMALL), (21, 11, 42, 32), (84, 1, 85, 2)).encode()
    assert ElementTree.parse(copy / "0.xml").findtext("object/name") == "käse"
