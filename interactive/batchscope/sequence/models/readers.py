"""The modules that turn token ids into a state for each token: from scratch, or with a pretrained encoder."""

import json
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ..vocabulary import PAD, SPELLINGS, UNKNOWN
from .design import Design
from .encoders import Convolutional, Recurrent, Transformer

ENCODERS: dict[str, Callable[..., Any]] = {
    "lstm": partial(Recurrent, nn.LSTM),
    "gru": partial(Recurrent, nn.GRU),
    "cnn": Convolutional,
    "transformer": Transformer,
}
_WORD_DROPOUT = 0.1


class WordDropout(nn.Module):
    """Replaces some words with the unknown id in training, so that the model learns what to do with one."""

    def forward(self, ids: Tensor) -> Tensor:
        if not self.training:
            return ids
        is_dropped = torch.rand(ids.shape, device=ids.device) < _WORD_DROPOUT
        return ids.masked_fill(is_dropped & (ids != PAD), UNKNOWN)


class WordReader(nn.Module):
    """Word and spelling embeddings, followed by an encoder that is trained from scratch."""

    def __init__(self, design: Design) -> None:
        super().__init__()
        self.forget, self.words = WordDropout(), nn.Embedding(len(design.words), design.embedding, PAD)
        self.spelling = nn.Embedding(SPELLINGS, design.embedding, PAD) if design.spelling else None
        with torch.no_grad():
            self.words.weight.mul_(0.1)
            if self.spelling is not None:
                self.spelling.weight.zero_()  # so that a spelling which training never saw adds nothing
        self.segments = nn.Embedding(5, design.embedding, PAD) if design.pairs else None
        self.dropout = nn.Dropout(design.dropout)
        self.encoder = ENCODERS[design.encoder](design.embedding, design.hidden, design.layers)
        self.size = self.encoder.size

    def forward(self, inputs: dict[str, Tensor], mask: Tensor) -> Tensor:
        states = self.words(self.forget(inputs["ids"]))  # (B, T, embedding)
        if self.spelling is not None:
            states = states + self.spelling(inputs["spelling"]).sum(dim=2)
        if self.segments is not None:
            states = states + 0.1 * self.segments(inputs["segments"])  # on the scale of the words
        return self.encoder(self.dropout(states), mask)


class PretrainedReader(nn.Module):
    """A Hugging Face encoder, which gives each token the state of its first subword piece."""

    def __init__(self, encoder: Any) -> None:
        super().__init__()
        self.pretrained, self.size = encoder.train(), encoder.config.hidden_size

    def forward(self, inputs: dict[str, Tensor], _mask: Tensor) -> Tensor:
        has_types = "piece_types" in inputs and getattr(self.pretrained.config, "type_vocab_size", 0) > 1
        types = {"token_type_ids": inputs["piece_types"]} if has_types else {}
        output = self.pretrained(input_ids=inputs["pieces"], attention_mask=inputs["piece_mask"], **types)
        states = output.last_hidden_state
        return states.gather(1, inputs["starts"][..., None].expand(-1, -1, self.size))  # (B, T, size)


def load_pretrained(name: str) -> tuple[Any, str, str]:
    """Loads a Hugging Face encoder, and returns it with its configuration and its tokenizer as JSON.

    The model can be built again from those two, with no download.
    """
    transformers = _transformers(name)
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(
            name, add_prefix_space=True, trust_remote_code=False
        )
        encoder = transformers.AutoModel.from_pretrained(name, trust_remote_code=False).float()
    except (OSError, ValueError) as error:
        raise ValueError(
            f"`encoder` must be one of {', '.join(map(repr, ENCODERS))}, or a Hugging Face model. "
            f"{name!r} could not be fetched: {str(error).splitlines()[0]}"
        ) from error
    pieces = tokenizer.backend_tokenizer
    pieces.no_padding()
    pieces.enable_truncation(
        min(tokenizer.model_max_length, getattr(encoder.config, "max_position_embeddings", 512))
    )
    settings = json.loads(encoder.config.to_json_string())
    for key in ("transformers_version", "_name_or_path"):
        settings.pop(key, None)
    return encoder, json.dumps(settings), pieces.to_str()


def random_encoder(design: Design) -> Any:
    """Builds the design's Hugging Face encoder with random weights, for a checkpoint to fill."""
    transformers = _transformers(design.encoder)
    config = transformers.AutoConfig.for_model(**json.loads(design.pretrained))
    return transformers.AutoModel.from_config(config, trust_remote_code=False).float()


def _transformers(name: str) -> Any:
    """Imports `transformers`, or raises an error that says how to install it."""
    try:
        import transformers
    except ImportError as error:
        raise ImportError(
            f"The encoder {name!r} is none of {', '.join(map(repr, ENCODERS))}. "
            "For one from Hugging Face: pip install transformers"
        ) from error
    return transformers
