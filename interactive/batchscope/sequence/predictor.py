"""The object that `bs.load_model` returns for a classifier or a tagger, and its predictions."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from ..data.rng import preserve_rng
from ..utils.pytree import tree_map
from .examples import Example, Label
from .formats.rows import TextRow
from .models.design import Design
from .models.networks import Classifier, Tagger, build_network
from .reading import Reading
from .stages import TextBatch, Tokenise, Tokenizer, pad
from .tags import Entity, entities, is_bio, repaired

_BATCH_SIZE = 64


@dataclass(frozen=True)
class Classified:
    """A classifier's prediction for one text."""

    label: Label
    score: float
    scores: dict[Label, float]  # every class's probability, the likeliest first


@dataclass(frozen=True)
class Labelled:
    """A multi-label classifier's prediction for one text."""

    labels: list[Label]  # those with a probability above a half
    scores: dict[Label, float]  # every class's probability, the likeliest first


@dataclass(frozen=True)
class Tagged:
    """A tagger's prediction for one text."""

    tokens: list[str]
    tags: list[str]

    @property
    def entities(self) -> list[Entity]:
        """The entities that the tags mark, each with its `kind` and its tokens' `start` and `stop`."""
        return entities(self.tags)


class Predictor:
    """A trained classifier or tagger, ready to predict.

    `model` is the torch module, in eval mode and on the CPU until it is moved.
    """

    def __init__(self, model: Classifier | Tagger) -> None:
        self.model, self.classes = model, list(model.design.classes)
        self._encode = model.design.encode()

    @property
    def tokenise(self) -> Tokenise:
        return Tokenise(self.model.design.segmenter)

    @classmethod
    def load(cls, description: Mapping[str, Any], weights: Mapping[str, Any]) -> "Predictor":
        """Builds the model from a checkpoint's description of its task, and loads the weights."""
        with preserve_rng():
            model = build_network(Design(**description)).eval()
        model.load_state_dict(weights)
        return cls(model)

    def __repr__(self) -> str:
        design = self.model.design
        return f"<Predictor: a {design.model} on {design.encoder}, {len(self.classes)} classes>"

    def predict(
        self,
        texts: str | Iterable[Any],
        features: Iterable[Any] | None = None,
        *,
        tokenizer: Tokenizer | None = None,
    ) -> list[Any]:
        """Returns a prediction for each text, which is a string, a list of tokens, a pair or an `Example`.

        A regression's prediction is a float.

        Args:
            features: Each text's side features.
            tokenizer: The one that training was given, if any. A run's folder holds no code.
        """
        return self.answers(self._tokenised(texts, features, tokenizer))

    def encode(
        self,
        texts: str | Iterable[Any],
        features: Iterable[Any] | None = None,
        *,
        tokenizer: Tokenizer | None = None,
    ) -> dict[str, np.ndarray]:
        """Returns the inputs of the exported model for those texts. The arguments are those of `predict`."""
        batch = pad(list(map(self._encode, self._tokenised(texts, features, tokenizer))))
        return {name: values.numpy() for name, values in (batch.inputs | {"lengths": batch.lengths}).items()}

    def export(self, file: str | os.PathLike[str]) -> None:
        """Writes a classifier as ONNX, for any batch size and any length. `encode` gives its inputs."""
        from .export import export

        if not isinstance(self.model, Classifier):
            raise TypeError("Only a classifier can be exported, and not a tagger.")
        # Each axis must be longer than 1 here, to stay free.
        words = [*list(json.loads(self.model.design.ngrams))[:9], *"abcdefg"]
        texts = [
            Example(words[:count], second="a b" if self.model.design.pairs else None) for count in (5, 7, 3)
        ]
        for example in texts:
            example.features = dict.fromkeys(self._encode.features[:4], 1.0)
        export(self.model, self.encode(texts, tokenizer=str.split), file)

    def _tokenised(
        self, texts: Any, features: Iterable[Any] | None, tokenizer: Tokenizer | None
    ) -> list[Example]:
        design, texts = self.model.design, [texts] if isinstance(texts, str) else list(texts)
        sides = [None] * len(texts) if features is None else list(features)
        if len(sides) != len(texts):
            raise ValueError(f"There are {len(texts):,} texts, but features for {len(sides):,}.")
        if design.pairs and any(isinstance(text, str) for text in texts):
            raise ValueError("This model was trained on pairs of texts, so it takes a list of pairs.")
        reading = Reading(design.pairs, "class")
        examples = [
            text if isinstance(text, Example) else reading.example(TextRow(0, text, None, side))
            for text, side in zip(texts, sides, strict=True)
        ]
        if (
            design.has_own_tokenizer
            and not tokenizer
            and any(isinstance(each.text, str) for each in examples)
        ):
            raise ValueError(
                "This model was trained with a tokenizer of its own. Give it as `tokenizer=`, or give tokens."
            )
        unlabelled = (replace(each, label=None, labels=None) for each in examples)
        return list(map(Tokenise(tokenizer) if tokenizer else self.tokenise, unlabelled))

    @torch.no_grad()
    def answers(self, tokenised: Sequence[Example]) -> list[Any]:
        """Returns a prediction for each example that is already tokenized."""
        if isinstance(model := self.model, Tagger):
            return self._tagged(model, [list(example.text) for example in tokenised])
        return [
            self._answer(row) for batch in self._batches(tokenised) for row in model.scores(batch).tolist()
        ]

    def _answer(self, scores: list[float]) -> Classified | Labelled | float:
        if (label_type := self.model.design.label_type) == "number":
            return scores[0]
        ranked = dict(sorted(zip(self.classes, scores, strict=True), key=lambda pair: -pair[1]))
        if label_type == "multi_label":
            return Labelled([name for name, score in ranked.items() if score > 0.5], ranked)
        return Classified(*next(iter(ranked.items())), ranked)

    def _tagged(self, model: Tagger, texts: list[list[str]]) -> list[Tagged]:
        """Tags each text. One that is longer than `max_length` is tagged in chunks."""
        tags: list[list[str]] = [[] for _ in texts]
        while unfinished := [place for place, tokens in enumerate(texts) if len(tags[place]) < len(tokens)]:
            chunks = [texts[place][len(tags[place]) :][: model.design.max_length] for place in unfinished]
            batches = self._batches(list(map(Example, chunks)))
            predicted = (row for batch in batches for row in model.tags(batch))
            for place, more in zip(unfinished, predicted, strict=True):
                tags[place] += more or ["O"]
        fix = repaired if is_bio(map(str, self.classes)) else list
        return [Tagged(tokens, fix(own)) for tokens, own in zip(texts, tags, strict=True)]

    def _batches(self, examples: Sequence[Example]) -> Iterator[TextBatch]:
        device = self.model.head.weight.device
        for first in range(0, len(examples), _BATCH_SIZE):
            batch = pad(list(map(self._encode, examples[first : first + _BATCH_SIZE])))
            yield tree_map(lambda leaf: leaf.to(device) if isinstance(leaf, torch.Tensor) else leaf, batch)
