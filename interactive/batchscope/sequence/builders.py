"""Builds a classifier or a tagger to suit its training data."""

import json
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..data.rng import derive_seed, preserve_rng, seed_globals
from ..data.sources import source_of
from ..store.folder import RunFolder, RunFolderError
from ..task.spans import positive
from ..task.task import map_style
from ..utils.messages import counted, error_text, listed, one_of, say, warn
from .data import labels_in, tags_in
from .examples import Example
from .formats.vectors import read_vectors
from .models.design import Design
from .models.networks import POOLINGS, build_network
from .models.readers import ENCODERS, load_pretrained
from .segmenting import compounds_in
from .stages import Tokenise, Tokenizer, split
from .tags import is_bio
from .task import SequenceTask
from .vocabulary import Words, frequent_words

PathLike = str | os.PathLike[str]


def classifier(
    train: Any,
    val: Any = None,
    *,
    encoder: str = "cnn",
    pooling: str = "max",
    dense: int = 0,
    seed: int = 0,
    **options: Any,
) -> SequenceTask:
    """Builds a task that gives each text a class.

    Side features in the data go through a softplus layer of width `hidden`.

    Args:
        encoder: "lstm", "gru", "cnn", "transformer", or the name of a Hugging Face model.
        pooling: "last", "mean", "max" or "attention".
        dense: The width of a tanh layer after the pooling, if there is to be one.
        seed: The seed of the initial weights.
        options: `embedding`, `hidden`, `layers`, `dropout`, `spelling`, `tokenizer`, `max_length`,
            `min_count`, `max_words`, `vectors` and `vocabulary`, as the manual's page on text describes.
    """
    one_of(pooling, POOLINGS, "`pooling`")
    head = {"model": "classifier", "pooling": pooling, "dense": positive(dense, "dense") if dense else 0}
    return _build_task(train, val, encoder, seed, head, **options)


def tagger(
    train: Any, val: Any = None, *, encoder: str = "lstm", crf: bool = True, seed: int = 0, **options: Any
) -> SequenceTask:
    """Builds a task that gives each token a tag.

    With BIO tags, the `crf` never starts an entity with `I-`. The other arguments are as for `classifier`.
    """
    return _build_task(train, val, encoder, seed, {"model": "tagger", "crf": bool(crf)}, **options)


def _build_task(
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
        **head,
        embedding=positive(embedding, "embedding"),
        hidden=positive(hidden, "hidden"),
        layers=positive(layers, "layers"),
        max_length=max_length,
        classes=_tags(examples) if head["model"] == "tagger" else labels_in(examples),
        encoder=encoder,
        dropout=(0.4 if encoder in ENCODERS else 0.1) if dropout is None else float(dropout),
        spelling=bool(spelling),
        has_own_tokenizer=tokenizer is not None,
        vocabulary=json.dumps(words[: max_words and positive(max_words, "max_words")]),
        compounds=json.dumps([] if encoder in ENCODERS else compounds_in(words)),
        features=json.dumps(sorted({name for example in examples for name in example.features or ()})),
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
        if model == "classifier" and example.label is None:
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
    return {name: saved[name] for name in ("vocabulary", "features", "classes")}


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
