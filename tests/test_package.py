import subprocess
import sys
from pathlib import Path

import pytest

import batchscope as bs

PUBLIC = {
    bs: "BatchscopeWarning Checkpoints Context Evaluation Fault Hook Recipe Run RunFolderError Task "
    "TrainingError Updates callbacks check compare demo detection doctor explain load_model log loggers "
    "open_run reader schedules sequence set_view shapes watch",
    bs.detection: "DatasetError Sample judge load task transforms yolov3",
    bs.detection.transforms: "Colour Crop Expand Flip Letterbox MixUp Mosaic MultiScale",
    bs.sequence: "DatasetError Example classifier corpus dataset forecaster language_model load seq2seq "
    "series tagger",
    bs.loggers: "MLflow WandB",
    bs.schedules: "Constant Cosine Plateau StepDecay Torch",
}


@pytest.mark.parametrize("module", PUBLIC, ids=lambda module: module.__name__)
def test_the_public_names_are_these_and_each_is_documented(module):
    assert sorted(module.__all__) == PUBLIC[module].split()
    reference = (Path(__file__).parents[1] / "docs/api.md").read_text("utf-8")
    for name in module.__all__:
        assert getattr(module, name).__doc__
        assert name in reference


def test_importing_loads_no_library():
    code = "import sys, batchscope; sys.exit(bool({'torch', 'numpy', 'IPython'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_the_demo_keeps_its_validation_digits_out_of_training(monkeypatch):
    from batchscope.demo import scenes

    pools, write_split = {}, scenes._write_split

    def note_the_pool(root, split, count, pool, seed):
        pools[split] = {ink.tobytes() for ink, _ in pool}
        write_split(root, split, count, pool, seed)

    monkeypatch.setattr(scenes, "_write_split", note_the_pool)
    folder = bs.demo.digits(train=30, val=4)
    assert pools["train"].isdisjoint(pools["val"])
    assert (len(bs.detection.load(folder, "val")), bs.detection.load(folder).classes) == (
        4,
        list("0123456789"),
    )
    assert bs.demo.digits(train=30, val=4) == folder
    with pytest.raises(FileExistsError):
        bs.demo.digits(train=31, val=4)
