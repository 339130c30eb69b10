"""All that is needed to build the same network again, and to read text for it."""

import json
from dataclasses import dataclass, field
from functools import cached_property

from ..examples import Label
from ..stages import Encode
from ..vocabulary import Pieces, Vocabulary, Words


@dataclass(frozen=True, kw_only=True)
class Design:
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
    vocabulary: str = field(repr=False)
    features: str = field(default="[]", repr=False)
    pretrained: str = field(default="", repr=False)

    @cached_property
    def words(self) -> Vocabulary:
        return (
            Pieces(self.vocabulary) if self.pretrained else Words(json.loads(self.vocabulary), self.spelling)
        )

    def encode(self, strict: bool = False) -> Encode:
        return Encode(
            self.words,
            self.classes,
            json.loads(self.features),
            self.max_length,
            self.model == "tagger",
            strict,
        )
