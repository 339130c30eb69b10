"""Tests of reading each annotation format and folder layout."""

import json
import shutil
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import batchscope as bs
import layouts
from batchscope.detection import DatasetError, load
from layouts import HEIGHT, NAMES, PIXELS, WIDTH, WRITERS, read_back
from scenes import write

ONE = {"a": [("zebra", (1, 2, 30, 20))]}


def span(side):
    return st.lists(
        st.integers(0, 2 * side).map(lambda half: half / 2), min_size=2, max_size=2, unique=True
    ).map(sorted)


BOXES = st.tuples(span(WIDTH), span(HEIGHT)).map(lambda spans: (*np.transpose(spans).ravel().tolist(),))
SPLIT = st.dictionaries(
    st.sampled_from(["1", "b c", "img.v2", "é"]),
    st.lists(st.tuples(st.sampled_from(NAMES), BOXES), max_size=3),
    max_size=4,
).map(lambda own: own | ONE)


@settings(max_examples=8)
@given(st.fixed_dictionaries({"train": SPLIT, "val": SPLIT}))
def test_one_dataset_reads_the_same_from_every_layout(data):
    for writer in WRITERS:
        writer(root := tempfile.mkdtemp(dir="."), data)
        train, val = load(root, "train"), load(root, "val")
        assert {"train": read_back(train), "val": read_back(val)} == data, writer.__name__
        assert (train.classes, len(load(root))) == (val.classes, len(train) + len(val))


@pytest.mark.parametrize("writer", WRITERS)
def test_a_zip_made_on_windows_and_nothing_is_written_beside_it(writer):
    writer("made/pets", {"train": ONE, "val": ONE})
    Path("given").mkdir()
    with zipfile.ZipFile("given/pets.zip", "w") as archive:
        archive.writestr("../../escaped.txt", "")
        for file in filter(Path.is_file, Path("made").rglob("*")):
            archive.writestr(str(file).replace("/", "\\"), file.read_bytes())
    assert read_back(load("given/pets.zip", "valid")) == read_back(load("given/pets.zip", "train")) == ONE
    assert (len(list(Path("given").iterdir())), len(list(Path("cache/archives").iterdir()))) == (1, 1)
    assert [file.parent.name for file in Path().rglob("escaped.txt")] == ["pets"]


def test_an_archive_that_is_cut_or_would_grow_too_much_is_refused(monkeypatch):
    with zipfile.ZipFile("a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("zeros", bytes(2**20))
    monkeypatch.setattr("batchscope.detection.folders.archives._ALWAYS_ALLOWED", 2**10)
    with pytest.raises(DatasetError, match="would unpack to 1 MB, over 100 times"):
        load("a.zip")
    Path("a.zip").write_bytes(Path("a.zip").read_bytes()[:500])
    with pytest.raises(DatasetError, match=r"a\.zip can't be unpacked"):
        load("a.zip")


@pytest.mark.parametrize(
    ("writer", "file"),
    [
        (layouts.coco_2017, "annotations/instances_val2017.json"),
        (layouts.ultralytics, "pets.yaml"),
        (layouts.cvat, "annotations.xml"),
    ],
)
def test_the_main_file_may_be_given_in_place_of_its_folder(writer, file):
    writer("data", {"train": ONE, "val": ONE | {"b": []}})
    assert len(load(f"data/{file}", "val")) == 2


@pytest.mark.parametrize("writer", WRITERS)
def test_labels_that_change_on_disk_are_read_again(writer):
    writer("data", {"train": ONE, "val": ONE})
    data, changed = load("data", "train"), {"a": ONE["a"] * 2}
    writer("data", {"train": changed, "val": ONE})
    assert read_back(data) == changed


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("0 10 12 8 8", "seems to be in pixels"),
        ("3 .5 .5 .1 .1", "has class 3, but the names go from 0 to 2"),
        ("0 0,5 0,5 0,1 0,1", "a coordinate is '0,5'"),
        ("zebra .5 .5 .1 .1", "the class is 'zebra'"),
        ("0 .5 .5", "is not `class x y width height`"),
        ("0 0 0 2 2 2 2 0 plane 0", "an oriented box"),
    ],
)
def test_a_bad_line_of_yolo_text_is_named(line, message):
    layouts.darknet("data", {"train": ONE})
    write("data/obj/traina.txt", f"0 .5 .5 .1 .1\n{line}")
    with pytest.raises(DatasetError, match=r"traina\.txt, line 2") as caught:
        load("data")
    assert message in str(caught.value)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"image_id": 0', '"image_id": 9', "the image_id 9, which it doesn't list"),
        ('"category_id": 1', '"category_id": 0', "the category_id 0, which it doesn't list"),
        ('"bbox": [30', '"bbox": ["x"', r"annotations\[0\]\.bbox\[0\]"),
        ('"bbox": [30', '"bbox": [NaN', "line 1, is not UTF-8 JSON"),
        ('"id": 4', '"id": 1', "gives the category id 1 to 2 different ones"),
    ],
)
def test_what_is_wrong_in_a_coco_file_is_named(old, new, message):
    write("data/a.jpg", PIXELS)
    write("data/all.json", layouts.coco(ONE).replace(old, new))
    with pytest.raises(DatasetError, match=rf"all\.json.*{message}"):
        load("data")


def test_coco_with_crowds_polygons_alone_and_ids_in_quotes():
    content = json.loads(layouts.coco(ONE))
    content["annotations"] += [
        {"image_id": "0", "category_id": "4", "segmentation": [[2, 3, 9, 3, 5, 8]]},
        {"image_id": 0, "category_id": 7, "bbox": ["1", 1, 5, 5], "iscrowd": 1},
    ]
    write("data/a.jpg", PIXELS)
    write("data/all.json", json.dumps(content))
    (sample,) = load("data")
    assert (sample.boxes[1].tolist(), sample.labels.tolist()) == ([2, 3, 9, 8], [0, 1, 2])
    assert (sample.weights.tolist(), sample.crowd.tolist()) == ([1, 1, 0], [False, False, True])


def test_too_many_boxes_in_one_image_are_refused():
    layouts.darknet("data", {"train": {"a": ONE["a"] * 10_001}})
    with pytest.raises(DatasetError, match="10,001 boxes. An image may have 10,000"):  # noqa: RUF043
        load("data")


def test_a_label_whose_image_has_gone_does_not_take_another_splits():
    layouts.labelimg_yolo("data", {"train": ONE | {"b": ONE["a"]}, "val": ONE | {"b": []}})
    Path("data/train/b.png").unlink(), Path("data/val/b.txt").unlink()
    with pytest.warns(bs.BatchscopeWarning, match=r"no image(.|\n)*train/b\.txt"):
        assert len(load("data", "train")) == 1
    assert read_back(load("data", "val"))["b"] == []


@pytest.mark.parametrize("writer", [layouts.roboflow_coco, layouts.coco_2017, layouts.cvat])
def test_a_listed_image_that_has_gone_is_not_taken_from_another_split(writer):
    writer("data", {"train": ONE | {"b": ONE["a"]}, "val": ONE | {"b": []}})
    next(file for file in Path("data").rglob("b.*") if "train" in str(file).lower()).unlink()
    with pytest.warns(bs.BatchscopeWarning, match="no image"):
        assert read_back(load("data", "train")) == ONE
    assert read_back(load("data", "val"))["b"] == []


def test_an_image_that_has_gone_is_not_taken_from_another_clip():
    for name in ("day/1", "day/2", "night/1"):
        write(f"data/images/{name}.jpg", PIXELS)
    for name in ("day/1", "night/1", "night/2"):
        write(f"data/labels/{name}.txt", "0 .5 .5 .2 .2")
    with pytest.warns(bs.BatchscopeWarning, match=r"no image(.|\n)*night/2"):
        assert sum(len(sample.boxes) for sample in load("data")) == 2
    write("data/train.txt", "./images/night/1.jpg\n./images/night/2.jpg")
    with pytest.warns(bs.BatchscopeWarning, match="line 2, lists"):
        assert len(load("data", "train")) == 1


def test_coco_files_may_split_the_folders_anew():
    for name in ("train/a", "train/b", "val/c", "val/d"):
        write(f"data/{name}.jpg", PIXELS)
    write("data/train.json", layouts.coco({"a": ONE["a"], "c": []}))
    write("data/val.json", layouts.coco({"b": [], "d": []}))
    write("data/train_val.json", layouts.coco(dict.fromkeys("abcd", ())))
    assert [list(read_back(load("data", split))) for split in ("train", "val")] == [["a", "c"], ["b", "d"]]


def test_each_split_keeps_its_own_category_ids():
    layouts.roboflow_coco("data", {"train": ONE, "val": ONE})
    assert [load("data", split)._category_ids()["zebra"] for split in ("train", "val")] == [1, 7]


def test_datasets_side_by_side_each_have_their_own_names_and_splits():
    for stem, names in (("a", ["zebra", "no"]), ("b", ["no", "zebra"])):
        write(f"data/{stem}/data.yaml", f"train: ../first/images\rnames: {names}")
        write(f"data/{stem}/first/images/{stem}.jpg", PIXELS)
        write(f"data/{stem}/first/labels/{stem}.txt", layouts.lines(ONE["a"], names))
    with pytest.warns(bs.BatchscopeWarning, match="several YOLO projects"):
        assert read_back(load("data", "train")) == dict.fromkeys("ab", ONE["a"])


def test_of_two_lists_of_names_darknets_data_file_picks():
    layouts.darknet("data", {"train": ONE})
    write("data/coco.names", "person\nbicycle\ncar")
    with pytest.raises(DatasetError, match=r"coco\.names or of .*obj\.names"):
        load("data")
    write("data/obj.data", "train = data/train.txt\nnames = data\\obj.names")
    assert load("data").classes == NAMES


def test_a_main_file_may_lie_apart_from_the_images():
    layouts.ultralytics("data", {"train": ONE, "val": ONE})
    write("settings/pets.yaml", f"train: ../data/images/A\nval: {Path('data/images/B').absolute()}\nnc: 1")
    assert len(load("settings/pets.yaml", "train")) == len(load("settings/pets.yaml", "val")) == 1
    write("more/images/a.jpg", PIXELS)
    write("more/annotations/coco/all.json", layouts.coco(ONE))
    assert read_back(load("more/annotations/coco/all.json")) == ONE


def test_other_files_in_a_folder_are_not_taken_for_annotations():
    write("data/Mask/a.jpg", PIXELS)
    write("data/Mask/a.jpg.txt", layouts.lines(ONE["a"]))
    write("data/labels.txt", "\n".join(NAMES))
    write("data/labels.jpg", PIXELS)
    write("data/runs/detect/predict/b.jpg", PIXELS)
    write("data/runs/detect/predict/labels/b.txt", "0 .5 .5 .2 .2")
    Path("data/gone.yaml").symlink_to("nothing")
    assert read_back(load("data")) == ONE


def test_an_xml_file_of_another_form_is_refused():
    layouts.labelimg("data", {"train": ONE | {"b": []}})
    write("data/train/b.xml", layouts.xml(ONE["a"]).replace("annotation", "doc"))
    with pytest.raises(DatasetError, match=r"b\.xml is not Pascal VOC"):
        load("data")


def test_folds_that_are_joined_give_a_warning():
    layouts.labelimg("data", {"all": ONE | {"b": []}})
    for name, stem in (("train_0", "a"), ("val_0", "b"), ("train_1", "b"), ("val_1", "a"), ("test", "c")):
        write(f"data/{name}.txt", stem)
    with pytest.warns(bs.BatchscopeWarning, match="in two splits"):
        load("data", "val")
    assert list(read_back(load("data", "val_0"))) == ["b"]
    with pytest.raises(DatasetError, match=r"test\.txt lists none of the images"):
        load("data", "test")


def test_clips_that_all_have_the_same_frame_names():
    for clip in range(12):
        write(f"data/frames/clip{clip}/0001.jpg", PIXELS)
        write(f"data/labels/clip{clip}/0001.txt", f"{clip} .5 .5 .2 .2")
    data = load("data")
    assert all(f"clip{data[index].labels[0]}/" in data.source(index) for index in range(12))


def test_of_two_formats_one_is_read_and_the_other_named():
    layouts.labelimg("data", {"train": ONE})
    write("data/train/a.txt", "0 .5 .5 .5 .5")
    with pytest.warns(bs.BatchscopeWarning, match="'voc' is read, and not 'yolo'"):
        assert load("data").classes == ["zebra"]
    assert load("data", format="yolo").classes == ["0"]


def test_a_seeded_split_survives_a_move_and_keeps_copies_together():
    layouts.labelimg("data", {"all": {f"{n // 2}_jpg.rf.{n:x}": ONE["a"] for n in range(40)}})
    with pytest.raises(DatasetError, match=r"It has none\. Make one"):
        load("data", "val")
    train, val = (set(read_back(part)) for part in load("data").split(0.25))
    assert (len(train), len(val), len({name.partition("_")[0] for name in val})) == (30, 10, 5)
    moved = load(shutil.move("data", "elsewhere"))
    assert set(read_back(moved.split(0.25)[1])) == val != set(read_back(moved.split(0.25, seed=1)[1]))


# Images and boxes in each split, counted from the files.
PUBLISHED = {
    "chess_coco": {"test": (29, 376)},
    "cones_yolo": {None: (187, 435), "valid": (124, None), "test": (63, None)},
    **{
        f"formats/datumaro/{name}": splits
        for name, splits in {
            "coco_dataset/coco_instances": {"train": (1, 1), "val": (1, 2)},
            "coco_dataset/coco_roboflow": {"train": (1, 1), "val": (1, 2)},
            "coco_dataset/mmdet_coco": {"train": (1, 1), "val": (1, 2)},
            "cvat_dataset/for_images/export_project": {"train": (2, 2), "val": (2, 2), "test": (2, 2)},
            "cvat_dataset/for_images/export_task": {None: (2, 1), "train": (2, 1)},
            "kaggle_dataset/relaxed_coco": {None: (2, 2)},
            "kaggle_dataset/relaxed_voc1": {None: (2, 2)},
            "kaggle_dataset/relaxed_voc2": {None: (2, 2)},
            "kaggle_dataset/relaxed_yolo": {None: (2, 4)},
            "roboflow_dataset/coco": {"train": (2, 2), "val": (1, 2)},
            "roboflow_dataset/voc": {"train": (2, 2), "val": (1, 2)},
            "roboflow_dataset/yolo": {"train": (2, 2), "val": (1, 2)},
            "voc_dataset/voc_dataset1": {"train": (1, 2), "test": (1, 0)},
            "voc_dataset/voc_dataset3": {"train": (1, 1)},
            "yolo_dataset/annotations": {None: (1, 2)},
            "yolo_dataset/labels": {"train": (1, 2), "val": (1, 2)},
            "yolo_dataset/strict": {"train": (1, 2)},
        }.items()
    },
}


@pytest.mark.filterwarnings("ignore::batchscope.BatchscopeWarning")
@pytest.mark.parametrize("name", PUBLISHED)
def test_public_data_opens_as_published(shared_data, name):
    for split, (images, boxes) in PUBLISHED[name].items():
        data = load(shared_data / name, split)
        assert len(data) == images
        assert boxes is None or sum(len(sample.boxes) for sample in data) == boxes


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("coco_dataset/coco_image_info", "no axis-aligned boxes"),
        ("roboflow_dataset/yolo_obb", "oriented box"),
    ],
)
def test_public_data_with_no_axis_aligned_boxes_is_refused(shared_data, name, message):
    with pytest.raises(DatasetError, match=message):
        load(shared_data / "formats/datumaro" / name, "train")
