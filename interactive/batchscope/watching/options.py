"""The arguments of `watch` that say how its loop is recorded and saved, and the folder that they choose."""

import os
from collections.abc import Callable, MutableMapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ..session.arguments import check_skipping, options_or_default
from ..store.checkpoints import State
from ..store.folder import PathLike, RunFolder, RunFolderError
from ..store.journal import Journal
from ..task.layers import state_dict_differences
from ..task.options import Checkpoints
from ..task.spans import positive
from ..utils.messages import listed, say
from ..values.decoding import check_tokenizer
from .capture.captured_loss import Loss


@dataclass(kw_only=True)
class WatchOptions:
    """See `watch` for the fields."""

    folder: PathLike | None
    epochs: int | None
    loss: Loss | None
    tokenizer: Any
    show: Callable[[Any], Any] | None
    resume: bool
    checkpoint: MutableMapping[str, Any] | None
    checkpoints: Checkpoints | None
    on_fault: str
    most_skipped: int | None
    batch_first: bool | None

    def __post_init__(self) -> None:
        self.epochs = None if self.epochs is None else positive(self.epochs, "epochs")
        if self.tokenizer is not None:
            check_tokenizer(self.tokenizer)
        check_skipping(self.on_fault, self.most_skipped)
        options_or_default(self.checkpoints, Checkpoints, "checkpoints")
        if not isinstance(self.resume, bool):
            raise TypeError(f"`resume` must be True or False, not {self.resume!r}. The run is in `folder`.")
        if self.resume and self.folder is None:
            raise ValueError("resume=True needs the `folder` to resume from.")
        values = {} if self.checkpoint is None else self.checkpoint
        if not isinstance(values, MutableMapping) or not all(isinstance(key, str) for key in values):
            raise TypeError('`checkpoint` must be a dict by name, such as {"scheduler": scheduler}.')
        distributed = torch.distributed
        has_ranks = (
            distributed.is_available() and distributed.is_initialized() and distributed.get_world_size() > 1
        )
        if has_ranks and (self.saves or self.on_fault == "skip"):
            raise ValueError(
                "Each rank is watched on its own, so they can't agree on a checkpoint or a skip. "
                'Leave out `resume`, `checkpoint` and on_fault="skip", or use a bs.Run.'
            )

    @property
    def saves(self) -> bool:
        return self.resume or self.checkpoint is not None or self.checkpoints is not None

    @property
    def rank(self) -> int:
        return int(os.environ.get("RANK", os.environ.get("LOCAL_RANK", 0)))

    def open_folder(self) -> tuple[RunFolder, Journal, State | None]:
        """Returns the run's folder and journal, and the checkpoint to resume from if there is one."""
        path = self.folder
        if path is not None and self.rank:  # each rank has a loop of its own, and so a folder of its own
            path = Path(path, f"rank-{self.rank}")
        folder = RunFolder.new() if path is None else RunFolder(Path(path))
        folder.check_usable(self.resume, "Give resume=True to carry on with it, or another folder.")
        if self.resume and folder.holds_a_run():
            if not folder.settings()["settings"].get("watched"):
                raise RunFolderError(f"{folder.path} holds a bs.Run, which only a Run can resume.")
            with folder.locked():
                journal, saved = folder.journal(), folder.checkpoints.newest()
            if saved is not None:
                return folder, journal, saved
            if journal.steps_done:
                raise RunFolderError(
                    f"{folder.path} has no readable checkpoint to resume from. A loop has them only if it "
                    "was begun with resume=True or with `checkpoint`. Give another folder."
                )
        elif self.resume:
            say(f"There is no run in {folder.path} yet, so this one starts afresh.")
        return folder, folder.blank_journal(), None

    def check_resume(
        self, folder: RunFolder, saved: State, settings: dict[str, Any], model: nn.Module
    ) -> None:
        """Raises if the loop is not the one that the checkpoint is of."""
        began_with, values = folder.settings()["settings"], self.checkpoint or {}
        differences = [
            f"{name} is {began_with[name]!r} in the folder, but {settings[name]!r} here"
            for name in ("model", "batch_size", "training samples")
            if began_with[name] != settings[name]
        ]
        differences += state_dict_differences(saved["model"], model)
        stateful = [key for key, value in values.items() if hasattr(value, "load_state_dict")]
        if lacking := [repr(key) for key in stateful if key not in saved["loop"]["values"]]:
            differences.append(f"`checkpoint` has {listed(lacking)}, which the run began without")
        if lacking := [repr(key) for key in saved["loop"]["objects"] if key not in values]:
            differences.append(f"`checkpoint` lacks {listed(lacking)}, which the run began with")
        if differences:
            lines = (f"\n  - {each}" for each in differences)
            raise RunFolderError(
                f"The run in {folder.path} can't be resumed with other settings:{''.join(lines)}\n"
                "Undo those changes, or give another folder. A bad file can be skipped, but not deleted."
            )
