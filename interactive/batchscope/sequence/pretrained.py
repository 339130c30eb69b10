"""Loads Hugging Face models that generate, and describes them so that a run's folder can rebuild them."""

import copy
import json
import os
from collections.abc import Mapping
from typing import Any

from torch import nn

from ..task.spans import positive
from ..utils.extras import require

LoRA = bool | int | Mapping[str, Any] | Any  # or a peft.LoraConfig

_RANK = 8
_TOKENS = ("bos_token", "eos_token", "unk_token", "pad_token")
# These are all that is taken from a folder: others name modules to import, or kernels to fetch.
_OF_LORA = [
    "r",
    "lora_alpha",
    "lora_dropout",
    "target_modules",
    "exclude_modules",
    "target_parameters",
    "bias",
    "lora_bias",
    "use_rslora",
    "use_dora",
    "modules_to_save",
    "fan_in_fan_out",
    "rank_pattern",
    "alpha_pattern",
    "layers_to_transform",
    "layers_pattern",
    "trainable_token_indices",
    "task_type",
    "base_model_name_or_path",
]
_NOT_OF_A_MODEL = ("implementation", "auto_map", "transformers_version", "quantization_config", "kernel")


def load(model: Any, tokenizer: Any, kind: str, lora: LoRA) -> tuple[Any, Any]:
    """Returns the model, ready to train, and a copy of its tokenizer that can pad.

    Args:
        model: A name, a folder, or a loaded model.
        kind: "CausalLM" or "Seq2SeqLM".
    """
    transformers = require("transformers", "A pretrained model")
    settings = _lora_config(lora, kind)
    name = model.name_or_path if isinstance(model, nn.Module) else os.fspath(model)
    try:
        if not isinstance(model, nn.Module):
            auto = getattr(transformers, f"AutoModelFor{kind}")
            model = auto.from_pretrained(name, trust_remote_code=False).float()
        tokenizer = tokenizer or transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise ValueError(
            f"{name!r} could not be loaded as a Hugging Face {kind} with its tokenizer: "
            f"{str(error).splitlines()[0]}"
        ) from error
    if hasattr(model, "peft_config"):
        raise ValueError("The model has an adapter already. Give the model without it, and `lora=`.")
    tokenizer = copy.deepcopy(tokenizer)
    if not hasattr(tokenizer, "backend_tokenizer") or tokenizer.eos_token is None:
        raise ValueError("The tokenizer must be a fast Hugging Face tokenizer with an `eos_token`.")
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token  # labels are masked by position
    return _with_lora(model, settings).train(), tokenizer


def describe(model: Any, tokenizer: Any) -> dict[str, str]:
    """Returns the model's name, and its configuration, its LoRA and its tokenizer as JSON."""
    adapter = next(iter(getattr(model, "peft_config", {}).values()), None)
    lora = (
        None
        if adapter is None
        else {name: getattr(adapter, name) for name in _OF_LORA if hasattr(adapter, name)}
    )
    tokens = {name: getattr(tokenizer, name) for name in _TOKENS}
    if isinstance(template := tokenizer.chat_template or None, dict):  # it has others, as for tools
        template = template.get("default")
    return {
        "pretrained": model.config.name_or_path or model.config.model_type,
        "lora": json.dumps(lora, default=sorted),
        "config": json.dumps(_plain(json.loads(model.config.to_json_string(use_diff=False)))),
        "tokenizer": json.dumps(
            {**tokens, "chat_template": template, "pieces": tokenizer.backend_tokenizer.to_str()}
        ),
    }


def as_saved(description: Mapping[str, Any], saved: Mapping[str, Any]) -> dict[str, Any]:
    """Keeps a resumed run's configuration and tokenizer, which another transformers would write otherwise."""
    kept = ("config", "tokenizer", "lora") if _identity(saved) == _identity(description) else ()
    return {**description, **{name: saved[name] for name in kept if name in saved}}


def rebuild(description: Mapping[str, Any], kind: str) -> tuple[Any, Any]:
    """Builds the model, with random weights, and its tokenizer from `describe`'s result, offline."""
    transformers = require("transformers", "A pretrained model")
    config = transformers.AutoConfig.for_model(**_plain(json.loads(description["config"])))
    config.name_or_path = description["pretrained"]
    model = getattr(transformers, f"AutoModelFor{kind}").from_config(config, trust_remote_code=False).float()
    if lora := json.loads(description["lora"]):
        model = _with_lora(model, _lora_config({name: lora[name] for name in _OF_LORA if name in lora}, kind))
    saved = json.loads(description["tokenizer"])
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=require("tokenizers", "A pretrained model").Tokenizer.from_str(saved["pieces"]),
        chat_template=saved["chat_template"],
        clean_up_tokenization_spaces=False,
        model_input_names=["input_ids", "attention_mask"],
        **{name: saved[name] for name in _TOKENS if saved[name]},
    )
    return model, tokenizer


def save(model: Any, tokenizer: Any, folder: str | os.PathLike[str], merge: bool) -> None:
    if tokenizer is None or not hasattr(model, "save_pretrained"):
        raise TypeError("Only a model that began as a Hugging Face one can be saved in that form.")
    if not hasattr(model, "peft_config"):
        model.save_pretrained(folder)
    elif merge:
        copy.deepcopy(model).merge_and_unload().save_pretrained(folder)
    else:
        model.save_pretrained(folder, save_embedding_layers=False)  # "auto" would ask the Hub
    tokenizer.save_pretrained(folder)


def _identity(description: Mapping[str, Any]) -> object:
    lora = json.loads(description.get("lora") or "null") or {}
    return description.get("pretrained"), [lora.get(name) for name in ("r", "lora_alpha", "lora_dropout")]


def _lora_config(lora: LoRA, kind: str) -> Any:
    if lora is None or lora is False:
        return None
    peft = require("peft", "`lora=`")
    if isinstance(lora, peft.LoraConfig):
        return copy.deepcopy(lora)
    if not isinstance(lora, int | Mapping):
        raise TypeError(
            f"`lora` must be True, a rank, a peft.LoraConfig or a dict of its arguments, not {lora!r}."
        )
    given = lora if isinstance(lora, Mapping) else {} if lora is True else {"r": positive(lora, "lora")}
    rank, task_type = given.get("r", _RANK), "CAUSAL_LM" if kind == "CausalLM" else "SEQ_2_SEQ_LM"
    usual = {"r": rank, "lora_alpha": 2 * rank, "target_modules": "all-linear", "task_type": task_type}
    return peft.LoraConfig(**{**usual, **given})


def _with_lora(model: Any, config: Any) -> Any:
    if config is None:
        return model
    config.fan_in_fan_out = any(type(layer).__name__ == "Conv1D" for layer in model.modules())  # GPT-2's
    return require("peft", "`lora=`").get_peft_model(model, config)


def _plain(settings: dict[str, Any]) -> dict[str, Any]:
    return {
        name: _plain(value) if isinstance(value, dict) else value
        for name, value in settings.items()
        if not (name.startswith("_") or any(part in name for part in _NOT_OF_A_MODEL))
    }
