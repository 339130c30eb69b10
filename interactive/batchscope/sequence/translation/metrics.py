"""The scores of generated texts against their references."""

import re
import unicodedata
from collections.abc import Sequence
from importlib.util import find_spec

from rapidfuzz.distance import Levenshtein

from ..stages import UNSPACED


def has_sacrebleu() -> bool:
    return find_spec("sacrebleu") is not None


def text_scores(outputs: Sequence[str], references: Sequence[str]) -> dict[str, float]:
    """Returns exact match and the word and character error rates, from 0 to 1, and BLEU and chrF, to 100.

    An error rate is the sum of the edit distances, over the references' length.
    """
    outputs, references = (
        [" ".join(unicodedata.normalize("NFC", text).split()) for text in texts]
        for texts in (outputs, references)
    )
    scores = {
        "exact_match": sum(map(str.__eq__, outputs, references)) / len(references),
        "wer": _error_rate([each.split() for each in outputs], [each.split() for each in references]),
        "cer": _error_rate(outputs, references),
    }
    if has_sacrebleu():
        from sacrebleu import BLEU, CHRF

        is_unspaced = 2 * len(re.findall(f"[{UNSPACED}]", text := "".join(references))) > len(text)
        metrics = {"bleu": BLEU(tokenize="zh" if is_unspaced else "13a", force=True), "chrf": CHRF()}
        scores |= {name: metric.corpus_score(outputs, [references]).score for name, metric in metrics.items()}
    return scores


def _error_rate(outputs: Sequence[Sequence[str]], references: Sequence[Sequence[str]]) -> float:
    return sum(map(Levenshtein.distance, outputs, references)) / max(sum(map(len, references)), 1)
