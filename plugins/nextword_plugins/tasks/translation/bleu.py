"""BLEU and chrF from sacrebleu (Post, 2018), in all and by the source's length."""

from collections.abc import Sequence
from itertools import pairwise

from nextword import Example, Results
from nextword.data.tokenizers import UNSPACED, is_unspaced
from nextword.errors import require

TOKENIZERS = ("none", "13a", "intl", "char", "zh")  # sacrebleu's others need a download or another package
BORDERS = (8, 12, 16, 20, 30, 50)  # between the bands of source length, in words
FEWEST = 20  # sentences beyond a border; with fewer, they join the band before it


def check_tokenizer(name: str | None) -> None:
    require(name in (None, *TOKENIZERS), f"bleu_tokenizer is one of {', '.join(TOKENIZERS)}, not {name}.")


def judge(examples: Sequence[Example], translations: Sequence[str], tokenizer: str | None) -> Results:
    from sacrebleu import BLEU, CHRF

    references = [example.target for example in examples]
    tokenizer = tokenizer or ("zh" if is_unspaced("".join(references)) else "13a")
    metrics = {"bleu": BLEU(tokenize=tokenizer, force=True), "chrf": CHRF()}

    def scores(rows: Sequence[int]) -> dict[str, float]:
        texts = [translations[row] for row in rows], [[references[row] for row in rows]]
        return {name: metric.corpus_score(*texts).score for name, metric in metrics.items()}

    # A Chinese character counts as a word.
    lengths = [len(UNSPACED.sub(" x ", example.source).split()) for example in examples]
    borders = [border for border in BORDERS if sum(length > border for length in lengths) >= FEWEST]
    bands = []
    for low, high in pairwise([0, *borders, max(lengths)]):
        if rows := [row for row, length in enumerate(lengths) if low < length <= high]:
            mean = round(sum(lengths[row] for row in rows) / len(rows), 1)
            bands.append({"source words": mean, "band": f"{low + 1}–{high}", "examples": len(rows), **scores(rows)})
    numbers = scores(range(len(examples)))
    return Results(numbers, {"by length": bands}, {name: str(m.get_signature()) for name, m in metrics.items()})
