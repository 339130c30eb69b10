"""Boxes from tables, datasets that are sliced, joined and cut down, and predictions on globs and video."""

import warnings
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import batchscope as bs
from batchscope.utils.messages import BatchscopeWarning
from scenes import scene, small_task, write
from toys import trained

load, DatasetError = bs.detection.load, bs.detection.DatasetError
TENSORFLOW = (
    "filename,width,height,class,xmin,ymin,xmax,ymax\n"
    "a.jpg,64,48,car,4,6,24,36\nb.jpg,64,48,,,,,\na.jpg,64,48,bus,30.5,2,60,20\n"
)
BOXES = [[4, 6, 24, 36], [30.5, 2, 60, 20]]


def images(folder="data"):
    for name in ("a", "b"):
        write(f"{folder}/{name}.jpg", np.zeros((48, 64, 3), np.uint8))
    return folder


def table(text=TENSORFLOW, file="data/labels.csv"):
    images()
    Path(file).parent.mkdir(exist_ok=True)
    Path(file).write_bytes(text.encode())
    return file


def named(data):
    return [[data.classes[label] for label in data[index].labels] for index in range(len(data))]


@pytest.mark.parametrize(
    "opened",
    [
        lambda: load(table()),
        lambda: load(Path(table()).parent),
        lambda: load(
            table(
                "\ufeffExport\r\n"
                + TENSORFLOW.replace(",", ";").replace("30.5", "30,5").replace("\n", "\r\n")
            )
        ),
        lambda: load(table(file="elsewhere/boxes.csv"), images="data"),
        lambda: load(pd.read_csv(table()), images="data"),
        lambda: load(
            table(
                'image_id,width,height,bbox,label\na,64,48,"[4, 6, 20, '
                '30]",car\na,64,48,"[30.5,2,29.5,18]",bus\nb,64,48,[],\n'
            )
        ),
        lambda: load(
            table("Image ID,x,y,width,height,class_name\na,4,6,20,30,car\na,30.5,2,29.5,18,bus\nb,,,,,\n")
        ),
    ],
)
def test_boxes_read_alike_from_any_table(opened):
    data = opened()
    assert (data[0].boxes.tolist(), named(data)) == (BOXES, [["car", "bus"], []])


@pytest.mark.parametrize(
    ("text", "told"),
    [
        (TENSORFLOW.replace("30.5", "x"), "line 4: a coordinate is 'x'"),
        (TENSORFLOW[:-9], "line 4, has 5 cells"),
        ("file,xmin,ymin,xmax,ymax\na.jpg,0.1,0.1,0.5,0.9\n", "shares of the image"),
        ("file,label\na.jpg,car\n", "needs a column of images"),
    ],
)
def test_a_bad_table_is_named(text, told):
    with pytest.raises(DatasetError, match=told):
        load(table(text))


@given(st.integers(0, len(TENSORFLOW)), st.text('1,;."\n-e\0', max_size=3), st.sampled_from([0, 1, 7, 999]))
def test_a_cut_or_mangled_table_gives_a_dataset_or_a_dataset_error(start, inserted, removed):
    with warnings.catch_warnings(), suppress(DatasetError):
        warnings.simplefilter("ignore", BatchscopeWarning)
        assert list(load(table(TENSORFLOW[:start] + inserted + TENSORFLOW[start + removed :])))


def test_a_table_that_is_fixed_is_read_again():
    data = load(table(file="elsewhere/boxes.csv"), images="data")
    assert data[0].boxes[0, 0] == 4
    table(TENSORFLOW.replace("car,4,", "car,14,"), "elsewhere/boxes.csv")
    assert data[0].boxes[0, 0] == 14


def test_a_class_is_dropped_by_rename_or_by_only():
    for data in (load(table(), rename={"bus": None}), load(table()).only("car")):
        assert (data.classes, named(data), data[0].boxes.tolist()) == (["car"], [["car"], []], BOXES[:1])
        assert ("1 box," in repr(data), bs.check(data).faults) == (True, [])
    assert named(load(table()).only(["car", "bus"], empty=False)) == [["car", "bus"]]


def test_datasets_are_sliced_and_joined_by_class_name():
    first = load(table())
    second = load(
        pd.DataFrame({"image": ["b.jpg"], "label": ["ant"], "bbox": [np.array([1, 1, 9, 9])]}),
        images=images("more"),
    )
    joined = second + first[:1] + first[[1]]
    assert (joined.classes, named(joined)) == (["ant", "bus", "car"], [["ant"], ["car", "bus"], []])
    assert (named(joined[1:]), named(joined.only("bus", empty=False))) == ([["car", "bus"], []], [["bus"]])
    task = bs.detection.yolov3(joined, joined, backbone="tiny", width=0.125, size=64)
    run = trained(bs.Run(task, steps=1, batch_size=3))
    assert str(Path("more/b.jpg").absolute()) in [each.source for each in run.batch(0).samples]


def test_two_yolo_projects_side_by_side_are_named():
    for project in ("cars", "people"):
        images(f"both/{project}/images/train")
        write(f"both/{project}/labels/train/a.txt", "0 .5 .5 .2 .2")
        write(f"both/{project}/data.yaml", f"train: images/train\nnames: [{project}]\n")
    with pytest.warns(
        BatchscopeWarning, match=r"(?s)several YOLO projects.*cars: 2 images.*people: 2 images"
    ):
        load("both", "train")
    assert load("both/cars").classes == ["cars"]


@pytest.fixture
def model():
    return bs.load_model(trained(bs.Run(small_task(), steps=1, batch_size=2)).folder)


def test_predictions_on_a_glob_at_any_size_save_as_yolo_and_csv(model):
    for name in ("day/1", "night/1"):
        write(f"photos/{name}.png", scene(len(name)).image)
    write("photos/day/notes.txt", "no image")
    found = model.predict("photos/*/*", confidence=0, most=3, size=128)
    assert not np.allclose(found[0].boxes, model.predict("photos/day", confidence=0, most=3)[0].boxes)
    found.save_csv("photos/found.csv")
    found.save_yolo("photos")
    for format in ("csv", "yolo"):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", BatchscopeWarning)  # an untrained model's boxes may be empty
            data = load("photos", format=format)
        for sample, each in zip(data, found, strict=True):
            np.testing.assert_allclose(
                sample.boxes, each.boxes[(each.boxes[:, 2:] > each.boxes[:, :2]).all(1)], atol=0.01
            )
    with pytest.raises(FileExistsError, match="overwrite=True"):
        found.save_yolo("photos")
    with pytest.raises(FileNotFoundError, match="No image or video matches"):
        model.predict("photos/*.gif")
    with pytest.raises(ValueError, match="writes ONNX"):
        model.export("model.torchscript")


def test_a_video_is_read_frame_by_frame_and_written_with_its_boxes(model):
    writer = cv2.VideoWriter("clip.avi", cv2.VideoWriter.fourcc(*"MJPG"), 12, (96, 64))
    for number in range(20):
        writer.write(scene(number).image[..., ::-1])
    writer.release()
    found = model.predict("clip.avi", confidence=0, most=2, save_video="out/boxes.mp4")
    (alone,) = model.predict(found[11]._image.open(), confidence=0, most=2)
    assert [each.frame for each in found] == list(range(20))
    np.testing.assert_allclose(alone.boxes, found[11].boxes, atol=0.1)
    copy = cv2.VideoCapture("out/boxes.mp4")
    assert [
        copy.get(each) for each in (cv2.CAP_PROP_FRAME_COUNT, cv2.CAP_PROP_FPS, cv2.CAP_PROP_FRAME_WIDTH)
    ] == [20, 12, 96]
    drawn, plain = (np.asarray(each, float) for each in (found[0].picture(96), found[0]._image.open()))
    frame = copy.read()[1][..., ::-1]
    assert abs(frame - drawn).mean() < abs(frame - plain).mean()
    endless = (Image.new("RGB", (32, 32)) for _ in iter(int, 1))
    assert next(model.predict(endless, stream=True)).size == (32, 32)
    with pytest.raises(ValueError, match="write over"):
        model.predict("clip.avi", save_video="clip.avi")
