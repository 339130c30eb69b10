"""The factor by which the loss is multiplied so that fp16's gradients don't underflow."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from torch import nn

from ..task.device import Hardware

_GROWTH_INTERVAL = 2000  # steps


@dataclass
class LossScale:
    """`GradScaler`'s rule, as a function of the step. It needs nothing from the device.

    The scale is halved by an overflow, and doubled by each 2,000 steps without one.
    """

    since: int  # the step from which `scale` holds
    scale: float = 2.0**16

    def at(self, step: int) -> float:
        return self.scale * 2.0 ** ((step - self.since) // _GROWTH_INTERVAL)

    def back_off(self, step: int) -> None:
        """Takes note that this step has overflowed."""
        self.scale, self.since = self.at(step) / 2, step + 1

    def state_dict(self, step: int) -> dict[str, Any]:
        """Returns the state before that step, in `GradScaler`'s form."""
        rule = {"growth_factor": 2.0, "backoff_factor": 0.5, "growth_interval": _GROWTH_INTERVAL}
        return {"scale": self.at(step), **rule, "_growth_tracker": (step - self.since) % _GROWTH_INTERVAL}

    @classmethod
    def loaded(cls, state: Mapping[str, Any], step: int) -> "LossScale":
        return cls(step - int(state["_growth_tracker"]), float(state["scale"]))


def needs_loss_scaling(hardware: Hardware, layers: list[nn.Module]) -> bool:
    """Tells whether any layer computes in fp16, as cuDNN's RNNs do even when autocast is set to bf16."""
    has_cudnn_rnn = hardware.device.type == "cuda" and any(isinstance(each, nn.RNNBase) for each in layers)
    return hardware.precision == "fp16" or (hardware.precision == "bf16" and has_cudnn_rnn)
