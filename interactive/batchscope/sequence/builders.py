"""Builds a classifier or a tagger to suit its training data."""

import json
import math
import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import ConcatDataset, Subset

from ..data.rng import derive_seed, preserve_rng, seed_globals
from ..data.sources import source_of
from ..store.folder import RunFolder, RunFolderError
from ..task.spans import positive
from ..task.task import map_style
from ..utils.messages import counted, error_text, listed, one_of, say, warn
from .data import TextDataset, as_dataset, labels_in, tags_in
from .examples import Example, label_names
from .formats.vectors import read_vectors
from .models.design import Design
from .models.networks import POOLINGS, build_network
from .models.readers import ENCODERS, load_pretrained
from .ngrams import inverse_frequencies
from .segmenting import compounds_in
from .stages import Tokenise, Tokenizer, split
from .tags import is_bio
from .task import SequenceTask
from .vocabulary import Words, frequent_words

PathLike = str | os.PathLike[str]

_MOST_LINEAR_WEIGHTS = 2**21


def classifier(
    train: Any,
    val: Any = None,
    *,
    encoder: str = "cnn",
    pooling: str = "max",
    dense: int = 0,
    class_weights: str | Mapping[Any, float] | None = None,
    ngrams: bool = True,
    seed: int = 0,
    **options: Any,
) -> SequenceTask:
    """Builds a task that gives each text or pair a class, several classes or a number, as the data has them.

    Side features in the data go through a softplus layer of width `hidden`.

    Args:
        encoder: "lstm", "gru", "cnn", "transformer", or the name of a Hugging Face model.
        pooling: "last", "mean", "max" or "attention".
        dense: The width of a tanh layer after the pooling, if there is to be one.
        class_weights: "balanced", or a dict of some classes' weights in the loss.
        ngrams: Whether a linear model on TF-IDF features votes beside a network from scratch, on one class.
        seed: The seed of the initial weights.
        options: `embedding`, `hidden`, `layers`, `dropout`, `spelling`, `tokenizer`, `max_length`,
            `min_count`, `max_words`, `vectors` and `vocabulary`, as the manual's page on text describes.
    """
    one_of(pooling, POOLINGS, "`pooling`")
    head = {"model": "classifier", "pooling": pooling, "dense": positive(dense, "dense") if dense else 0}
    return _build_task(
        train, val, encoder, seed, head | {"class_weights": class_weights, "ngrams": ngrams}, **options
    )


def tagger(
    train: Any, val: Any = None, *, encoder: str = "lstm", crf: bool = True, seed: int = 0, **options: Any
) -> SequenceTask:
    """Builds a task that gives each token a tag.

    With BIO tags, the `crf` never starts an entity with `I-`. The other arguments are as for `classifier`.
    """
    return _build_task(train, val, encoder, seed, {"model": "tagger", "crf": bool(crf)}, **options)


def _build_task(
    train: Any, val: Any, encoder: str, seed: int, head: dict[str, Any], /, **options: Any
) -> SequenceTask:
    train, val = as_dataset(train), as_dataset(val)
    task = _assemble(train, val, encoder, seed, head | {"is_first_reading": False}, **options)
    task._is_balanced = head.get("class_weights") == "balanced"
    task._build_as_first = partial(_assemble_as_first, train, val, encoder, seed, head, options)
    return task


def _assemble_as_first(
    train: Any, val: Any, encoder: str, seed: int, head: dict[str, Any], options: Any
) -> SequenceTask:
    return _assemble(_as_first_read(train), _as_first_read(val), encoder, seed, head, **options)


def _as_first_read(data: Any) -> Any:
    if isinstance(data, Subset):
        return Subset(_as_first_read(data.dataset), data.indices)
    if isinstance(data, ConcatDataset):
        return ConcatDataset(list(map(_as_first_read, data.datasets)))
    return data._as_first_read() if isinstance(data, TextDataset) else data


def _assemble(
    train: Any,
    val: Any,
    encoder: str,
    seed: int,
    head: dict[str, Any],
    /,
    *,
    embedding: int = 128,
    hidden: int = 128,
    layers: int = 1,
    dropout: float | None = None,
    spelling: bool = True,
    tokenizer: Tokenizer | None = None,
    max_length: int = 512,
    min_count: int = 1,
    max_words: int | None = None,
    vectors: PathLike | None = None,
    vocabulary: PathLike | None = None,
    **unknown: Any,
) -> SequenceTask:
    """Builds the vocabulary, the model and the task. `head` has the classifier's or tagger's own settings."""
    if unknown:
        raise TypeError(f"bs.sequence.{head['model']} has no option {listed(list(map(repr, unknown)))}.")
    tokenise = Tokenise(tokenizer or split)
    max_length = positive(max_length, "max_length")
    examples = _tokenize_all(map_style(train, "train"), tokenise, head["model"])
    texts = [example.text[:max_length] for example in examples]
    words = frequent_words(texts, positive(min_count, "min_count"))
    design = Design(
        **head
        | {"ngrams": "{}"}
        | ({"classes": _tags(examples)} if head["model"] == "tagger" else _targets(examples, head)),
        pairs=any(train[index].second is not None for index in range(min(len(train), 100))),
        embedding=positive(embedding, "embedding"),
        hidden=positive(hidden, "hidden"),
        layers=positive(layers, "layers"),
        max_length=max_length,
        encoder=encoder,
        dropout=(0.4 if encoder in ENCODERS else 0.1) if dropout is None else float(dropout),
        spelling=bool(spelling),
        has_own_tokenizer=tokenizer is not None,
        vocabulary=json.dumps(words[: max_words and positive(max_words, "max_words")]),
        compounds=json.dumps([] if encoder in ENCODERS else compounds_in(words)),
        features=json.dumps(sorted({name for example in examples for name in example.features or ()})),
    )
    if (
        head.get("ngrams")
        and encoder in ENCODERS
        and design.label_type == "class"
        and not design.is_first_reading
    ):
        design = replace(
            design, ngrams=json.dumps(inverse_frequencies(texts, _MOST_LINEAR_WEIGHTS // len(design.classes)))
        )
    if vocabulary is not None:
        design = replace(design, **_saved_vocabulary(vocabulary))
    with preserve_rng():
        seed_globals(derive_seed(seed, "weights"))
        model = _build_network(design, vectors)
    task = SequenceTask(model, train, val, tokenise, list(map(len, texts)))
    task._vectors = None if vectors is None else os.fspath(vectors)
    return task


def _tokenize_all(train: Any, tokenise: Tokenise, model: str) -> list[Example]:
    """Tokenizes the training set, and checks that each example has the target that `model` needs."""
    examples, emptied = [], []
    for index in range(len(train)):
        example, source = train[index], source_of(train, index)
        if not isinstance(example, Example):
            raise TypeError(
                f"Items must be `Example`s, as bs.sequence.load and bs.sequence.dataset give, "
                f"not {type(example).__name__}."
            )
        if model == "tagger" and example.tags is None:
            raise ValueError(
                f"{source} has no tags. Is this data for bs.sequence.classifier? "
                'With a token on each line, load it with format="conll".'
            )
        if model == "classifier" and example.label is None and example.labels is None:
            raise ValueError(f"{source} has no label. Is this data for bs.sequence.tagger?")
        try:
            examples.append(tokenise(example))
        except Exception as error:
            raise ValueError(f"The tokenizer fails on {source}: {error_text(error)}") from error
        if example.text and not examples[-1].text:
            emptied.append(source)
    if emptied:
        warn(
            f"The tokenizer leaves nothing of {counted(len(emptied), 'text')}: {listed(emptied)}. "
            "Training goes on."
        )
    return examples


def _targets(examples: list[Example], head: dict[str, Any]) -> dict[str, Any]:
    """Returns what a classifier is to predict, as fields of a `Design`."""
    weights, labels = head["class_weights"], [each.label for each in examples]
    if any(isinstance(label, float) for label in labels) and not head.get("is_first_reading", True):
        if weights is not None:
            raise ValueError("The labels are numbers, which have no `class_weights`.")
        numbers = np.array(labels, float)
        scale = [float(numbers.mean()), float(numbers.std()) or 1.0]
        return {"classes": [], "label_type": "number", "scale": scale, "class_weights": []}
    is_multi_label, classes = any(each.labels is not None for each in examples), labels_in(examples)
    counted_names = Counter(name for each in examples for name in label_names(each))
    counts = np.array([counted_names[str(each)] for each in classes])
    if weights == "balanced":
        weights = (
            (len(examples) - counts).clip(min=1) / counts
            if is_multi_label
            else len(examples) / (len(classes) * counts)
        )
    elif weights is not None:
        weights = _given_weights(weights, list(map(str, classes)))
    return {
        "classes": classes,
        "label_type": "multi_label" if is_multi_label else "class",
        "class_weights": [] if weights is None else list(map(float, weights)),
    }


def _given_weights(given: Any, classes: list[str]) -> list[float]:
    if not isinstance(given, Mapping) or not all(
        isinstance(each, Real) and 0 <= float(each) < math.inf for each in given.values()
    ):
        raise ValueError(
            f'`class_weights` must be "balanced", or a dict of weights from 0 up, not {given!r}.'
        )
    by_name = {str(name): weight for name, weight in given.items()}
    if unknown := by_name.keys() - set(classes):
        raise ValueError(f"`class_weights` has {min(unknown)!r}, but the classes are: {listed(classes, 10)}.")
    return [by_name.get(name, 1.0) for name in classes]


def _tags(examples: list[Example]) -> list[Any]:
    """Returns a tagger's classes, "O" first. With BIO tags, each kind of entity also gets its `B-` tag."""
    tags = set(tags_in(examples))
    if is_bio(tags):
        tags |= {"O", *("B" + tag[1:] for tag in tags if tag != "O")}
    return sorted(tags, key=lambda tag: (tag != "O", tag[1:], tag) if is_bio([tag]) else (True, tag, ""))


def _saved_vocabulary(folder: PathLike) -> dict[str, Any]:
    """Returns the vocabulary, features and classes of the run in `folder`, as fields of a `Design`."""
    (run := RunFolder(Path(folder))).settings()
    saved = run.checkpoints.chosen("last")["task"]
    if "vocabulary" not in saved:
        raise RunFolderError(f"The run in {run.path} has no vocabulary: it trained no classifier or tagger.")
    return {
        name: saved[name]
        for name in ("vocabulary", "features", "classes", "ngrams", "scale", "class_weights")
        if name in saved
    }


def _build_network(design: Design, vectors: PathLike | None) -> Any:
    """Builds the model, with a pretrained encoder or pretrained word vectors if either is asked for."""
    if design.encoder not in ENCODERS:
        if vectors is not None:
            raise ValueError("A Hugging Face encoder has its own word vectors, so `vectors` can't be given.")
        encoder, settings, pieces = load_pretrained(design.encoder)
        return build_network(replace(design, pretrained=settings, vocabulary=pieces), encoder)
    if vectors is None:
        return build_network(design)
    ids = Words(json.loads(design.vocabulary), spelling=False).ids
    found, size = read_vectors(Path(vectors).expanduser(), ids)
    model: Any = build_network(replace(design, embedding=size))
    with torch.no_grad():
        rows = torch.from_numpy(np.stack(list(found.values())))
        model.reader.words.weight[[ids[word] for word in found]] = rows
    say(f"{vectors}: vectors of size {size} for {len(found):,} of {counted(len(ids), 'word')}.")
    return model
