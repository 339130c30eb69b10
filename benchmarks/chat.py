"""LoRA fine-tuning on chats: `language_model` beside TRL's `SFTTrainer`, with the same adapter and data.

python benchmarks/chat.py path/to/coffee_chat compare   the loss of one batch, and the speed
python benchmarks/chat.py path/to/coffee_chat train     an epoch, and what the model then answers
"""

import argparse
import tempfile
import time
from pathlib import Path

import datasets
import peft
import trl
from timing import spread

import batchscope as bs

MODEL, BATCH_SIZE = "HuggingFaceTB/SmolLM2-135M-Instruct", 8
LORA = {"r": 8, "lora_alpha": 16, "target_modules": "all-linear", "task_type": "CAUSAL_LM"}


def trl_trainer(chats: list, folder: str):
    """Builds TRL's trainer at its fastest on a CPU: in fp32, without gradient checkpointing."""
    config = trl.SFTConfig(
        folder,
        per_device_train_batch_size=BATCH_SIZE,
        num_train_epochs=1,
        assistant_only_loss=True,
        bf16=False,
        gradient_checkpointing=False,
        save_strategy="no",
        report_to=[],
        use_cpu=True,
        disable_tqdm=True,
        model_init_kwargs={"dtype": "float32"},
    )
    data = datasets.Dataset.from_list(chats)
    return trl.SFTTrainer(MODEL, config, train_dataset=data, peft_config=peft.LoraConfig(**LORA))


def compare(chats: list, rounds: int) -> None:
    """Times `train()` over the same chats, in turns. Ours includes its checks, checkpoints and samples."""
    ratios = []
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as folder:
            trainer, task = (
                trl_trainer(chats, f"{folder}/trl"),
                bs.sequence.language_model(chats, model=MODEL, lora=LORA),
            )
            theirs = trainer.data_collator([trainer.train_dataset[row] for row in range(BATCH_SIZE)])
            ours = task.collate(list(map(task.transforms[0], chats[:BATCH_SIZE])))
            losses = trainer.compute_loss(trainer.model, theirs).item(), task.loss(task.model, ours).item()
            run = bs.Run(
                task, epochs=1, batch_size=BATCH_SIZE, device="cpu", precision="fp32", folder=f"{folder}/run"
            )
            seconds = []
            for train in (trainer.train, run.train):
                started = time.perf_counter()
                train()
                seconds.append(time.perf_counter() - started)
            ratios.append(seconds[1] / seconds[0])
            print(
                "TRL, and ours: losses {:.6f} and {:.6f}, seconds {:.1f} and {:.1f}".format(*losses, *seconds)
            )
    print(f"Ours takes {spread(ratios)} of TRL's time.")


def train(chats, val) -> None:
    with tempfile.TemporaryDirectory() as folder:
        task = bs.sequence.language_model(chats, val, model=MODEL, lora=True)
        run = bs.Run(task, epochs=1, batch_size=BATCH_SIZE, folder=folder)
        questions = [each["messages"][:1] for each in val if each["messages"][0]["role"] == "user"][:32]
        started = time.perf_counter()
        run.train()
        print(f"val_loss {run.history['val_loss'].values[-1]:.3f}, in {time.perf_counter() - started:.0f} s")
        for file in sorted(Path(folder).glob("checkpoints/*.pt")):
            print(f"{file.name}: {file.stat().st_size / 1e6:.0f} MB")
        answers = bs.load_model(folder).generate(questions, max_new_tokens=100)
        lengths = [len(task.tokenizer.encode(each)) for each in answers]
        print(
            f"{sum(each < 95 for each in lengths)} of {len(answers)} answers stop, the longest after "
            f"{max(lengths)} tokens."
        )
        for question, answer in zip(questions[:5], answers, strict=False):
            print(f"{question[0]['content']}\n→ {answer}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("job", choices=("compare", "train"))
    parser.add_argument("--chats", type=int, default=240, help="how many to train on")
    parser.add_argument("--rounds", type=int, default=1)
    options = parser.parse_args()
    chats, val = (bs.sequence.load(options.data / f"{name}.jsonl") for name in ("train", "val"))
    if options.job == "compare":
        compare(list(chats)[: options.chats], options.rounds)
    else:
        train(list(chats)[: options.chats], val)


if __name__ == "__main__":
    main()
