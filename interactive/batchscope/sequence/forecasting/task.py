"""`forecaster`, and the task that it builds."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ...task.options import Recipe
from ...task.spans import positive
from ...task.task import Task
from ...utils.errors import DatasetError
from ...utils.messages import one_of
from ...utils.transfers import to_host
from ...values.depiction import Depiction
from ..generating import adamw_recipe, seeded
from .drawing import draw_forecast
from .model import Forecaster
from .series import Series
from .windows import Windows

Batch = Mapping[str, Tensor]

_SHOWN, _PREVIEWED = 3, 8  # columns


def forecaster(
    train: Series,
    val: Series | None = None,
    *,
    lookback: int,
    horizon: int,
    model: str = "linear",
    hidden: int = 256,
    season: int | None = None,
    seed: int = 0,
) -> "ForecastTask":
    """Builds a task that forecasts the next `horizon` steps of every column from the last `lookback`.

    Args:
        model: "linear", or "mlp" for a layer of `hidden` units beside that.
        season: The steps that the naive forecast repeats. Left out, it is a day, a week or a year, as the
            times have it, if that fits into `lookback`, and otherwise the last value.
        seed: The seed of the initial weights.
    """
    frame = _checked(train, "train").to_pandas()
    lookback, horizon = positive(lookback, "lookback"), positive(horizon, "horizon")
    if season is None:
        season = train._grid.season if train._grid.season <= lookback else 1
    if positive(season, "season") > lookback:
        raise ValueError(f"`season` can be at most `lookback`, {lookback:,}, not {season:,}.")
    if empty := [each for each in frame if frame[each].isna().all()]:
        raise DatasetError(f"{empty[0]!r} has no value in the training part.")
    std = frame.std(ddof=0)
    description = {
        "model": "forecaster",
        "columns": train.columns,
        "lookback": lookback,
        "horizon": horizon,
        "hidden": positive(hidden, "hidden") if one_of(model, ("linear", "mlp"), "`model`") == "mlp" else 0,
        "mean": frame.mean().tolist(),
        "std": std.where(std > 1e-12 * frame.abs().max(), 1).tolist(),
    }
    with seeded(seed):
        return ForecastTask(description, train, val, season)


def _checked(data: Any, name: str) -> Series:
    if not isinstance(data, Series):
        raise TypeError(f"`{name}` must come from bs.sequence.series(…), not be a {type(data).__name__}.")
    return data


def squared_error(model: Any, batch: Batch) -> Tensor:
    """Returns each sample's mean squared error over its known values."""
    errors = (model(batch["history"]) - batch["future"]).square() * batch["known"]
    return errors.sum(dim=(1, 2)) / batch["known"].sum(dim=(1, 2))


class ForecastTask(Task):
    """A forecaster with its data, optimizer, scores and pictures."""

    def __init__(self, description: dict[str, Any], train: Series, val: Series | None, season: int) -> None:
        self._description, self._season, untrained = description, season, Forecaster(description)
        self._standardize = untrained._standardize
        super().__init__(
            untrained.model,
            self._windows(train, "train"),
            squared_error,
            val=None if val is None else self._windows(val, "val"),
            transforms=[self._standardize],
            val_transforms=[self._standardize],
            evaluate=self._evaluate,
            best=None if val is None else ("mse", "min"),
            show=self._show,
        )

    def recipe(self) -> Recipe:
        return adamw_recipe(2e-3, weight_decay=0.01, ema=0.99)

    def preview(self, batches: Iterable[Batch]) -> Mapping[str, Any]:
        """Draws the forecast for the last window."""
        data = self.train if self.val is None else self.val
        return {"forecast": self._draw(data[len(data) - 1], _PREVIEWED, has_forecast=True, width=560)}

    def describe(self) -> Mapping[str, Any]:
        return self._description

    def _resume_as(self, saved: Mapping[str, Any]) -> None:
        """Keeps the run's scaling, which a fixed value would change."""
        if saved.get("columns") == self._description["columns"]:
            self._description |= {name: saved[name] for name in ("mean", "std")}
            self._standardize.mean, self._standardize.std = np.array(saved["mean"]), np.array(saved["std"])

    def _dataset_for(self, data: Any) -> Any:
        return self._windows(data, "data") if isinstance(data, Series) else data

    def _windows(self, data: Series, name: str) -> Windows:
        sizes = (self._description[each] for each in ("columns", "lookback", "horizon"))
        return Windows(_checked(data, name), *sizes, name)  # type: ignore[call-arg]

    def _evaluate(self, model: Any, batches: Iterable[Batch]) -> dict[str, float]:
        """Returns the model's and the naive forecast's errors, on the standardized values that are known."""
        sums, horizon = np.zeros(5), self._description["horizon"]
        for batch in batches:
            history, known = batch["history"], batch["known"]
            naive = history[:, -self._season :].repeat(1, math.ceil(horizon / self._season), 1)[:, :horizon]
            errors = [(each - batch["future"]) * known for each in (model(history), naive)]
            totals = [measure(each).sum() for each in errors for measure in (torch.square, torch.abs)]
            sums += to_host(torch.stack([*totals, known.sum()])).numpy()
        if not sums[-1]:
            return {}
        scores = dict(
            zip(("mse", "mae", "naive_mse", "naive_mae"), (sums[:-1] / sums[-1]).tolist(), strict=True)
        )
        return {"val_loss": scores["mse"], **scores}

    def _show(self, sample: Mapping[str, Any]) -> Depiction:
        """Draws a sample as it is at its stage. A batch's row gets the forecast, and the data's own units."""
        if is_row := isinstance(sample["history"], Tensor):
            sample = {name: value.cpu().numpy() for name, value in sample.items()}
            sample |= {name: self._standardize.unscale(sample[name]) for name in ("history", "future")}
        return Depiction((self._draw(sample, _SHOWN, has_forecast=is_row),))

    def _draw(self, sample: Mapping[str, Any], most: int, has_forecast: bool, **options: int) -> Image.Image:
        """Draws the `most` columns whose forecast is worst, or else the first."""
        truth, forecast = np.where(sample["known"] > 0, sample["future"], np.nan), None
        shown = np.arange(truth.shape[1])[:most]
        if has_forecast and np.isfinite(sample["history"]).all():
            forecast = Forecaster(self._description, self.model.eval()).predict(sample["history"])
            errors = np.nansum(np.square((forecast - truth) / self._standardize.std), axis=0)
            shown = np.sort(np.argsort(-errors, kind="stable")[:most])
            forecast = forecast[:, shown]
        names = [self._description["columns"][each] for each in shown]
        return draw_forecast(names, sample["history"][:, shown], truth[:, shown], forecast, **options)
