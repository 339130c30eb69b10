"""`language_model`: from scratch on a corpus or texts, and fine-tuned on chats."""

import json
import math
import sys
from pathlib import Path

import datasets
import peft
import pytest
import torch
import torch.nn.functional as F
import transformers

import batchscope as bs
import chat_models
from batchscope.sequence.language.stages import Tokenize
from batchscope.utils.messages import BatchscopeWarning
from chat_models import chats, orders, saved_llama
from texts import written
from toys import trained

RHYME = "one for the money\ntwo for the show\n"


def rhyme(repeats=60):
    return bs.sequence.corpus(written("rhyme.txt", RHYME * repeats))


def jsonl(records, name="chats.jsonl"):
    return written(name, "".join(json.dumps(each) + "\n" for each in records))


def fine_tuning(lora=2, **options):
    data = bs.sequence.load(jsonl(chats()))
    return bs.sequence.language_model(data, chats(8, seed=1), model=saved_llama(), lora=lora, **options)


def trained_text(pieces, sample):
    return pieces.decode([each for each in sample["labels"] if each >= 0])


@pytest.mark.parametrize("model", [None, "transformer"])
def test_a_model_from_scratch_learns_a_corpus_and_generates_from_its_folder(model):
    task = bs.sequence.language_model(*rhyme().split(0.1), model=model, hidden=32, layers=1, max_length=16)
    run = trained(bs.Run(task, steps=200, batch_size=16, lr=0.02, evaluation=bs.Evaluation(every=100)))
    loaded = bs.load_model(run.folder)
    assert loaded.generate(["one for the m", "two for the "], max_new_tokens=8, temperature=0) == [
        "oney\ntwo",
        "show\none",
    ]
    assert (
        loaded.generate("", temperature=2)
        == loaded.generate("", temperature=2)
        != loaded.generate("", temperature=2, seed=1)
    )
    assert "for the" in run.exhibits[0].text
    assert str(run.ask("one for the mo")).startswith("one for the money")
    assert [*run.faults, *run.findings] == []


def test_validation_scores_each_character_once_whatever_the_batch_size():
    train, val = rhyme(11).split(0.3)
    assert (train.text + val.text, len(val)) == (RHYME * 11, 116)
    task = bs.sequence.language_model(train, val, hidden=8, max_length=16)
    ids = torch.tensor(task.tokenizer.ids_of(val.text))
    windows = zip(ids[:-1].split(16), ids[1:].split(16), strict=True)
    losses = [
        F.cross_entropy(task.model(inputs[None])[0], targets, reduction="none") for inputs, targets in windows
    ]
    scores = bs.Run(task, steps=1, batch_size=3, precision="fp32").evaluate()
    assert scores["val_loss"] == pytest.approx(torch.cat(losses).mean().item(), rel=1e-5)
    assert scores["perplexity"] == pytest.approx(math.exp(scores["val_loss"]))
    assert [task.val.source(index).rpartition(":")[2] for index in (0, 1)] == ["16", "17"]


def test_a_model_of_whole_texts_learns_to_stop():
    task = bs.sequence.language_model(["anna", "bob"] * 16, hidden=16)
    run = trained(bs.Run(task, epochs=15, batch_size=8, lr=0.05))
    assert bs.load_model(run.folder).generate(["a", "b"], temperature=0) == ["nna", "ob"]


def test_every_form_of_a_chat_gives_the_same_messages():
    turns = [("system", "Be brief."), ("user", "Add\n\n1 and 2"), ("assistant", "3")]
    expected = {"messages": [{"role": role, "content": text} for role, text in turns]}
    shared = [
        {"from": role, "value": text}
        for role, (_, text) in zip(("system", "human", "gpt"), turns, strict=True)
    ]
    forms = [
        expected,
        {"id": 1, "conversations": shared},
        {"system": "Be brief.", "instruction": "Add", "input": "1 and 2", "output": 3, "text": "all of it"},
        {"prompt": expected["messages"][:2], "completion": expected["messages"][2:]},
    ]
    for form in forms:
        array = written("array.json", "\ufeff" + json.dumps([form, form], indent=1).replace("\n", "\r\n"))
        assert list(bs.sequence.load(jsonl([form, form]))) == list(bs.sequence.load(array)) == [expected] * 2
    assert bs.sequence.load(array).source(0).endswith("array.json:2")
    assert list(bs.sequence.load(jsonl([{"text": "plain"}]))) == [{"text": "plain"}]


@pytest.mark.parametrize(
    ("record", "told"),
    [
        ({"messages": [{"role": "robot", "content": "hi"}]}, "the role 'robot'"),
        ({"messages": ["hi"]}, "each turn needs"),
        ({"messages": [{"role": "user", "content": [{"type": "image"}]}]}, "must be text"),
        ({"question": "hi"}, "a chat needs"),
    ],
)
def test_a_bad_chat_is_named_by_its_line(record, told):
    with pytest.raises(bs.sequence.DatasetError, match=f"chats.jsonl:3: .*{told}"):
        bs.sequence.load(jsonl([*chats(2), record]))


def test_a_chat_without_an_answer_is_left_out_and_a_cut_array_is_refused():
    with pytest.warns(BatchscopeWarning, match="no answer.*chats.jsonl:2"):
        assert len(bs.sequence.load(jsonl([*chats(1), {"instruction": "hi", "output": ""}]))) == 1
    with pytest.raises(bs.sequence.DatasetError, match="does not end with"):
        bs.sequence.load(written("cut.json", json.dumps(chats(2))[:-1]))


LLAMA_2 = (
    "{% for message in messages %}{% if message.role == 'user' %}{{ bos_token }}[INST] {{ message.content }} "
    "[/INST]{% else %} {{ message.content | trim }} {{ eos_token }}{% endif %}{% endfor %}"
)
EDITING = chat_models.TEMPLATE.replace("message.content + ", "message.content.split('</think>')[-1] + ")


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        (chat_models.TEMPLATE, "tea</s>\nhm</think>tea</s>\n"),
        (LLAMA_2, " tea </s>hm</think>tea </s>"),
        (EDITING, "tea</s>tea</s>"),
    ],
)
def test_only_the_assistants_turns_have_labels_even_if_a_question_says_the_same(template, expected):
    pieces = chat_models.tokenizer(template)
    turns = zip(["user", "assistant"] * 2, ["tea", "tea", "tea", "hm</think>tea"], strict=True)
    sample = Tokenize(pieces, 100)([{"role": role, "content": text} for role, text in turns])
    assert trained_text(pieces, sample) == expected


@pytest.mark.devices
def test_the_loss_is_the_models_own_and_is_recorded_for_each_sample():
    task = fine_tuning(lora=None)
    task.preview = lambda _: {}  # transformers' `generate` needs more of a GPU than is simulated
    run = bs.Run(task, steps=2, batch_size=4, lr=0, precision="fp32", workers=0)
    data = run.batch(0).data
    batch = {name: data[name].to(task.model.device) for name in ("input_ids", "attention_mask", "labels")}
    whole = task.model(**batch).loss.item()
    rows = [
        task.model(**{name: table[row, None] for name, table in batch.items()}).loss.item()
        for row in range(4)
    ]
    run.train()
    assert run.history["loss"].values[0] == pytest.approx(whole, rel=1e-5)
    assert run.batch(0).losses_are_recorded
    assert run.batch(0).losses.tolist() == pytest.approx(rows, rel=1e-4)
    assert (
        sum(chip.loss is not None for chip in run.batch(0).depict(0).chips) == (batch["labels"][0] >= 0).sum()
    )


def test_the_loss_is_that_of_trls_trainer():
    trl = pytest.importorskip("trl")
    task = fine_tuning()
    config = trl.SFTConfig("out", use_cpu=True, bf16=False, report_to=[], assistant_only_loss=True)
    trainer = trl.SFTTrainer("llama", config, train_dataset=datasets.Dataset.from_list(chats(4)))
    theirs = trainer.compute_loss(trainer.model, trainer.data_collator(list(trainer.train_dataset)))
    ours = task.loss(task.model, task.collate(list(map(task.transforms[0], chats(4)))))
    assert ours.item() == pytest.approx(theirs.item(), rel=1e-5)


def test_micro_batches_give_the_gradient_of_the_whole_batch():
    def weights(micro_batch):
        updates = bs.Updates(micro_batch=micro_batch)
        run = bs.Run(
            fine_tuning(),
            steps=2,
            batch_size=8,
            updates=updates,
            optimizer=torch.optim.SGD,
            lr=1,
            precision="fp32",
        )
        return trained(run).weights("last")

    torch.testing.assert_close(weights(3), weights(8))


@pytest.mark.parametrize("options", [{}, {"template": None, "pad": None}], ids=["own template", "none"])
def test_a_fine_tuned_model_answers_and_stops(options):
    task = bs.sequence.language_model(chats(4) * 4, model=saved_llama(**options))
    run = trained(bs.Run(task, steps=150, batch_size=8, lr=0.01, evaluation=bs.Evaluation(every=150)))
    questions, answers = zip(*orders(4), strict=True)
    assert bs.load_model(run.folder).generate(questions) == list(answers)
    assert bs.load_model(run.folder).generate([chats(1)[0]["messages"][:1]]) == [answers[0]]
    assert (run.findings, bs.check(task).faults) == ([], [])


def test_a_lora_run_keeps_its_frozen_weights_once_and_resumes_exactly():
    def build(folder):
        checkpoints = bs.Checkpoints(every=2, keep=None)
        task = fine_tuning({"r": 2, "lora_dropout": 0.1})
        return bs.Run(task, steps=6, batch_size=4, folder=folder, resume=True, checkpoints=checkpoints)

    build("parted").train(3)
    whole, parted = trained(build("whole")), trained(build("parted"))
    torch.testing.assert_close(parted.weights("last"), whole.weights("last"), rtol=0, atol=0)
    torch.testing.assert_close(bs.open_run("parted").weights("last"), dict(whole.task.model.state_dict()))
    (frozen,) = Path("parted/checkpoints").glob("frozen-*.pt")
    for file in Path("parted/checkpoints").glob("step-*.pt"):
        assert {"lora_" in name for name in torch.load(file)["model"]} == {True}
    frozen.write_bytes(frozen.read_bytes()[:-100])
    with pytest.warns(BatchscopeWarning, match="frozen weights.*damaged"), pytest.raises(FileNotFoundError):
        bs.load_model("parted")


def test_frozen_weights_that_are_edited_are_saved_anew():
    run = bs.Run(fine_tuning(), steps=4, batch_size=4, checkpoints=bs.Checkpoints(keep=None))
    run.train(2)
    before = bs.open_run(run.folder).weights("last")
    with torch.no_grad():
        run.task.model.base_model.model.model.norm.weight.add_(1)
    torch.testing.assert_close(
        bs.open_run(trained(run).folder).weights("last"), dict(run.task.model.state_dict())
    )
    run.rewind(2)
    torch.testing.assert_close(dict(run.task.model.state_dict()), before)


@pytest.mark.parametrize("merge", [True, False])
def test_the_result_saves_in_hugging_faces_form(merge):
    run = trained(
        bs.Run(
            fine_tuning(peft.LoraConfig(r=2, target_modules=["q_proj", "v_proj"])),
            steps=5,
            batch_size=4,
            lr=0.05,
        )
    )
    bs.load_model(run.folder, "last").save_pretrained("saved", merge=merge)
    model = transformers.AutoModelForCausalLM.from_pretrained("saved" if merge else "llama")
    model = model if merge else peft.PeftModel.from_pretrained(model, "saved")
    pieces = transformers.AutoTokenizer.from_pretrained("saved")
    ids = torch.tensor([pieces.encode(pieces.apply_chat_template(chats(1)[0]["messages"], tokenize=False))])
    torch.testing.assert_close(
        model(input_ids=ids).logits, run.task.model.eval()(input_ids=ids).logits, atol=1e-4, rtol=1e-3
    )


def test_a_folder_names_no_code_to_load():
    run = trained(bs.Run(fine_tuning(), steps=1, batch_size=4))
    state = torch.load(file := run.folder / "checkpoints/step-00000001.pt")
    extras = {
        "lora": {"megatron_config": {"a": 1}, "megatron_core": "planted"},
        "config": {
            "auto_map": {"AutoModelForCausalLM": "planted.Model"},
            "attn_implementation": "planted/kernel",
        },
    }
    state["task"] |= {
        name: json.dumps(json.loads(state["task"][name]) | more) for name, more in extras.items()
    }
    torch.save(state, file)
    model = bs.load_model(run.folder).model
    assert "planted" not in repr([vars(model.config), model.peft_config])


def test_a_pretrained_model_trains_on_a_corpus_and_continues_a_text():
    task = bs.sequence.language_model(*rhyme().split(), model=saved_llama(), max_length=24)
    run = trained(bs.Run(task, steps=120, batch_size=8, lr=0.01, evaluation=bs.Evaluation(every=120)))
    assert bs.load_model(run.folder).generate(RHYME[:-6], max_new_tokens=5)[0].startswith(" sho")
    assert run.findings == []


def test_truncation_shows_in_the_batch_and_is_named():
    task = fine_tuning(max_length=14)
    assert "truncation at 14 tokens" in repr(bs.check(task))
    assert "on its way</s>\n]" in str(bs.Run(task, steps=1, batch_size=4).batch(0).depict(0))


@pytest.mark.parametrize(
    ("options", "told"),
    [
        ({}, "for a pretrained model"),
        ({"model": "llama", "hidden": 8}, "from scratch"),
        ({"model": "llama", "max_length": 9999}, "at most 2,048"),
        ({"model": "./none"}, "could not be loaded"),
    ],
)
def test_options_that_do_not_fit_are_refused(options, told):
    saved_llama()
    with pytest.raises(ValueError, match=told):
        bs.sequence.language_model(chats(), **options)


@pytest.mark.parametrize("library", ["transformers", "peft"])
def test_a_missing_library_gets_its_command(library, monkeypatch):
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(ImportError, match=f"pip install {library}"):
        bs.sequence.language_model(chats(), model="any", lora=True)
