"""`bs.watch` as a Lightning callback."""

import inspect
import math
import sys
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from importlib import import_module
from typing import Any

from .base import Watcher, standing_in

# It is published under two names, and a trainer takes only the callbacks of its own.
_is_old_name = "pytorch_lightning" in sys.modules and "lightning.pytorch" not in sys.modules
Callback: Any = import_module("pytorch_lightning" if _is_old_name else "lightning.pytorch").Callback


class Lightning(Watcher, Callback):
    """Give it to the trainer: `Trainer(callbacks=[bs.callbacks.Lightning()])`."""

    def setup(self, trainer: Any, module: Any, stage: str) -> None:
        # The trainer has begun to read by the time of any hook that could see its loader.
        def see_loader(loader: Any) -> Any:
            loader = process(loader)
            if trainer.training and (run := self._open_run) is not None:
                run._change_loader(loader)
            elif trainer.training:
                self._open(
                    module, loader, partial(self._loss, trainer) if module.automatic_optimization else None
                )
            return loader

        process, self._listening = trainer.strategy.process_dataloader, ExitStack()
        if stage == "fit":
            self._listening.enter_context(standing_in(trainer.strategy, process_dataloader=see_loader))

    def on_train_epoch_start(self, trainer: Any, _module: Any) -> None:
        if run := self._open_run:
            epochs_left = (trainer.max_epochs or 0) - trainer.current_epoch
            ends = [
                run.step + epochs_left * trainer.num_training_batches if epochs_left > 0 else math.inf,
                trainer.max_steps * trainer.accumulate_grad_batches if trainer.max_steps > 0 else math.inf,
            ]
            run._begin_epoch(int(min(ends)) if min(ends) < math.inf else None)

    def on_train_batch_start(self, _trainer: Any, _module: Any, batch: Any, _number: int) -> None:
        if run := self._open_run:
            run._begin_step(batch)

    def on_train_batch_end(self, trainer: Any, module: Any, outputs: Any, _batch: Any, _number: int) -> None:
        if run := self._open_run:
            logged = trainer._logger_connector.metrics["callback"]
            run.log({name: value for name, value in logged.items() if name != "loss"})
            if (loss := outputs.get("loss") if isinstance(outputs, Mapping) else outputs) is not None:
                run.log(loss=loss * (trainer.accumulate_grad_batches if module.automatic_optimization else 1))
            elif "loss" in logged:
                run.log(loss=logged["loss"])
            run._end_step()

    def on_validation_end(self, trainer: Any, _module: Any) -> None:
        if (run := self._open_run) and not trainer.sanity_checking:
            run.log(trainer._logger_connector.metrics["callback"])

    def on_train_end(self, _trainer: Any, _module: Any) -> None:
        self._close()

    def on_exception(self, _trainer: Any, _module: Any, exception: BaseException) -> None:
        self._listening.close()
        self._close(exception)

    def teardown(self, _trainer: Any, _module: Any, stage: str) -> None:
        self._listening.close()
        self._close()

    def _loss(self, trainer: Any, module: Any, batch: Any) -> Any:
        silent = dict.fromkeys(("log", "log_dict"), lambda *_, **__: None)
        with standing_in(module, **silent), trainer.precision_plugin.train_step_context():
            if self.run is not None and not self.run._supply.shelf.steps:  # as the loader gave it
                batch = trainer.precision_plugin.convert_input(module.on_before_batch_transfer(batch, 0))
                batch = module.on_after_batch_transfer(batch, 0)
            takes_number = len(inspect.signature(module.training_step).parameters) > 1
            result = module.training_step(batch, *[0] * takes_number)
        loss = result.get("loss") if isinstance(result, Mapping) else result
        return sum(weight.sum() for weight in module.parameters()) * 0 if loss is None else loss
