"""A text model's configuration, which its checkpoints store."""

import json
from dataclasses import dataclass, field
from functools import cached_property

from ..examples import Label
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
    # As JSON: the words or the pretrained tokenizer; the side features' names; the pretrained configuration.
    # A checkpoint loads one string far faster than a list.
    vocabulary: str = field(repr=False)
    features: str = field(default="[]", repr=False)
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
    def segmenter(self) -> Segmenter:
        """The tokenizer that splits a string as the training texts were split."""
        return Segmenter(json.loads(self.compounds if self.pretrained else self.vocabulary))

    def encode(self, strict: bool = False) -> Encode:
        """Returns the `Encode` stage for this model."""
        features = json.loads(self.features)
        return Encode(self.words, self.classes, features, self.max_length, self.model == "tagger", strict)
