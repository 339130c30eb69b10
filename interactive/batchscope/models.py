"""`bs.load_model`: loads a trained built-in model from its run's folder."""

import os
from pathlib import Path
from typing import Any

from .store.checkpoints import weights_in
from .store.folder import RunFolder, RunFolderError


def load_model(folder: str | os.PathLike[str], which: str = "best") -> Any:
    """Loads the "best" or "last" model of a run, ready to `predict` or to `generate`.

    Nothing is downloaded.
    """
    run = RunFolder(Path(folder))
    run.settings()  # raises if the folder holds no run, or one from a newer version
    state = run.checkpoints.chosen(which)
    design = state["task"]
    if design.get("model") == "yolov3":
        from .detection.yolo.detector import Detector

        return Detector(design, weights_in(state))
    if design.get("model") in ("classifier", "tagger") and "vocabulary" in design:
        from .sequence.predictor import Predictor

        return Predictor.load(design, weights_in(state))
    if design.get("model") == "language_model" and "max_length" in design:
        from .sequence.language.generator import LanguageModel

        return LanguageModel.load(design, weights_in(state))
    if design.get("model") == "seq2seq" and "growth" in design:
        from .sequence.translation.translator import Seq2SeqModel

        return Seq2SeqModel.load(design, weights_in(state))
    if design.get("model") == "forecaster" and "lookback" in design:
        from .sequence.forecasting.model import Forecaster

        return Forecaster.load(design, weights_in(state))
    raise RunFolderError(
        f"The model in {run.path} is not a built-in one. Build it, then call "
        "model.load_state_dict(bs.open_run(folder).weights())."
    )
