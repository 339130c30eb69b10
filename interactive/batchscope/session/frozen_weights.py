"""Keeps a model's frozen weights out of its checkpoints, in a file that they share."""

from hashlib import blake2b

import torch
from torch import nn

from ..store.checkpoints import CheckpointFolder, State
from ..utils.torch_private import version_of


class FrozenWeights:
    """Saves the parameters that don't train. If they change, as at a `rewind`, their checksum tells."""

    def __init__(self, checkpoints: CheckpointFolder) -> None:
        self._checkpoints = checkpoints
        self._saved: tuple[object, str] | None = None  # the weights' versions, and their file

    def split_off(self, state: State, model: nn.Module) -> State:
        """Returns a checkpoint's state with the name of that file in place of the frozen weights."""
        frozen = {
            name: weight
            for name, weight in model.named_parameters(remove_duplicate=False)
            if not weight.requires_grad and name in state["model"]
        }
        if not frozen:
            return state
        versions = [(name, id(weight), version_of(weight)) for name, weight in frozen.items()]
        is_saved = (
            self._saved and self._saved[0] == versions and (self._checkpoints.path / self._saved[1]).exists()
        )
        if self._saved is None or not is_saved:
            self._saved = versions, self._save(frozen)
        trained = {name: value for name, value in state["model"].items() if name not in frozen}
        return state | {"model": trained, "frozen": self._saved[1]}

    def _save(self, frozen: dict[str, nn.Parameter]) -> str:
        copies = {
            weight: weight.detach().cpu() for weight in dict.fromkeys(frozen.values())
        }  # tied ones once
        checksum = blake2b(
            repr([(name, each.shape, each.dtype) for name, each in frozen.items()]).encode(), digest_size=8
        )
        for copy in copies.values():
            checksum.update(copy.reshape(-1).view(torch.uint8).numpy().data)
        return self._checkpoints.save_frozen(
            checksum.hexdigest(), {name: copies[each] for name, each in frozen.items()}
        )
