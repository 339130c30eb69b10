"""The built-in classifier and tagger on four public datasets, with their defaults.

python benchmarks/text.py path/to/data trec          scores a part of the training file, for tuning
python benchmarks/text.py path/to/data trec --test   trains on all of it, and scores the test file
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC
from torch.utils.data import Subset

import batchscope as bs
from batchscope.sequence.stages import split


def trec(file: Path):
    """Reads a TREC file, whose lines are `COARSE:fine question`."""
    labels, texts = zip(
        *(line.split(" ", 1) for line in file.read_text("latin-1").strip().split("\n")), strict=True
    )
    return bs.sequence.dataset(texts, [label.partition(":")[0] for label in labels])


def intents(file: Path):
    return bs.sequence.load(file, label="intent")


# How each is read, its training and test files, its epochs and its batch size.
JOBS = {
    "trec": (trec, "trec/train_5500.label", "trec/TREC_10.label", 10, 64),
    "banking77": (bs.sequence.load, "banking77/train.csv", "banking77/test.csv", 10, 64),
    "wnut17": (bs.sequence.load, "wnut17/wnut17train.conll", "wnut17/emerging.test.annotated", 10, 32),
    "xsid_zh_intents": (intents, "xsid_zh/zh.valid.conll", "xsid_zh/zh.test.conll", 30, 16),
    "xsid_zh_slots": (bs.sequence.load, "xsid_zh/zh.valid.conll", "xsid_zh/zh.test.conll", 30, 16),
}


def tf_idf(train, held_out) -> float:
    """Returns the baseline's accuracy: a linear SVM on unigrams and bigrams of the same tokens."""
    model = make_pipeline(
        TfidfVectorizer(tokenizer=split, token_pattern=None, ngram_range=(1, 2), sublinear_tf=True),
        LinearSVC(),
    )
    model.fit([each.text for each in train], [each.label for each in train])
    return model.score([each.text for each in held_out], [each.label for each in held_out])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("job", choices=JOBS)
    parser.add_argument("--test", action="store_true")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--encoder")
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--lr", type=float)
    options = parser.parse_args()

    read, train_file, test_file, epochs, batch_size = JOBS[options.job]
    train = read(options.data / train_file)
    if options.test:
        held_out = read(options.data / test_file)
    else:
        shuffled = np.random.default_rng(0).permutation(len(train)).tolist()
        fifth = len(train) // 5
        train, held_out = Subset(train, shuffled[fifth:]), Subset(train, shuffled[:fifth])
    is_tagged = train[0].tags is not None
    build, name = (bs.sequence.tagger, "f1") if is_tagged else (bs.sequence.classifier, "accuracy")
    scores, chosen = [], {"encoder": options.encoder} if options.encoder else {}
    for seed in range(options.seeds):
        started = time.perf_counter()
        with tempfile.TemporaryDirectory() as folder:
            task = build(train, seed=seed, **chosen)  # no `val`: the last weights count
            run = bs.Run(
                task,
                epochs=options.epochs or epochs,
                batch_size=batch_size,
                lr=options.lr,
                seed=seed,
                folder=folder,
            )
            run.train()
            scores.append(run.evaluate(held_out)[name])
        print(f"seed {seed}: {name} {scores[-1]:.3f} in {time.perf_counter() - started:.0f} s")
    print(
        f"{options.job}: mean {name} {statistics.mean(scores):.3f}"
        + ("" if is_tagged else f", TF-IDF {tf_idf(train, held_out):.3f}")
    )


if __name__ == "__main__":
    main()
