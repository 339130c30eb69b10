"""The usual mistakes of fine-tuning, each in a user's own collator and under TRL's trainer."""

import datasets
import pytest
import torch
import transformers

import batchscope as bs
import chat_models
from chat_models import chats, llama, orders, own_loss, padded, with_masked_prompts


def edited(edit):
    """Returns a collator that edits a correct batch."""

    def collate(samples):
        edit(batch := padded(samples))
        return batch

    return collate


def mask_the_end_token(batch):
    batch["labels"][batch["labels"] == 2] = -100


def shift(batch):
    batch["labels"] = batch["labels"].roll(-1, 1)


def start_twice(batch):
    batch.update({name: torch.cat([table[:, :1], table], 1) for name, table in batch.items()})


def truncate(batch):
    batch.update({name: table[:, :12] for name, table in batch.items()})


def find_a_marker_by_its_own_ids(batch):
    marker = chat_models.tokenizer().encode(" assistant\n", add_special_tokens=False)
    for ids, labels in zip(batch["input_ids"].tolist(), batch["labels"], strict=True):
        if not any(ids[place : place + len(marker)] == marker for place in range(len(ids))):
            labels[:] = -100


def mask_one_more(batch):
    batch["labels"][torch.arange(len(batch["labels"])), (batch["labels"] >= 0).int().argmax(1)] = -100


def mask_too_few(batch):
    batch["labels"] = batch["input_ids"].where(
        (batch["labels"] >= 0) | (batch["labels"].roll(-1, 1) >= 0), -100
    )


def pack(samples):
    joined = {name: [each for sample in samples for each in sample[name]] for name in samples[0]}
    positions = [place for sample in samples for place in range(len(sample["labels"]))]
    return padded([joined]) | {"position_ids": torch.tensor([positions])}


MISTAKES = {
    "the end token </s> is never trained": edited(mask_the_end_token),
    "the labels are shifted twice": edited(shift),
    "the start token <s> is doubled": edited(start_twice),
    "truncation at 12 tokens removes the whole answer": edited(truncate),
    "the marker that is to find the answer does not match": edited(find_a_marker_by_its_own_ids),
    "it starts 1 token late": edited(mask_one_more),
    "it starts 1 token early": edited(mask_too_few),
    "packed samples attend to each other": pack,
}


def task_with(collate, loss=own_loss):
    pieces = chat_models.tokenizer()
    return bs.Task(llama(), with_masked_prompts(pieces), loss, collate=collate, tokenizer=pieces)


def of_tokens(faults):
    """Leaves out the NaN that a batch with no label gives."""
    return [each.headline for each in faults if "finite" not in each.headline and "NaN" not in each.headline]


@pytest.mark.parametrize("told", MISTAKES)
def test_the_check_names_a_mistake_of_a_users_collator_and_nothing_else(told):
    (headline,) = of_tokens(bs.check(task_with(MISTAKES[told]), batch_size=4).faults)
    assert told in headline


def test_labels_that_are_not_shifted_at_all_are_named():
    def loss(model, batch):
        logits = model(batch["input_ids"], batch["attention_mask"]).logits
        return torch.nn.functional.cross_entropy(logits.flatten(0, 1), batch["labels"].flatten())

    (fault,) = bs.check(task_with(padded, loss), batch_size=4).faults
    assert "with no shift" in fault.headline


def test_a_correct_collator_has_no_fault_and_training_on_prompts_only_a_remark():
    report = bs.check(task_with(padded), batch_size=4)
    assert (report.faults, "prompts" in repr(report)) == ([], False)

    def on_all(batch):
        batch["labels"] = batch["input_ids"].where(batch["attention_mask"] > 0, -100)

    report = bs.check(task_with(edited(on_all)), batch_size=4)
    assert (report.faults, "the loss is on the prompts too" in repr(report)) == ([], True)


def test_a_marker_that_never_matches_is_named_by_the_fault_of_its_nan():
    run = bs.Run(task_with(edited(find_a_marker_by_its_own_ids)), steps=3, batch_size=4)
    with pytest.raises(bs.TrainingError, match="every target is the ignore_index"):
        run.train()


def under_trl(data=None, pieces=None, collator=None, loss=None, **options):
    trl = pytest.importorskip("trl")
    usual = {"max_steps": 22, "per_device_train_batch_size": 4, "report_to": [], "save_strategy": "no"}
    config = trl.SFTConfig("out", use_cpu=True, bf16=False, disable_tqdm=True, **usual | options)
    trainer = trl.SFTTrainer(
        llama(),
        config,
        collator,
        datasets.Dataset.from_list(data or chats()),
        processing_class=pieces or chat_models.tokenizer(),
        compute_loss_func=loss,
    )
    trainer.add_callback(callback := bs.callbacks.Transformers(trainer))
    trainer.train()
    return callback.run


def as_prompts(**options):
    return [
        {"prompt": f"{question} Answer:", "completion": f" {answer}"}
        for question, answer in orders(**options)
    ]


def after_trls_collator(edit):
    trl = pytest.importorskip("trl")

    def collate(samples):
        edit(batch := trl.trainer.sft_trainer.DataCollatorForLanguageModeling(0)(samples))
        return batch

    return {"collator": collate, "assistant_only_loss": True}


def with_padding_as_the_end():
    pieces = chat_models.tokenizer(pad="</s>")
    masking = transformers.DataCollatorForLanguageModeling(pieces, mlm=False)
    return {
        "pieces": pieces,
        "collator": lambda samples: masking([{"input_ids": each["input_ids"]} for each in samples]),
    }


def tokenized_after_the_template():
    pieces = chat_models.tokenizer()
    texts = (pieces.apply_chat_template(each["messages"], tokenize=False) for each in chats())
    return {"data": [{"input_ids": pieces.encode(text)} for text in texts]}


def unshifted(outputs, labels, num_items_in_batch=None):
    return torch.nn.functional.cross_entropy(outputs.logits.flatten(0, 1), labels.flatten())


UNDER_TRL = {
    "padding has the same id": with_padding_as_the_end,
    "the labels are shifted twice": lambda: after_trls_collator(shift),
    "with no shift": lambda: {"loss": unshifted, "loss_type": "nll"},
    "the start token <s> is doubled": tokenized_after_the_template,
    "truncation at 15 tokens removes the end of the answer": lambda: {
        "max_length": 15,
        "assistant_only_loss": True,
    },
    "truncation at 8 tokens removes the whole answer": lambda: {"max_length": 8},
    "does not match": lambda: after_trls_collator(find_a_marker_by_its_own_ids),
    "it starts 1 token late": lambda: after_trls_collator(mask_one_more),
    "packed samples attend to each other": lambda: {
        "packing": True,
        "packing_strategy": "wrapped",
        "max_length": 64,
    },
}


@pytest.mark.parametrize("told", UNDER_TRL)
def test_under_trl_a_mistake_is_a_finding(told):
    run = under_trl(**UNDER_TRL[told]())
    assert [told in each.headline for each in run.findings] == [True], run.findings


@pytest.mark.parametrize(
    "options",
    [{}, {"assistant_only_loss": True}, {"data": as_prompts()}, {"packing": True, "max_length": 64}],
    ids=["on all", "on the answers", "on completions", "packed"],
)
def test_under_trl_a_correct_set_up_has_no_fault_and_shows_its_tokens(options):
    run = under_trl(**options)
    assert [*run.faults, *run.findings, *run.diagnose(seconds=2).faults] == []
    shown = run.batch(3).depict(0)
    assert " is on its way</s>" in "".join(chip.text for chip in shown.chips if chip.loss is not None)
