"""`seq2seq`, and the task that it builds."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch.nn.functional as F
from torch import Tensor

from ...task.evaluation import Batches
from ...task.options import Recipe
from ...task.spans import positive
from ...task.task import map_style
from ...utils.messages import one_of, say, shortened
from ...utils.transfers import to_host
from .. import pretrained
from ..data import as_dataset
from ..generating import GeneratingTask, adamw_recipe, seeded
from ..stages import NO_TARGET
from ..symbols import END
from .metrics import has_sacrebleu, text_scores
from .pairs import UNITS, Pairs, likely_units, symbols_of
from .translator import MARGIN, Seq2SeqModel

_SIZES = {"hidden": 192, "layers": 2, "dropout": 0.3}
_MOST_WORDS = 30_000  # of either side
_LABEL_SMOOTHING = 0.1
_PREVIEWS = 4  # of those that are right, and of those that are wrong


def seq2seq(
    train: Any,
    val: Any = None,
    *,
    model: Any = None,
    lora: pretrained.LoRA = None,
    tokenizer: Any = None,
    prefix: str = "",
    beams: int = 1,
    max_length: int = 256,
    units: str | Sequence[str] | None = None,
    hidden: int | None = None,
    layers: int | None = None,
    dropout: float | None = None,
    seed: int = 0,
) -> "Seq2SeqTask":
    """Builds a task that turns each text into its label, which is a text too.

    Args:
        model: A Hugging Face encoder and decoder, by its name or loaded. Left out, it is an LSTM with
            attention, from scratch.
        lora, tokenizer: As for `language_model`.
        prefix: What a pretrained model gets before each source, such as T5's "summarize: ".
        beams: The width of the search in evaluation, and the default of `generate`.
        max_length: The most tokens of a source, and of a target.
        units: "characters" or "words", or one for the source and one for the target. Left out, it is guessed.
        hidden, layers, dropout: Those of the model from scratch.
        seed: The seed of the initial weights.
    """
    train = Pairs(map_style(as_dataset(train), "train"))
    pairs = [train[index] for index in range(len(train))]
    own = {"units": units, "hidden": hidden, "layers": layers, "dropout": dropout}
    own = {name: value for name, value in own.items() if value is not None}
    description = {
        "model": "seq2seq",
        "beams": positive(beams, "beams"),
        "max_length": positive(max_length, "max_length"),
    }
    with seeded(seed):
        if model is None or model == "lstm":
            if lora or tokenizer or prefix:
                raise ValueError(
                    '`lora`, `tokenizer` and `prefix` are for a pretrained model, such as model="t5-small".'
                )
            description |= _from_scratch(pairs, **(_SIZES | own))
            network, tokenizer = Seq2SeqModel._build(description)
        elif own:
            raise ValueError(f"`{next(iter(own))}` is for a model from scratch, not for a pretrained one.")
        else:
            network, tokenizer = pretrained.load(model, tokenizer, "Seq2SeqLM", lora)
            description |= {"prefix": prefix, **pretrained.describe(network, tokenizer)}
    generator = Seq2SeqModel(network, tokenizer, description)
    encoded = map(generator._encode(), pairs)
    lengths = [(len(each["input_ids"]), len(each["labels"])) for each in encoded]
    description["growth"] = 1.5 * max(target / (source + MARGIN) for source, target in lengths)
    if val is not None and not has_sacrebleu():
        say("For BLEU and chrF among the scores: pip install sacrebleu")
    task = Seq2SeqTask(generator, train, val)
    task._lengths = list(map(sum, lengths))
    return task


def _from_scratch(
    pairs: list[dict[str, str]], hidden: Any, layers: Any, dropout: Any, units: Any = None
) -> dict[str, Any]:
    """Describes the model. Its vocabulary begins with the targets' symbols, which alone it can give."""
    sides = [[pair[side] for pair in pairs] for side in ("source", "target")]
    if units is None:
        units = list(map(likely_units, sides))
        say(f"Sources are split into {units[0]}, and targets into {units[1]}. `units=` changes that.")
    units = [one_of(each, UNITS, "`units`") for each in ([units] * 2 if isinstance(units, str) else units)]
    if len(units) != 2:
        raise ValueError("`units` must be one name, or one for the source and one for the target.")
    sources, targets = (
        _commonest(symbol for text in texts for symbol in symbols_of(text, unit, is_source))
        for texts, unit, is_source in zip(sides, units, (True, False), strict=True)
    )
    return {
        "network": "lstm",
        "units": units,
        "hidden": positive(hidden, "hidden"),
        "layers": positive(layers, "layers"),
        "dropout": float(dropout),
        "targets": END + 1 + len(targets),
        "vocabulary": json.dumps(list(dict.fromkeys(targets + sources))),
    }


def _commonest(symbols: Iterable[str]) -> list[str]:
    return sorted(symbol for symbol, _ in Counter(symbols).most_common(_MOST_WORDS))


def smoothed_loss(model: Any, batch: Mapping[str, Tensor]) -> Tensor:
    logits = model(batch["input_ids"], batch["decoder_input_ids"])  # (B, T, targets)
    return F.cross_entropy(logits.flatten(0, 1), batch["labels"].flatten(), label_smoothing=_LABEL_SMOOTHING)


def fine_tuning_loss(model: Any, batch: Mapping[str, Tensor]) -> Tensor:
    return model(**batch, use_cache=False).loss


class Seq2SeqTask(GeneratingTask):
    """An encoder and decoder with its data, optimizer, scores and samples of its output."""

    def __init__(self, generator: Seq2SeqModel, train: Pairs, val: Any) -> None:
        super().__init__(
            generator,
            train,
            fine_tuning_loss if generator._is_pretrained else smoothed_loss,
            val=None if val is None else self._dataset_for(val),
            transforms=[generator._encode()],
            val_transforms=[generator._encode()],
            evaluate=self._evaluate,
            best=None if val is None else ("cer", "min"),
        )
        self._results: list[tuple[dict[str, str], str]] = []  # of the newest evaluation: each pair and output

    def recipe(self) -> Recipe:
        if "pretrained" in self._description:
            return adamw_recipe(1e-3 if self._has_lora else 3e-4, weight_decay=0)
        return adamw_recipe(1e-2, weight_decay=0.2)

    def preview(self, batches: Iterable[Any]) -> Mapping[str, Any]:
        """Returns some wrong and some right outputs of the evaluation that has just run."""
        results = self._results
        if self.val is None:
            pairs = [self.train[index] for index in range(min(len(self.train), _PREVIEWS))]
            results = list(
                zip(pairs, self._generator.generate([each["source"] for each in pairs]), strict=True)
            )
        lines = []
        for is_right in (False, True):
            some = [
                (pair, output)
                for pair, output in results
                if (output.split() == pair["target"].split()) == is_right
            ]
            for pair, output in some[:: max(len(some) // _PREVIEWS, 1)][:_PREVIEWS]:
                source, target, output = (
                    shortened(each, 200) for each in (pair["source"], pair["target"], output)
                )
                lines.append(
                    f"✓ {source} → {output}" if is_right else f"✗ {source} → {output}\n  expected {target}"
                )
        return {"samples": "\n".join(lines)}

    def answer(self, text: str) -> str:
        return self._generator.generate(text)[0]

    def _dataset_for(self, data: Any) -> Pairs:
        return data if isinstance(data, Pairs) else Pairs(map_style(as_dataset(data), "val"))

    def _resume_as(self, saved: Mapping[str, Any]) -> None:
        super()._resume_as(saved)
        # It follows from the data, in which a line may have been fixed.
        self._description["growth"] = saved.get("growth", self._description["growth"])

    def _evaluate(self, model: Any, batches: Batches) -> dict[str, float]:
        generator, results, total, tokens = self._generator, list[tuple[dict[str, str], str]](), 0.0, 0
        for batch in batches:
            found = generator._search(batch["input_ids"], batch["attention_mask"])
            ids, loss, count = to_host((found, self.loss(model, batch), (batch["labels"] != NO_TARGET).sum()))
            total, tokens = total + float(loss) * int(count), tokens + int(count)
            pairs = (batches.dataset[sample.index] for sample in batches.samples)
            results += zip(pairs, generator._texts(ids), strict=True)
        self._results = results
        if not results:
            return {}
        references = [pair["target"] for pair, _ in results]
        return {"val_loss": total / tokens} | text_scores([output for _, output in results], references)
