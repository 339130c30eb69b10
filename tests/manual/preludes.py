"""The names and files that each page takes for granted. A page with no prelude must stand alone."""

import json

import pytest
import torch
import torch.nn.functional as F
import torchvision
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import batchscope as bs
import chat_models
from built_in_tasks import reversals, waves
from photos import cross_entropy, write_photos
from scenes import small_task, write_voc
from texts import SMALL, rows, topics, tsv, written

PRELUDES = {}


def prelude(*pages):
    def register(names):
        for page in pages:
            PRELUDES[f"docs/{page}.md"] = lambda: {"bs": bs, "torch": torch, "F": F, **names()}
        return names

    return register


def labelled_points(count):
    points = torch.randn(count, 4)
    return TensorDataset(points, (points.sum(1) > 0).long())


@prelude("training", "faults", "processes", "hosts", "performance")
def any_task():
    model = nn.Sequential()
    model.backbone, model.head = nn.Linear(4, 4), nn.Linear(4, 2)
    dataset, held_out = labelled_points(70), labelled_points(8)
    task = bs.Task(model, dataset, cross_entropy, val=held_out)
    return {"model": model, "dataset": dataset, "held_out": held_out, "task": task}


@prelude("experiments")
def run_of_many_steps():
    run = bs.Run(task := any_task()["task"], steps=104, batch_size=8)
    run.train(102)
    return {"run": run, "task": task}


@prelude("not-learning")
def trained_run():
    run = bs.Run(any_task()["task"], steps=2, batch_size=8)
    run.train()
    return {"run": run}


@prelude("labels")
def run_of_some_epochs():
    run = bs.Run(bs.sequence.classifier(topics(), **SMALL), epochs=2, batch_size=30)
    run.train(4)
    return {"run": run}


@prelude("inspecting")
def trained_detector():
    run = bs.Run(small_task(size=32), steps=121, batch_size=4)
    run.train()
    model = nn.Sequential()
    model.backbone = torchvision.models.resnet18()
    return {"run": run, "model": model, "images": torch.rand(2, 3, 32, 32)}


@prelude("annotations", "detection", "switching")
def annotated_folders():
    for name in ("my-data", "BCCD"):
        write_voc(name, train=range(2), val=[2])
    write_photos(count=2)
    splits = {split: bs.detection.load("BCCD", split) for split in ("train", "val")}
    return {"torchvision": torchvision, **splits}


@prelude("text")
def text_files():
    for name in ("train.csv", "val.csv"):
        written(name, "text,label\n" + "".join(f"{text},{label}\n" for text, label in rows(12)))
    return {}


@prelude("language-models", "seq2seq", "forecasting")
def sequence_files():
    written("input.txt", "ROMEO: what light through yonder window breaks?\n" * 50)
    for name in ("train.jsonl", "val.jsonl"):
        written(name, "".join(json.dumps(each) + "\n" for each in chat_models.chats(16)))
    for name in ("train.tsv", "dev.tsv"):
        tsv(name, reversals())
    waves(600).to_csv("load.csv")
    # A folder of that name is loaded in place of the model on the Hub.
    chat_models.saved_llama("HuggingFaceTB/SmolLM2-135M-Instruct")
    chat_models.saved_t5("t5-small")
    return {}


@prelude("own-loop")
def loops():
    lightning, transformers = pytest.importorskip("lightning"), pytest.importorskip("transformers")

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = nn.Linear(4, 2)

        def training_step(self, batch, _):
            return cross_entropy(self.net, batch)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

    config = transformers.BertConfig(
        vocab_size=8, hidden_size=8, num_hidden_layers=1, num_attention_heads=1, intermediate_size=8
    )
    trainer = transformers.Trainer(
        transformers.BertForSequenceClassification(config),
        transformers.TrainingArguments("out", use_cpu=True, report_to=[], save_strategy="no", max_steps=2),
        train_dataset=[{"input_ids": [1, number % 8], "labels": number % 2} for number in range(16)],
    )
    model = nn.Linear(4, 2)
    return {
        "model": model,
        "dataset": (dataset := labelled_points(16)),
        "loader": DataLoader(dataset, batch_size=8),
        "optimizer": torch.optim.SGD(model.parameters(), lr=0.1),
        "lightning": lightning,
        "module": Module(),
        "trainer": trainer,
    }
