"""`bs.watch` as a Lightning callback."""

import inspect
import math
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from functools import partial
from importlib import import_module
from typing import Any

from ..session.monitoring.layer_monitor import Interval
from ..store.folder import PathLike
from .base import WatchCallback, patch_methods

# It is published under two names, and a trainer takes only the callbacks of its own.
_is_old_name = "pytorch_lightning" in sys.modules and "lightning.pytorch" not in sys.modules
Callback: Any = import_module("pytorch_lightning" if _is_old_name else "lightning.pytorch").Callback


class Lightning(WatchCallback, Callback):
    """Watches a Lightning trainer. Use it as `Trainer(callbacks=[bs.callbacks.Lightning()])`."""

    def __init__(
        self,
        folder: PathLike | None = None,
        *,
        layers_every: Interval = "auto",
        findings: bool = True,
        tokenizer: Any = None,
        show: Callable[[Any], Any] | None = None,
        on_fault: str = "pause",
        hooks: Iterable[Any] = (),
    ) -> None:
        super().__init__(folder, layers_every, findings, tokenizer, show, on_fault, hooks)
        self._patches = ExitStack()

    def setup(self, trainer: Any, module: Any, stage: str) -> None:
        # The trainer has begun to read by the time of any hook that could see its loader.
        def see_loader(loader: Any) -> Any:
            loader = process(loader)
            if trainer.training and (loop := self._loop) is not None:
                loop.change_loader(loader)
            elif trainer.training:
                self._open(
                    module, loader, partial(self._loss, trainer) if module.automatic_optimization else None
                )
            return loader

        process = trainer.strategy.process_dataloader
        if stage == "fit":
            self._patches.enter_context(patch_methods(trainer.strategy, process_dataloader=see_loader))

    def on_train_epoch_start(self, trainer: Any, _module: Any) -> None:
        if loop := self._loop:
            epochs_left = (trainer.max_epochs or 0) - trainer.current_epoch
            most_steps = trainer.max_steps * trainer.accumulate_grad_batches
            steps_left = min(
                epochs_left * trainer.num_training_batches if epochs_left > 0 else math.inf,
                most_steps - loop.step if most_steps > 0 else math.inf,
            )
            loop.begin_epoch(int(steps_left) if steps_left < math.inf else None)

    def on_train_batch_start(self, _trainer: Any, _module: Any, batch: Any, _number: int) -> None:
        if loop := self._loop:
            loop.begin_step(batch)

    def on_train_batch_end(self, trainer: Any, module: Any, outputs: Any, _batch: Any, _number: int) -> None:
        if loop := self._loop:
            logged = _logged(trainer)
            loop.log({name: value for name, value in logged.items() if name != "loss"})
            if (loss := outputs.get("loss") if isinstance(outputs, Mapping) else outputs) is not None:
                loop.log(
                    {"loss": loss * (trainer.accumulate_grad_batches if module.automatic_optimization else 1)}
                )
            elif "loss" in logged:
                loop.log({"loss": logged["loss"]})
            loop.end_step()

    def on_validation_batch_start(
        self, trainer: Any, _module: Any, _batch: Any, number: int, dataloader_idx: int = 0
    ) -> None:
        if (loop := self._loop) and not trainer.sanity_checking:
            batches = trainer.num_val_batches[dataloader_idx]
            loop.session.note_evaluation(number, batches if batches < math.inf else 0)

    def on_validation_end(self, trainer: Any, _module: Any) -> None:
        if (loop := self._loop) and not trainer.sanity_checking:
            loop.log(_logged(trainer))

    on_train_epoch_end = on_validation_end

    def on_train_end(self, _trainer: Any, _module: Any) -> None:
        self._close()

    def on_exception(self, _trainer: Any, _module: Any, exception: BaseException) -> None:
        self._patches.close()
        self._close(exception)

    def teardown(self, _trainer: Any, _module: Any, stage: str) -> None:
        self._patches.close()
        self._close()

    def _loss(self, trainer: Any, module: Any, batch: Any) -> Any:
        silent = dict.fromkeys(("log", "log_dict"), lambda *_, **__: None)
        with patch_methods(module, **silent), trainer.precision_plugin.train_step_context():
            if self.run is not None and not self.run._loop.batches.is_cached:  # as the loader gave it
                batch = trainer.precision_plugin.convert_input(module.on_before_batch_transfer(batch, 0))
                batch = module.on_after_batch_transfer(batch, 0)
            takes_number = len(inspect.signature(module.training_step).parameters) > 1
            result = module.training_step(batch, 0) if takes_number else module.training_step(batch)
        loss = result.get("loss") if isinstance(result, Mapping) else result
        return sum(weight.sum() for weight in module.parameters()) * 0 if loss is None else loss


def _logged(trainer: Any) -> dict[str, Any]:
    """Returns what the module has just logged, once each: Lightning has `x` beside `x_step` or `x_epoch`."""
    # Private, since the public `callback_metrics` also keeps all that was logged earlier.
    logged = getattr(getattr(trainer, "_logger_connector", None), "metrics", {}).get("callback")
    logged = trainer.callback_metrics if logged is None else logged
    twice = {f"{name}_step" for name in logged} | {name for name in logged if f"{name}_epoch" in logged}
    return {name: value for name, value in logged.items() if name not in twice}
