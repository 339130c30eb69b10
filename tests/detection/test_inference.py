"""Tests of using a trained detector: predictions, ONNX, Darknet's weights, fine-tuning and torchvision."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from pycocotools.coco import COCO
from torch import nn
from torch.utils.data import Subset
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.rpn import AnchorGenerator
from torchvision.ops import MultiScaleRoIAlign

import batchscope as bs
import layouts
from batchscope.detection import Sample, judge, transforms, yolov3
from batchscope.detection.yolo.network import Design, YOLOv3
from faulty_code import blamed, fault_of
from scenes import CLASSES, scene, small_task, write_voc
from toys import assert_identical, copy_of, seeded, trained


@pytest.fixture
def run():
    return trained(bs.Run(small_task(), steps=12, batch_size=8, lr=0.01, precision="fp32"))


def test_files_folders_arrays_and_datasets_give_the_same_boxes_and_show_them(run):
    model, data = bs.load_model(run.folder), bs.detection.load(write_voc("data", val=range(3)))
    ways = ["data", [data.source(index) for index in range(3)], data, np.stack([each.image for each in data])]
    first, *others = (model.predict(images, confidence=0.001) for images in ways)
    assert all(map(len, first))
    for found in others:
        assert_identical([each.boxes for each in found], [each.boxes for each in first])
        assert found[2]._repr_png_().startswith(b"\x89PNG")
    assert first[1].source.endswith("scene_1.png")


def test_results_have_the_coco_files_own_ids_and_score_the_same_once_saved(run):
    own = {stem: [("red", (2, 2, 30, 30)), ("blue", (9, 4, 20, 16))] for stem in "ab"}
    layouts.coco_2017("data", {"val": {"a": [], "b": []}})
    Path(file := "data/annotations/instances_val2017.json").write_text(
        layouts.coco(own, CLASSES[::-1], first=70)
    )
    data = bs.detection.load("data")
    found = bs.load_model(run.folder).predict(data, confidence=0.0001, most=50)
    found.save_coco("results.json")
    results = json.loads(Path("results.json").read_text())
    assert (results[0]["image_id"], results[0]["category_id"]) == (
        70,
        {"red": 1, "green": 4, "blue": 7}[found[0].names[0]],
    )
    assert len(COCO(file).loadRes("results.json").anns) == 100
    assert judge("results.json", file).scores == pytest.approx(judge(found, data).scores, nan_ok=True)

    bs.load_model(run.folder).predict(Subset(data, [1]), confidence=0.0001, most=50).save_coco("some.json")
    del found[0]
    found.save_coco("rest.json")
    for name in ("some.json", "rest.json"):
        assert {each["image_id"] for each in json.loads(Path(name).read_text())} == {71}


def test_predictions_are_judged_against_their_own_images(run):
    data, model = bs.detection.load(write_voc("data", val=range(3))), bs.load_model(run.folder)
    found = model.predict("data", confidence=0.001)
    assert 0 < judge(found, data).scores["AP50"] == judge(found[::-1], data).scores["AP50"]
    with pytest.raises(ValueError, match="for other images"):
        judge(found, bs.detection.load(write_voc("other", val=range(3, 6))))
    with pytest.raises(TypeError, match="load_model"):
        judge(run.folder, data)


def test_judging_a_run_gives_its_best_score(run):
    assert 0 < judge(run).scores["AP50"] == pytest.approx(run.evaluate(which="best")["AP50"])
    assert judge(bs.open_run(run.folder, run.task)).scores["AP"] == judge(run).scores["AP"]


def test_onnx_runtime_reproduces_the_boxes_at_other_sizes_and_batches():
    import onnxruntime

    model = bs.load_model(trained(bs.Run(small_task(), steps=3, batch_size=4)).folder)
    model.export("model.onnx")
    session = onnxruntime.InferenceSession("model.onnx")
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == CLASSES
    for shape in [(1, 3, 64, 64), (3, 3, 96, 224), (1, 3, 32, 32)]:
        images = seeded(lambda shape=shape: torch.rand(shape))
        boxes, scores = map(torch.tensor, session.run(None, {"images": images.numpy()}))
        raw = model.model(images)
        torch.testing.assert_close(boxes, model.model.grid(images).boxes(raw), rtol=1e-4, atol=1e-3)
        torch.testing.assert_close(scores, raw[..., 4:5].sigmoid() * raw[..., 5:].sigmoid())


@pytest.mark.parametrize(("backbone", "count"), [("darknet53", 61_949_149), ("tiny", 8_852_366)])
def test_the_networks_have_darknets_numbers_of_parameters(backbone, count):
    with torch.device("meta"):
        model = YOLOv3(Design(backbone, list(map(str, range(80))), 416, 1.0))
    assert sum(weight.numel() for weight in model.parameters()) == count


def darknet_file(name, count):
    """Writes a `.weights` file whose values count up, so that each gives its own position."""
    Path(name).write_bytes(np.int32([0, 2, 0, 0, 0]).tobytes() + np.arange(count, dtype="<f4").tobytes())
    return name


def test_darknets_weights_get_its_epsilon_but_a_run_that_began_with_another_keeps_that():
    def epsilons(model):
        return {layer.eps for layer in model.modules() if isinstance(layer, torch.nn.BatchNorm2d)}

    def build():
        task = small_task(width=1, pretrained=darknet_file("yolov3-tiny.conv.15", 7_743_344))
        return task, lambda: bs.Run(task, steps=1, batch_size=2, folder="run", resume=True)

    task, start = build()
    assert epsilons(task.model) == {1e-5}
    earlier = {name: value for name, value in task.describe().items() if name != "darknet_eps"}
    task.describe = lambda: earlier
    start()._training.checkpointer.save()
    assert epsilons(bs.load_model("run").model) == {1e-6}
    assert epsilons(small_task(width=None, pretrained="run").model) == {1e-6}
    for _ in range(2):
        (run := build()[1]())._training.checkpointer.save()
        assert epsilons(run.task.model) == {1e-6}


def test_darknets_weights_for_other_classes_or_a_backbone_alone():
    whole = 8_858_734  # the published file's 35,434,956 bytes, less the header
    task = small_task(width=1, pretrained=darknet_file("coco.weights", whole))
    first = task.model.backbone.fine[0]
    starts = (
        first.norm.bias,
        first.norm.weight,
        first.norm.running_mean,
        first.norm.running_var,
        first.conv.weight,
    )
    assert [each.flatten()[0].item() for each in starts] == [0, 16, 32, 48, 64]
    assert task.loaded.parts == {"backbone": (35, 35), "neck": (10, 10), "head": (10, 14)}
    part = small_task(width=1, pretrained=darknet_file("yolov3-tiny.conv.15", 7_743_344))
    assert part.loaded.parts == {"backbone": (35, 35), "neck": (5, 10), "head": (5, 14)}
    with pytest.raises(ValueError, match="fits no YOLOv3 on tiny. Is it cut short"):  # noqa: RUF043
        small_task(width=1, pretrained=darknet_file("cut.weights", whole - 5))


def test_a_new_run_starts_from_an_earlier_ones_model_with_its_backbone_frozen(run):
    scenes = [Sample(each.image, each.boxes, each.labels % 2) for each in map(scene, range(8))]
    task = yolov3(scenes, classes=["red", "grey"], size=64, pretrained=run.folder, freeze=True)
    theirs, ours = (
        weights["head.0.predict.weight"].unflatten(0, (3, -1))
        for weights in (run.weights(), copy_of(task.model))
    )
    assert_identical(ours[:, :6], theirs[:, [0, 1, 2, 3, 4, 7]])
    backbone, neck = copy_of(task.model.backbone), copy_of(task.model.neck)
    later = trained(bs.Run(task, epochs=2, batch_size=4))
    assert_identical(copy_of(task.model.backbone), backbone)
    assert not any(map(torch.equal, copy_of(task.model.neck).values(), neck.values()))
    assert bs.load_model(later.folder).classes == ["red", "grey"]


def test_nothing_inside_a_crowd_is_penalised_and_a_crowd_survives_the_transforms():
    def objectness(crowd):
        sample = Sample(scene(0).image, [(0, 0, 96, 64)], [0], np.zeros(1, np.float32), crowd=[crowd])
        stages = [transforms.Mosaic(p=1), transforms.Crop(p=1), transforms.Flip(p=1)]
        task = yolov3(
            [sample],
            classes=["a"],
            backbone="tiny",
            width=0.25,
            size=64,
            anchors=[(4, 4)] * 6,
            augment=stages,
        )
        return task.loss(task.model, bs.Run(task, steps=1, batch_size=1).batch(0).data)["obj"].item()

    assert objectness(crowd=True) < 0.6 * objectness(crowd=False)


def faster_rcnn(classes):
    backbone = nn.Sequential(nn.Conv2d(3, 16, 5, 4, 2), nn.ReLU(), nn.Conv2d(16, 16, 3, 2, 1), nn.ReLU())
    backbone.out_channels = 16
    return FasterRCNN(
        backbone,
        classes,
        min_size=64,
        max_size=96,
        rpn_anchor_generator=AnchorGenerator(((24, 36),), ((1.0, 1.5),)),
        box_roi_pool=MultiScaleRoIAlign(["0"], 2, 1),
        rpn_post_nms_top_n_train=16,
        rpn_post_nms_top_n_test=16,
    )


def test_faster_rcnn_learns_and_has_the_same_tools():
    scenes = [scene(seed, *((96, 64), (80, 64))[seed % 2]) for seed in range(6)]
    scenes.append(Sample(np.zeros((64, 64, 3), np.uint8), [], []))
    task = bs.detection.task(seeded(lambda: faster_rcnn(4)), scenes, scenes, classes=CLASSES)
    assert bs.check(bs.detection.task(task.model, scenes, classes=CLASSES)).faults == []
    run = trained(bs.Run(task, steps=200, batch_size=3, lr=0.003, evaluation=bs.Evaluation(every=100)))
    assert judge(run).scores["AP50"] == pytest.approx(run.evaluate(which="best")["AP50"])
    assert run.evaluate()["AP50"] > 0.7
    assert (run.exhibits[0].name, "loss_box_reg" in run.history) == ("predictions", True)
    batch = run.batch(0)
    assert (batch.is_original, len(batch.depict(2).pictures), np.isfinite(batch.losses).all()) == (
        True,
        1,
        True,
    )
    assert run.shapes(0)["roi_heads.box_predictor"].outputs[0].shape[1] == 4


def test_a_box_that_faster_rcnn_refuses_is_traced_to_its_sample():
    scenes = [scene(seed) for seed in range(8)]
    scenes[5].boxes[1, 2] = scenes[5].boxes[1, 0]
    fault = fault_of(
        bs.Run(bs.detection.task(faster_rcnn(4), scenes, classes=CLASSES), epochs=1, batch_size=4)
    )
    assert (blamed(fault), "box 2 has zero width" in fault.headline) == ([5], True)
