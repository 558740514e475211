"""BLEU and chrF from sacrebleu (Post, 2018), in all and by the source's length."""

from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np

from nextword import Example, Results
from nextword.data.text import normalize
from nextword.data.tokenizers import UNSPACED, is_unspaced
from nextword.errors import require

TOKENIZERS = ("none", "13a", "intl", "char", "zh")  # sacrebleu's others need a download or another package
BORDERS = (8, 12, 16, 20, 30, 50)  # between the bands of source length, in words
MIN_SENTENCES = 20  # sentences beyond a border; with fewer, they join the band before it


def check_tokenizer(name: str | None) -> None:
    require(name in (None, *TOKENIZERS), f"bleu_tokenizer is one of {', '.join(TOKENIZERS)}, not {name}.")


def changes(source: str, reference: str) -> set[str]:
    """Return the signature fields for what reading does to this pair and sacrebleu has no option for."""
    if bool(source.strip()) != bool(reference.strip()):
        return {"half-pairs:dropped"}
    return {"unicode:nfc"} if normalize(reference) != reference else set()


def judge(
    examples: Sequence[Example],
    translations: Sequence[str],
    tokenizer: str | None,
    lowercase: bool = False,
    changed: Iterable[str] = (),
) -> Results:
    """Return BLEU and chrF, in all and by the source's length.

    `lowercase` and `changed` say what was done to the references, so that the signatures fit the user's file.
    """
    from sacrebleu import BLEU, CHRF

    references = [example.target for example in examples]
    if not tokenizer:
        tokenizer = "zh" if is_unspaced("".join(references)) else "13a"
    bleu = BLEU(lowercase, force=True, tokenize=tokenizer)
    metrics = {"bleu": bleu, "chrf": CHRF(lowercase=lowercase)}

    def scores(rows: Sequence[int]) -> dict[str, float]:
        texts = [translations[row] for row in rows], [[references[row] for row in rows]]
        return {name: metric.corpus_score(*texts).score for name, metric in metrics.items()}

    # A Chinese character counts as a word.
    lengths = [len(UNSPACED.sub(" x ", example.source).split()) for example in examples]
    borders = [border for border in BORDERS if sum(length > border for length in lengths) >= MIN_SENTENCES]
    bands = []
    for low, high in pairwise([0, *borders, max(lengths)]):
        rows = [row for row, length in enumerate(lengths) if low < length <= high]
        if rows:
            mean = round(sum(lengths[row] for row in rows) / len(rows), 1)
            bands.append({"source words": mean, "band": f"{low + 1}–{high}", "examples": len(rows), **scores(rows)})
    numbers = scores(range(len(examples)))
    fields = sorted(changed)
    signatures = {name: "|".join([str(metric.get_signature()), *fields]) for name, metric in metrics.items()}

    counts = []  # of each sentence, from which `compare` resamples BLEU
    for translation, reference in zip(translations, references, strict=True):
        score = bleu.corpus_score([translation], [[reference]])
        counts.append([*score.counts, *score.totals, score.sys_len, score.ref_len])
    return Results(numbers, {"by length": bands}, signatures, counts=counts, formula=_bleu_from_counts)


def _bleu_from_counts(counts: np.ndarray) -> float:
    """Return BLEU from the matching and total n-grams of each order, and the translations' and references' lengths."""
    from sacrebleu import BLEU

    *ngrams, length, reference_length = counts.tolist()
    return BLEU.compute_bleu(ngrams[:4], ngrams[4:], length, reference_length, smooth_method="exp").score
