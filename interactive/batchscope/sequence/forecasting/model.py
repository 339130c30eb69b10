"""The forecasting network, and the object that `bs.load_model` returns for it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from ...data.rng import preserve_rng
from ...task.device import Hardware
from ...utils.messages import listed
from .series import Series, series
from .windows import Standardize, filled, with_columns


class Network(nn.Module):
    """A linear map from a column's history to its future, with an MLP beside it if it has `hidden` units.

    All columns share the weights. A history's mean has weights of its own, which begin at 1. That spans the
    same maps, but trains faster, and follows a series that leaves the range of its training part.
    """

    def __init__(self, lookback: int, horizon: int, hidden: int) -> None:
        super().__init__()
        self.linear, self.level = nn.Linear(lookback, horizon, bias=False), nn.Parameter(torch.ones(horizon))
        nn.init.zeros_(self.linear.weight)
        self.mlp = None
        if hidden:
            self.mlp = nn.Sequential(
                nn.Linear(lookback, hidden), nn.GELU(), nn.Dropout(0.1), nn.Linear(hidden, horizon)
            )

    def forward(self, history: Tensor) -> Tensor:
        """Maps (B, lookback, columns) to (B, horizon, columns)."""
        with torch.autocast(history.device.type, enabled=False):  # half precision has too few digits
            columns = history.transpose(1, 2).contiguous()
            mean = columns.mean(dim=2, keepdim=True)
            outputs = self.linear(columns - mean) + self.level * mean
            if self.mlp is not None:
                std = ((columns - mean).square().mean(dim=2, keepdim=True) + 1e-5).sqrt()
                outputs = outputs + self.mlp((columns - mean) / std) * std
            return outputs.transpose(1, 2)


class Forecaster:
    """A trained forecaster. `model` is the torch module, in eval mode and on the CPU until it is moved."""

    def __init__(self, description: Mapping[str, Any], model: nn.Module | None = None) -> None:
        self.columns, self.lookback, self.horizon = (
            description[name] for name in ("columns", "lookback", "horizon")
        )
        self.model = model or Network(self.lookback, self.horizon, description["hidden"])
        self._standardize = Standardize(np.array(description["mean"]), np.array(description["std"]))

    @classmethod
    def load(cls, description: Mapping[str, Any], weights: Mapping[str, Any]) -> "Forecaster":
        with preserve_rng():
            loaded = cls(description)
        loaded.model.eval().load_state_dict(weights)
        return loaded

    def __repr__(self) -> str:
        return f"<Forecaster: {self.horizon:,} steps of {listed(self.columns)}, from {self.lookback:,}>"

    def predict(self, history: Any) -> Any:
        """Forecasts the steps after the last of `history`, in the data's own units.

        A series, a DataFrame or a CSV file gives a DataFrame with the times to come as its index. An array of
        (steps, columns), or a batch of such, gives an array.
        """
        if isinstance(history, np.ndarray | Tensor | list):
            values = np.asarray(history.cpu() if isinstance(history, Tensor) else history, float)
            return self._forecast(values[:, None])[:, 0] if values.ndim == 1 else self._forecast(values)
        data = history if isinstance(history, Series) else series(history, columns=self.columns)
        frame = with_columns(data._whole.iloc[: data._rows.stop], self.columns)
        values = self._forecast(filled(frame))
        return pd.DataFrame(
            values, data._grid.times_from(frame.index[-1], self.horizon + 1)[1:], self.columns
        )

    @torch.no_grad()
    def _forecast(self, values: np.ndarray) -> np.ndarray:
        if (
            values.ndim not in (2, 3)
            or values.shape[-1] != len(self.columns)
            or values.shape[-2] < self.lookback
        ):
            raise ValueError(
                f"The model needs at least {self.lookback:,} steps of {len(self.columns):,} columns, "
                f"but the history has the shape {values.shape}."
            )
        last = values[..., -self.lookback :, :]
        if not np.isfinite(last).all():
            raise ValueError(
                "The history holds NaN or infinity. In a DataFrame, missing values are filled in."
            )
        batch = torch.from_numpy(self._standardize.scale(last.reshape(-1, *last.shape[-2:])))
        forecasts = self._standardize.unscale(
            self.model(batch.to(Hardware.of(self.model).device)).cpu().numpy()
        )
        return forecasts if values.ndim == 3 else forecasts[0]
