"""A text model's configuration, which its checkpoints store."""

import json
from dataclasses import dataclass, field
from functools import cached_property

from ..examples import Label
from ..ngrams import Ngrams
from ..segmenting import Segmenter
from ..stages import Encode
from ..vocabulary import Pieces, Words


@dataclass(frozen=True, kw_only=True)
class Design:
    """All that is needed to build the same model again, and to encode text for it."""

    model: str  # "classifier" or "tagger"
    classes: list[Label]
    encoder: str
    embedding: int
    hidden: int
    layers: int
    dropout: float
    spelling: bool
    max_length: int
    pooling: str = ""
    dense: int = 0
    crf: bool = False
    has_own_tokenizer: bool = False
    pairs: bool = False
    label_type: str = "class"  # of a classifier; also "number" or "multi_label"
    scale: list[float] = field(default_factory=lambda: [0.0, 1.0])  # the numbers' mean and standard deviation
    class_weights: list[float] = field(default_factory=list)
    is_first_reading: bool = True  # the run began in format 1, and reads its data as that did
    # As JSON: the words or the pretrained tokenizer; the side features' names; the pretrained configuration.
    # A checkpoint loads one string far faster than a list.
    vocabulary: str = field(repr=False)
    features: str = field(default="[]", repr=False)
    ngrams: str = field(default="{}", repr=False)  # each one's IDF
    pretrained: str = field(default="", repr=False)
    compounds: str = field(
        default="[]", repr=False
    )  # as `segmenting` needs them, beside a pretrained tokenizer

    @cached_property
    def words(self) -> Words | Pieces:
        """The vocabulary, parsed from its JSON."""
        if self.pretrained:
            return Pieces(self.vocabulary)
        return Words(json.loads(self.vocabulary), self.spelling)

    @cached_property
    def tf_idf(self) -> Ngrams:
        return Ngrams(json.loads(self.ngrams))

    @cached_property
    def segmenter(self) -> Segmenter:
        """The tokenizer that splits a string as the training texts were split."""
        return Segmenter(json.loads(self.compounds if self.pretrained else self.vocabulary))

    def encode(self, strict: bool = False) -> Encode:
        """Returns the `Encode` stage for this model."""
        features = json.loads(self.features)
        label_type = "tags" if self.model == "tagger" else self.label_type
        return Encode(
            self.words, self.classes, features, self.max_length, label_type, self.pairs, strict, self.tf_idf
        )
