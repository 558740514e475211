"""Word frequencies, from wordfreq (Speer, 2022) or from a column of counts."""

import re
from collections.abc import Callable, Sequence
from statistics import fmean

import numpy as np

from nextword.errors import UserError, require

LARGEST_LOGARITHM = 30  # a frequency above this is surely a count
UNKNOWN_SHARE = 0.1  # if wordfreq lacks more of the words, the language is probably wrong
COMMON_WORDS = 1000  # of a language; they make up over half of its running text
Doubt = Callable[[str, str], None]  # refuses a likely slip, given its kind and a message, unless it is accepted


def log_counts(counts: np.ndarray, doubt: Doubt) -> np.ndarray:
    """Return log(count + 1)."""
    advice = "If the frequencies are logarithms already, pass --probe.log_frequency true."
    require(not (counts < 0).any(), f"A count cannot be {np.nanmin(counts, initial=0):g}. {advice}")
    if (counts % 1 > 0).any() and not (counts > LARGEST_LOGARITHM).any():
        doubt("counts", f"the frequencies are small fractions, unlike counts. {advice}")
    return np.log1p(counts)


def zipf_frequencies(words: Sequence[str], language: str, doubt: Doubt, other_source: str) -> np.ndarray:
    """Return each word's log₁₀ frequency per billion, or 0 if it is not listed. A region has the mean of its words.

    `other_source` is the option that gives frequencies without wordfreq.
    """
    import wordfreq

    known = wordfreq.available_languages()
    require(language in known, f"wordfreq has no language {language}, only {', '.join(sorted(known))}.")
    try:
        frequencies = [[wordfreq.zipf_frequency(part, language) for part in word.split()] for word in words]
    except ImportError:
        raise UserError(f"Frequencies in {language} need: pip install 'wordfreq[cjk]'") from None
    unknown = [min(values) == 0 for word, values in zip(words, frequencies, strict=True) if any(map(str.isalpha, word))]
    share = fmean(unknown or [0])
    advice = f"Name the text's --probe.language, or give {other_source}."
    likeliest = _likeliest_language(words, language)
    if likeliest != language:
        doubt("language", f"the words fit the language {likeliest} far better than {language}. {advice}")
    if share > UNKNOWN_SHARE:
        doubt("language", f"{share:.0%} of the words have no frequency in {language}. {advice}")
    return np.array([fmean(values) if values else np.nan for values in frequencies])


def _likeliest_language(words: Sequence[str], language: str) -> str:
    """Return `language`, unless the common words of another cover half as much again of the text, and a third of it."""
    import wordfreq

    tokens = re.findall(r"[^\W\d]+", " ".join(words).casefold())

    def coverage(name: str) -> float:
        common = set(wordfreq.top_n_list(name, COMMON_WORDS, "small"))
        return fmean([token in common for token in tokens] or [1])

    own = coverage(language)
    if own > 1 / 2:  # which saves loading every other list
        return language
    best, other = max((coverage(name), name) for name in wordfreq.available_languages("small"))
    return other if best > max(1.5 * own, 1 / 3) else language
