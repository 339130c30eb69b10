"""Tiny Hugging Face models with a tokenizer, and chats for them. Nothing is downloaded."""

import random
import re

import tokenizers
import torch
import transformers

DRINKS = ["latte", "mocha", "tea", "espresso", "cortado", "chai", "cocoa", "americano"]
OPENINGS = ["Sure", "Okay", "Right", "Great", "Yes"]
TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}{{ '<|turn|>' + message.role + '\\n' }}"
    "{% if message.role == 'assistant' %}{% generation %}{{ message.content + eos_token + '\\n' }}"
    "{% endgeneration %}{% else %}{{ message.content + eos_token + '\\n' }}{% endif %}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|turn|>assistant\\n' }}{% endif %}"
)

if transformers.__version__ < "4.43":
    TEMPLATE = re.sub(r"{% (end)?generation %}", "", TEMPLATE)  # older ones lack the tag


def orders(count=32, seed=0):
    """Returns pairs of a question and its answer, of several lengths."""
    rng, pairs = random.Random(seed), []
    for _ in range(count):
        drink = rng.choice(DRINKS)
        question = " ".join(["a", *rng.choices(["big", "hot", "sweet"], k=rng.randrange(4)), drink])
        pairs.append((question, f"{rng.choice(OPENINGS)}, one {question[2:]} is on its way"))
    return pairs


def chats(count=32, seed=0):
    return [
        {"messages": [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]}
        for question, answer in orders(count, seed)
    ]


def tokenizer(template=TEMPLATE, pad="<pad>", around="<s> $A"):
    """Returns a byte-level BPE, in which a word has another id after a space."""
    pieces = tokenizers.Tokenizer(tokenizers.models.BPE())
    pieces.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    pieces.decoder = tokenizers.decoders.ByteLevel()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=400,
        special_tokens=["<pad>", "<s>", "</s>", "<|turn|>"],
        initial_alphabet=tokenizers.pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    texts = [f"user\n{question} Answer: {answer}\nassistant\n{answer}" for question, answer in orders(64)]
    pieces.train_from_iterator(texts, trainer)
    pieces.post_processor = tokenizers.processors.TemplateProcessing(
        around, special_tokens=[("<s>", 1), ("</s>", 2)]
    )
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=pieces,
        bos_token="<s>",
        eos_token="</s>",
        pad_token=pad,
        chat_template=template,
        model_input_names=["input_ids", "attention_mask"],
    )


def llama(vocabulary=None, **options):
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=vocabulary or len(tokenizer()), **sizes | options)
    return transformers.LlamaForCausalLM(config)


def saved_llama(folder="llama", **options):
    llama(tie_word_embeddings=True).save_pretrained(folder)
    tokenizer(**options).save_pretrained(folder)
    return folder


def saved_t5(folder="t5"):
    torch.manual_seed(0)
    pieces = tokenizer(None, around="$A </s>")
    sizes = {"d_model": 32, "d_ff": 64, "d_kv": 16, "num_layers": 1, "num_heads": 2}
    config = transformers.T5Config(vocab_size=len(pieces), eos_token_id=2, decoder_start_token_id=0, **sizes)
    transformers.T5ForConditionalGeneration(config).save_pretrained(folder)
    pieces.save_pretrained(folder)
    return folder


def own_loss(model, batch):
    return model(**batch).loss


def padded(samples):
    """Collates `input_ids` and `labels` as a user would."""

    def table(name, padding):
        rows = [torch.as_tensor(each[name]) for each in samples]
        return torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=padding)

    ids = table("input_ids", 0)
    return {"input_ids": ids, "attention_mask": (ids != 0).long(), "labels": table("labels", -100)}


def with_masked_prompts(pieces, count=32):
    samples = []
    for chat in chats(count):
        text = pieces.apply_chat_template(chat["messages"], tokenize=False)
        ids = pieces.encode(text, add_special_tokens=False)
        prompt = len(pieces.encode(text[: text.index("assistant\n") + 10], add_special_tokens=False))
        samples.append({"input_ids": ids, "labels": [-100] * prompt + ids[prompt:]})
    return samples
