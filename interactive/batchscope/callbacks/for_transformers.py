"""`bs.watch` as a callback of the Hugging Face `Trainer`."""

import copy
from collections.abc import Callable, Iterable
from functools import partial, wraps
from typing import Any

from transformers import TrainerCallback
from transformers.trainer_utils import has_length

from ..session.monitoring.layer_monitor import Interval
from ..store.folder import PathLike
from .base import WatchCallback, patch_methods

_NO_SCORES = ("runtime", "_per_second", "epoch", "preparation_time", "tokens_seen")
_TRL_METRICS = ("_metrics", "_total_train_tokens")


class Transformers(WatchCallback, TrainerCallback):
    """Watches a Hugging Face `Trainer`: `trainer.add_callback(bs.callbacks.Transformers(trainer))`.

    It needs the trainer itself, since callbacks are told of neither batches nor errors.
    """

    def __init__(
        self,
        trainer: Any,
        folder: PathLike | None = None,
        *,
        layers_every: Interval = "auto",
        findings: bool = True,
        tokenizer: Any = None,
        show: Callable[[Any], Any] | None = None,
        on_fault: str = "pause",
        hooks: Iterable[Any] = (),
    ) -> None:
        tokenizer = _tokenizer_of(trainer) if tokenizer is None else tokenizer
        super().__init__(folder, layers_every, findings, tokenizer, show, on_fault, hooks)
        self._trainer, train = trainer, trainer.train
        trainer.pop_callback(Transformers)  # from a cell that is being run again

        def watched_step(training_step: Any, model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
            if (loop := self._loop) is None:
                return training_step(model, inputs, *args, **kwargs)
            loop.begin_step(inputs)
            loss = training_step(model, inputs, *args, **kwargs)
            shares = getattr(trainer, "current_gradient_accumulation_steps", None)
            loop.log({"loss": loss * (shares or trainer.args.gradient_accumulation_steps)})
            return loss

        @wraps(train)
        def watched_train(*args: Any, **kwargs: Any) -> Any:
            try:
                with patch_methods(trainer, training_step=partial(watched_step, trainer.training_step)):
                    return train(*args, **kwargs)
            except BaseException as error:
                self._close(error)
                raise

        trainer.train = watched_train

    def on_epoch_begin(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        if self._loop is None:
            if (loader := given.get("train_dataloader")) is None:
                loader = self._trainer.get_train_dataloader()
            self._open(self._trainer.model, loader, self._loss)
        if loop := self._loop:
            loop.begin_epoch((state.max_steps - state.global_step) * args.gradient_accumulation_steps)

    def on_substep_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if loop := self._loop:
            loop.end_step()

    on_step_end = on_substep_end

    def on_prediction_step(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        if loop := self._loop:
            done, loader = loop.session.evaluated, given.get("eval_dataloader")
            loop.session.note_evaluation(done[0] + 1 if done else 0, len(loader) if has_length(loader) else 0)

    def on_evaluate(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        if loop := self._loop:
            numbers = {
                name: value for name, value in given["metrics"].items() if isinstance(value, int | float)
            }
            loop.log({name: value for name, value in numbers.items() if not name.endswith(_NO_SCORES)})

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._close()

    on_train_begin = on_train_end  # `auto_find_batch_size` begins again, with a new loader

    def _loss(self, model: Any, batch: Any) -> Any:
        trainer = self._trainer
        # TRL's trainers add to their metrics in each call.
        own = {name: copy.deepcopy(vars(trainer)[name]) for name in _TRL_METRICS if name in vars(trainer)}
        with patch_methods(trainer, **own), trainer.compute_loss_context_manager():
            return trainer.compute_loss(model, trainer._prepare_inputs(batch))


def _tokenizer_of(trainer: Any) -> Any:
    """Finds the tokenizer that the trainer or its collator was given, perhaps inside a processor."""
    given = [getattr(trainer, "processing_class", None), vars(trainer).get("tokenizer")]
    given += [getattr(trainer.data_collator, name, None) for name in ("tokenizer", "processor")]
    tokenizers = (getattr(each, "tokenizer", each) for each in given)
    return next((each for each in tokenizers if hasattr(each, "decode")), None)
