"""`watch`, and the run that it returns."""

from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from types import TracebackType
from typing import Any

from torch import nn

from ..diagnosis.learning.record import TrainingRecord
from ..replay.replay import Replay, ShardedModelError
from ..session.arguments import checked_lr, samples_to_skip
from ..session.hooks import checked_hooks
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
from ..task.options import Checkpoints
from ..task.spans import positive
from ..task.task import Task
from ..utils.messages import say
from ..utils.sample_ref import SampleRef
from .batch_function import check_source
from .batches import WatchedBatches
from .capture.captured_loss import Loss
from .loop import WatchedLoop
from .options import WatchOptions


def watch(
    model: nn.Module,
    loader: Iterable[Any] | Callable[[], Any],
    folder: PathLike | None = None,
    *,
    epochs: int | None = None,
    loss: Loss | None = None,
    tensorboard: bool | PathLike = False,
    layers_every: Interval = "auto",
    findings: bool = True,
    tokenizer: Any = None,
    show: Callable[[Any], Any] | None = None,
    resume: bool = False,
    checkpoint: MutableMapping[str, Any] | None = None,
    checkpoints: Checkpoints | None = None,
    on_fault: str = "pause",
    most_skipped: int | None = None,
    batch_first: bool | None = None,
    hooks: Iterable[Any] = (),
) -> "Watch":
    """Watches your own loop: put `with bs.watch(model, loader) as run:` around a loop over `run.batches()`.

    Args:
        loader: A `DataLoader`, anything else that gives batches, a function that returns one batch, or a
            generator function that yields an epoch's.
        epochs: How many the loop will take, for the progress bar and for `run.epochs()`.
        loss: `loss(model, batch)`, for replays. Left out, it is captured from the first steps.
        tensorboard: Where to mirror the scalars. `True` is `tensorboard` in the run's folder.
        layers_every: The steps between records of `run.layers()`. "auto" spends under 1% of the time on them,
            and 0 or `None` records none.
        findings: Whether cheap checks look for `run.findings` during training.
        tokenizer, show: As for `Task`.
        resume: Saves checkpoints of the model and its optimizers, and carries on from the last in `folder`.
        checkpoint: A dict of what else to save: schedulers, scalers, and plain values that the loop keeps in
            it. A resume loads them in place.
        checkpoints, hooks, most_skipped: As for `Run`.
        on_fault: "skip" goes past a sample that can't be read, and an update that is not finite.
        batch_first: False if batches without a dataset have their samples on the second axis. Left out, that
            is worked out from the first batch.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"`model` must be a torch.nn.Module, not {type(model).__name__}.")
    check_source(loader)
    check_installed(tensorboard)
    check_interval(layers_every)
    options = WatchOptions(
        folder=folder,
        epochs=epochs,
        loss=loss,
        tokenizer=tokenizer,
        show=show,
        resume=resume,
        checkpoint=checkpoint,
        checkpoints=checkpoints,
        on_fault=on_fault,
        most_skipped=most_skipped,
        batch_first=batch_first,
    )
    hooks = checked_hooks(hooks)
    return Watch(WatchedLoop(_unwrapped(model), loader, options), tensorboard, layers_every, findings, hooks)


class Watch(LiveRun):
    """The run of a watched loop. A failure leaves its `with` block as a `TrainingError`."""

    def __init__(
        self,
        loop: WatchedLoop,
        tensorboard: bool | PathLike,
        layers_every: Interval,
        findings: bool,
        hooks: list[Any],
    ) -> None:
        self._loop, self._model = loop, loop.model
        super().__init__(loop.session, tensorboard, hooks, is_rank0=not loop.options.rank)
        if self._is_rank0:
            attach_monitors(loop.session, loop, layers_every, findings)

    def __enter__(self) -> "Watch":
        self._loop.open(self._view)
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _trace: TracebackType | None) -> None:
        self._loop.close(error)

    def epochs(self, count: int | None = None) -> Iterator[int]:
        """Counts the epochs from 0, as `range` does, but leaves out those that a resumed loop has done.

        Args:
            count: How many there are in all. Left out: the `epochs` that `watch` was given.
        """
        self._loop.check_open()
        epochs = self._loop.epochs
        if count is None and epochs.total is None:
            raise ValueError("Say how many there are, as in run.epochs(10) or bs.watch(…, epochs=10).")
        epochs.total = total = positive(epochs.total if count is None else count, "count")
        epochs.are_counted = True
        if epochs.next >= total:
            say(f"Its {total:,} epochs are done. Ask for more, or give another folder to start afresh.")

        def numbers() -> Iterator[int]:
            for epoch in range(epochs.next, total):
                yield epoch
                epochs.is_over = True  # also if the loop has left it by a `break`

        return numbers()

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

    def set(self, *, lr: float) -> None:
        """Makes that the current learning rate, and scales the rest of the loop's schedule alike.

        The loop's own code and its scheduler go on seeing their own rates.
        """
        loop, rate = self._loop, checked_lr(lr)
        self._check_can_go_on("no learning rate to set")
        if loop.has_no_optimizer:
            raise ValueError(
                "The loop updates its weights without a torch optimizer, so its rate can't be set."
            )
        with self._changing():
            loop.lr.set(rate or 0.0, loop.recorder.step_in_training)

    def skip(self, samples: Iterable[SampleRef | int] | None = None) -> None:
        """Skips the fault's samples, or those given. With `resume=True`, the loop then goes past them."""
        loop, fault = self._loop, self.fault or self._loop.earlier_fault
        chosen = samples_to_skip(samples, fault, loop.batches.dataset_and_collate()[0])
        self._check_can_go_on("nothing to go past")
        with self._changing():
            loop.batches.skip(
                chosen, min(self.step, fault.step or 0) if self.fault and fault else loop.next_number()
            )
            self._session.error = None

    def _check_can_go_on(self, what: str) -> None:
        if not (self._loop.is_open or self._loop.checkpoints or self.state == "ready"):
            raise ValueError(
                f"The loop has ended without a checkpoint, so there is {what}. Give bs.watch a folder and "
                "resume=True."
            )

    @contextmanager
    def _changing(self) -> Iterator[None]:
        with self._session.model_lock.take(), self._session.writing():
            yield
            if not self._loop.is_open:
                self._session.record_change()
        self._session.announce_change()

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
        if (wanted := self._loop.lr.wanted) is not None:
            progress = replace(progress, lr=wanted)
        workers = getattr(
            getattr(loader := self._loop.batches.loader, "base_dataloader", loader), "num_workers", None
        )
        return progress.with_advice(workers, "Give the DataLoader num_workers={workers}.")

    def weights(self, which: str = "best") -> dict[str, Any]:
        """Returns the model's weights as they are now, since a watched loop has no best checkpoint."""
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
        set_lr = None if self._loop.has_no_optimizer else lambda lr: self.set(lr=lr)
        return Capabilities(self.dismiss, self.pause, self.resume, set_lr=set_lr)

    @property
    def _has_checkpoints(self) -> bool:
        return self._loop.checkpoints is not None

    @property
    def _closed_reason(self) -> str:
        if self._loop.is_open or self.state != "paused":
            return ""
        if (checkpoints := self._loop.checkpoints) and checkpoints.saved_step is not None:
            return f"Run the loop's cell again, and it carries on from step {checkpoints.saved_step:,}."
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
