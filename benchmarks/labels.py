"""`run.label_issues()` beside cleanlab, on texts of which 10% have had their label changed.

python benchmarks/labels.py path/to/data trec uniform

Both use the default classifier for 6 epochs. cleanlab gets its probabilities from five folds.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import average_precision_score
from sklearn.model_selection import StratifiedKFold
from sklearn.preprocessing import normalize
from text import trec

import batchscope as bs

SHARE, EPOCHS, MOST_TEXTS = 0.1, 6, 5000


def read(data: Path, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Returns the texts, and their classes as numbers."""
    examples = list(
        trec(data / "trec/train_5500.label")
        if name == "trec"
        else bs.sequence.load(data / "banking77/train.csv")
    )
    if name != "trec":
        examples = [
            examples[each] for each in np.random.default_rng(0).permutation(len(examples))[:MOST_TEXTS]
        ]
    return np.array([each.text for each in examples]), np.unique(
        [each.label for each in examples], return_inverse=True
    )[1]


def with_noise(texts: np.ndarray, labels: np.ndarray, noise: str, seed: int) -> np.ndarray:
    """Changes labels to any other class, or to the one whose mean TF-IDF vector is nearest."""
    rng, classes, vectors = (
        np.random.default_rng(seed),
        labels.max() + 1,
        TfidfVectorizer().fit_transform(texts),
    )
    centres = normalize(
        np.vstack([np.asarray(vectors[labels == each].mean(axis=0)) for each in range(classes)])
    )
    nearest = (centres @ centres.T - 2 * np.eye(classes)).argmax(axis=1)
    others = (
        nearest[labels]
        if noise == "confusable"
        else (labels + rng.integers(1, classes, len(labels))) % classes
    )
    return np.where(rng.random(len(labels)) < SHARE, others, labels)


def trained(texts: np.ndarray, labels: np.ndarray, seed: int, folder: str) -> bs.Run:
    task = bs.sequence.classifier(bs.sequence.dataset(texts.tolist(), labels.tolist()), seed=seed)
    run = bs.Run(task, epochs=EPOCHS, batch_size=64, seed=seed, folder=folder)
    run.train()
    return run


def ours(texts: np.ndarray, labels: np.ndarray, seed: int) -> tuple[np.ndarray, int]:
    with tempfile.TemporaryDirectory() as folder:
        issues, scores = trained(texts, labels, seed, folder).label_issues(), np.zeros(len(texts))
    scores[[each.index for each in issues.samples]] = issues.scores
    return scores, issues.estimate


def cleanlabs(texts: np.ndarray, labels: np.ndarray, seed: int) -> list[np.ndarray]:
    from cleanlab.rank import get_label_quality_scores

    probabilities = np.zeros((len(texts), labels.max() + 1))
    for train, held_out in StratifiedKFold(5, shuffle=True, random_state=seed).split(texts, labels):
        with tempfile.TemporaryDirectory() as folder:
            trained(texts[train], labels[train], seed, folder)
            for row, result in zip(
                held_out, bs.load_model(folder).predict(texts[held_out].tolist()), strict=True
            ):
                probabilities[row, list(result.scores)] = list(result.scores.values())
    methods = "self_confidence", "normalized_margin"
    return [-get_label_quality_scores(labels, probabilities, method=each) for each in methods]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("name", choices=("trec", "banking77"))
    parser.add_argument("noise", choices=("uniform", "confusable"))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    options, rows = parser.parse_args(), []
    texts, labels = read(options.data, options.name)
    for seed in options.seeds:
        given, started = with_noise(texts, labels, options.noise, seed), time.perf_counter()
        (scores, estimate), between = ours(texts, given, seed), time.perf_counter()
        precisions = [
            average_precision_score(given != labels, each)
            for each in (scores, *cleanlabs(texts, given, seed))
        ]
        share = (between - started) / (time.perf_counter() - between)
        rows.append([*precisions, share, estimate, (given != labels).sum()])
    print(
        f"{options.name}, {options.noise}: average precision {{:.3f}}; cleanlab's by self-confidence "
        f"{{:.3f}}, by margin "
        "{:.3f}; {:.2f} of its time; {:.0f} estimated, {:.0f} changed".format(*np.mean(rows, axis=0))
    )


if __name__ == "__main__":
    main()
