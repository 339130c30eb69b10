"""`watch`, and the run that it returns."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from types import TracebackType
from typing import Any

from torch import nn

from ..diagnosis.learning.record import TrainingRecord
from ..replay.replay import Replay, ShardedModelError
from ..session.live_run import LiveRun
from ..session.monitoring.attach import attach_monitors
from ..session.monitoring.layer_monitor import Interval, check_interval
from ..session.progress import Progress
from ..session.tensorboard import check_installed
from ..session.view import Capabilities
from ..store.checkpoints import check_which
from ..store.folder import PathLike
from ..store.journal import Journal
from ..task.device import Hardware
from ..task.layers import cpu_copy, is_sharded
from ..task.spans import positive
from ..task.task import Task
from ..values.decoding import check_tokenizer
from .batches import WatchedBatches
from .capture.captured_loss import Loss
from .loop import WatchedLoop


def watch(
    model: nn.Module,
    loader: Iterable[Any],
    folder: PathLike | None = None,
    *,
    epochs: int | None = None,
    loss: Loss | None = None,
    tensorboard: bool | PathLike = False,
    layers_every: Interval = "auto",
    findings: bool = True,
    tokenizer: Any = None,
    show: Callable[[Any], Any] | None = None,
) -> "Watch":
    """Watches your own loop: put `with bs.watch(model, loader) as run:` around a loop over `run.batches()`.

    Args:
        loader: A `DataLoader`, or anything else that gives batches.
        epochs: How many the loop will take, for the progress bar.
        loss: `loss(model, batch)`, for replays. Left out, it is captured from the first steps.
        tensorboard: Where to mirror the scalars. `True` is `tensorboard` in the run's folder.
        layers_every: The steps between records of `run.layers()`. "auto" spends under 1% of the time on them,
            and 0 or `None` records none.
        findings: Whether cheap checks look for `run.findings` during training.
        tokenizer, show: As for `Task`.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"`model` must be a torch.nn.Module, not {type(model).__name__}.")
    if not isinstance(loader, Iterable):
        raise TypeError(f"`loader` must be a DataLoader, or give batches, not {type(loader).__name__}.")
    check_installed(tensorboard)
    check_interval(layers_every)
    epochs = None if epochs is None else positive(epochs, "epochs")
    if tokenizer is not None:
        check_tokenizer(tokenizer)
    loop = WatchedLoop(_unwrapped(model), loader, folder, epochs, loss)
    loop.tokenizer, loop.show = tokenizer, show
    return Watch(loop, tensorboard, layers_every, findings)


class Watch(LiveRun):
    """The run of a watched loop. A failure leaves its `with` block as a `TrainingError`."""

    def __init__(
        self, loop: WatchedLoop, tensorboard: bool | PathLike, layers_every: Interval, findings: bool
    ) -> None:
        self._loop, self._model = loop, loop.model
        super().__init__(loop.session, tensorboard, is_rank0=not loop.rank)
        if not loop.rank:
            attach_monitors(loop.session, loop, layers_every, findings)

    def __enter__(self) -> "Watch":
        self._loop.open(self._view)
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _trace: TracebackType | None) -> None:
        self._loop.close(error)

    def batches(self) -> WatchedBatches:
        """Returns the loader's batches. Each iteration over them is an epoch."""
        self._loop.check_open()
        return WatchedBatches(self._loop)

    def log(self, numbers: Mapping[str, Any] | None = None, /, **named: Any) -> None:
        """Records scalars or tensors: for the current step, or between epochs as scores."""
        if isinstance(numbers, Mapping):
            named = {str(name): value for name, value in numbers.items()} | named
        elif numbers is not None:
            raise TypeError("run.log needs a name for each number, as in run.log(loss=loss).")
        self._loop.log(named)

    def pause(self) -> None:
        """Makes the loop wait before its next batch."""
        self._session.request_pause()

    def resume(self, steps: int | None = None) -> None:
        """Lets a paused loop go on, for that many steps or to its end."""
        if not self._loop.is_open:
            raise RuntimeError("The loop has ended. Run its cell again.")
        self._session.resume(None if steps is None else positive(steps, "steps"))

    @property
    def step(self) -> int:
        return self._loop.step

    @property
    def task(self) -> Task | None:
        """The model, the dataset and the loss, as replays use them."""
        with suppress(IndexError):
            return self._replay().task
        return None

    @property
    def progress(self) -> Progress:
        progress, memory = super().progress, Hardware.of(self._model).memory()
        # The views go by the steps that have been recorded.
        progress = replace(progress, step=progress.step - len(self._loop.ended), memory=memory)
        workers = getattr(
            getattr(loader := self._loop.batches.loader, "base_dataloader", loader), "num_workers", None
        )
        return progress.with_advice(workers, "Give the DataLoader num_workers={workers}.")

    def weights(self, which: str = "best") -> dict[str, Any]:
        """Returns the model's weights as they are now, since a watched loop has no checkpoints."""
        check_which(which)
        if is_sharded(self._model):
            raise ShardedModelError(
                "This rank has only its shard of the weights. Gather them on all ranks with "
                "torch.distributed.checkpoint.state_dict.get_model_state_dict."
            )
        with self._session.model_lock.take():
            return cpu_copy(self._model.state_dict())

    @property
    def _caveats(self) -> list[str]:
        return list(filter(None, [self._loop.batches.cache.caveat, self._loop.loss.caveat]))

    @property
    def _capabilities(self) -> Capabilities:
        if not self._loop.is_open and self.state not in ("ready", "running"):
            return Capabilities(self.dismiss)
        return Capabilities(self.dismiss, self.pause, self.resume)

    @property
    def _closed_reason(self) -> str:
        if self._loop.is_open or self.state != "paused":
            return ""
        return (
            "The loop was interrupted. The model has kept its weights, but the loop can't resume from here."
        )

    def _training_record(self) -> TrainingRecord:
        return self._loop.training_record()

    def _replay(self) -> Replay:
        self._loop.ended.catch_up()
        return self._loop.replay()

    @property
    def _journal(self) -> Journal:
        self._loop.ended.catch_up()
        return self._session.journal


def _unwrapped(model: nn.Module) -> nn.Module:
    """Takes off DDP and `torch.compile`, since a replay must not wait for other ranks or compile again."""
    while isinstance(model, nn.parallel.DistributedDataParallel | nn.DataParallel) or hasattr(
        model, "_orig_mod"
    ):
        model = model.get_submodule("_orig_mod" if "_orig_mod" in model._modules else "module")
    return model
