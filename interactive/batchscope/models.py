"""A trained built-in model, from its run's folder."""

import os
from pathlib import Path
from typing import Any

from .store.checkpoints import weights_in
from .store.folder import RunFolder, RunFolderError


def load_model(folder: str | os.PathLike[str], which: str = "best") -> Any:
    """The "best" or "last" model of a run, with its classes, ready to `predict`. Nothing is downloaded."""
    run = RunFolder(Path(folder))
    run.settings()  # refuses what is no run, or a newer one
    state = run.checkpoints.chosen(which)
    if state["task"].get("model") == "yolov3":
        from .detection.yolo.detector import Detector

        return Detector(state["task"], weights_in(state))
    if state["task"].get("model") in ("classifier", "tagger") and "vocabulary" in state["task"]:
        from .sequence.predictor import Predictor

        return Predictor.load(state["task"], weights_in(state))
    raise RunFolderError(
        f"The model in {run.path} is not a built-in one. Build it, then call "
        "model.load_state_dict(bs.open_run(folder).weights())."
    )
