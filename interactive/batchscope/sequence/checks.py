"""The checks of labels and tokens that `bs.check` adds for text."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice, pairwise
from pathlib import PurePath
from typing import Any

from ..data.sources import innermost, source_of
from ..utils.errors import try_user_code
from ..utils.fault import Fault
from ..utils.messages import listed, shortened
from ..utils.sample_ref import SampleRef
from .examples import Example, label_names, whole_text
from .stages import Encoded
from .tags import may_follow

Splits = Mapping[str, Any]  # each split's dataset
Examples = dict[SampleRef, Example]

_MAX_UNKNOWN_SHARE = 0.3
_MAX_NOTES = 5


def check_labels(splits: Splits) -> Iterator[Fault]:
    """Warns of misspelt labels, duplicate texts, invalid tags, and labels that training lacks."""
    examples = dict(_read(splits))
    are_numbers = any(isinstance(example.label, float) for example in examples.values())
    yield from () if are_numbers else _misspelt_labels(splits, examples)
    yield from _duplicates(examples)
    if invalid := {sample: why for sample, example in examples.items() if (why := _invalid_tag(example))}:
        headline = "a tag continues an entity that has not begun, so it is taken to begin one"
        yield _warning("tags", headline, invalid, (f"{sample}: {why}" for sample, why in invalid.items()))
    labels = {sample: set(label_names(example)) for sample, example in examples.items()}
    known = {name for sample in labels if sample.split == "train" for name in labels[sample]}
    if not are_numbers and (lacking := set().union(*labels.values()) - known):
        headline = f"the training set lacks the validation set's {listed(sorted(lacking))}"
        yield _warning("unseen", headline, (sample for sample in labels if labels[sample] & lacking))


def check_tokens(splits: Splits, encode: Callable[[Example], Encoded], unknown: int) -> Iterator[Fault | str]:
    """Reports each split's share of unknown tokens, and warns of texts that `max_length` cuts."""
    for split, dataset in splits.items():
        cut, tokens, unknowns = {}, 0, Counter[str]()
        for sample, encoded in _read({split: dataset}, encode):
            words, ids = encoded.written.tokens, encoded.inputs["ids"].tolist()
            tokens += len(ids)
            unknowns.update(word for word, number in zip(words, ids, strict=False) if number == unknown)
            if len(ids) < len(words):
                cut[sample] = f"{sample} keeps {len(ids):,} of its {len(words):,} tokens"
        share = unknowns.total() / max(tokens, 1)
        yield f"{share:.1%} of the tokens in {split} are unknown."
        if share > _MAX_UNKNOWN_SHARE:
            note = f"the commonest are {', '.join(word for word, _ in unknowns.most_common(8))}"
            yield _warning("unknown", f"{share:.0%} of the tokens in {split} are unknown", (), [note])
        if cut:
            headline = f"texts in {split} are longer than `max_length`, and are cut"
            yield _warning("cut", headline, cut, cut.values())


def _read(splits: Splits, transform: Callable[[Any], Any] = lambda item: item) -> Iterator[Any]:
    """Yields each sample's reference and transformed item. The general check reports those that raise."""
    for split, dataset in splits.items():
        for index in range(len(dataset)):
            with try_user_code():
                yield SampleRef(index, source_of(dataset, index), split), transform(dataset[index])


def _duplicates(examples: Examples) -> Iterator[Fault]:
    """Warns of texts that occur with different labels, and of texts that are in both splits."""
    by_text = defaultdict(list)
    for sample, example in examples.items():
        if text := " ".join(whole_text(example).split()).casefold():
            by_text[text].append(sample)
    conflicting, conflict_notes, shared, shared_notes = [], [], [], []
    for text, samples in by_text.items():
        labels = [" ".join(label_names(examples[sample])) for sample in samples]
        if len(set(labels)) > 1:
            conflicting += samples
            conflict_notes.append(f"{shortened(text, 80)!r} is {listed(labels)}")
        if len({sample.split for sample in samples}) > 1:
            shared += [sample for sample in samples if sample.split == "val"]
            places = [PurePath(sample.source).name for sample in samples]
            shared_notes.append(f"{shortened(text, 80)!r} is at {listed(places, 3)}")
    if conflicting:
        yield _warning("conflict", "the same text has different labels", conflicting, conflict_notes)
    if shared:
        yield _warning("shared", "validation texts are in the training set too", shared, shared_notes)


def _misspelt_labels(splits: Splits, examples: Examples) -> Iterator[Fault]:
    """Warns of labels that differ only in case, spaces or underscores."""
    groups: defaultdict[str, defaultdict[str, list[SampleRef]]] = defaultdict(lambda: defaultdict(list))
    for sample, example in examples.items():
        home, index = innermost(splits[sample.split], sample.index)
        as_written = example.tags is None and example.labels is None and hasattr(home, "written_label")
        for name in [home.written_label(index)] if as_written else set(label_names(example)):
            groups[re.sub(r"[\s_]", "", name.casefold())][name].append(sample)
    for spellings in (group for group in groups.values() if len(group) > 1):
        usual, *rare = sorted(spellings, key=lambda name: -len(spellings[name]))
        counts = " and ".join(f"{name!r} ({len(spellings[name]):,})" for name in (usual, *rare))
        note = "each is a class of its own"
        if len({name.strip() for name in spellings}) == 1:
            note = "spaces around a label are ignored, so they are one class"
        samples = (sample for name in rare for sample in spellings[name])
        yield _warning("spelling", f"labels differ only in case or spaces: {counts}", samples, [note])


def _invalid_tag(example: Example) -> str:
    """Describes the first tag that continues no entity. The result is empty if there is none."""
    for place, (previous, tag) in enumerate(pairwise(["", *(example.tags or ())])):
        if not may_follow(previous, tag):
            return f"token {place + 1} ({example.text[place]!r}) is {tag}, after {previous or 'nothing'}"
    return ""


def _warning(kind: str, headline: str, samples: Iterable[SampleRef], notes: Iterable[str] = ()) -> Fault:
    notes = tuple(islice(notes, _MAX_NOTES))
    return Fault(kind=kind, severity="warning", headline=headline, samples=tuple(samples), notes=notes)
