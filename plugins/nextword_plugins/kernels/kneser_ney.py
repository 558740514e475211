"""The loops of `counting.bounded`, compiled by Numba. That module explains the method and its terms.

A *head* is a word's id with four flags above it. An *occurrence* is a row of uint32: the head of an n-gram's last word,
and then the words before the n-gram, nearest first. An *n-gram* is a row of its head and its adjusted count.
"""

import numba
import numpy as np
from numpy import ndarray

kernel = numba.njit(cache=True, error_model="numpy", nogil=True)

WORD = (1 << 28) - 1  # the bits of a head that hold the id
NO_WORD = WORD  # stands before <s>
NEW_PREFIX = 1 << 28  # its first n − 1 words differ from those of the row before
NEW = 1 << 29  # of an occurrence: its n-gram differs from that of the row before
EXTENDED = 1 << 29  # of an n-gram: its adjusted count is the number of distinct words before it
KEPT = 1 << 30  # it is not pruned
CONTINUED = 1 << 31  # it is the prefix of longer n-grams

# What `count` knows of each word as the first of a longer n-gram: the place of its next occurrence, the last n-gram and
# the last prefix that it came before, and the number of distinct n-grams that it came before.
PLACE, LAST_NGRAM, LAST_PREFIX, NGRAMS = range(4)


@kernel
def first_occurrences(
    tokens: ndarray, ends_line: ndarray, start: int, starts: ndarray, next_places: ndarray, sizes: ndarray
) -> tuple[ndarray, ndarray]:
    """Return the unigram occurrences [N,order] of all but the first `order` tokens, with the place of each.

    `sizes` [V+1,order] counts how often each word stands 1, 2, ... places before an occurrence.
    """
    order = sizes.shape[1]
    rows = np.empty((len(tokens) - order, order), np.uint32)
    places = np.empty(len(rows), np.int64)
    for index in range(len(rows)):
        word = tokens[index + order]
        places[index] = next_places[word]
        next_places[word] += 1
        rows[index, 0] = word | (NEW if places[index] == starts[word] else 0)
        in_line = True
        for distance in range(1, order):
            before = NO_WORD
            if in_line:
                before = tokens[index + order - distance]
                if ends_line[before]:
                    before = start
                    in_line = False
                sizes[before, distance] += 1
            rows[index, distance] = before
    return places, rows


@kernel
def count(
    rows: ndarray, progress: ndarray, words: ndarray, ends_line: ndarray, threshold: int, tally: ndarray
) -> tuple[ndarray, ndarray, ndarray, ndarray]:
    """Read sorted occurrences. `progress` carries the n-gram that is still open from one call to the next.

    Returns the n-grams that are finished, the distinct words before each, and the next order's places and occurrences.
    `tally` counts the n-grams by adjusted count, from 0 to 5 or more.
    """
    width = rows.shape[1]
    ngrams = np.empty((len(rows), 2), np.uint32)
    lefts = np.empty(len(rows), np.uint32)
    places = np.empty(len(rows), np.int64)
    longer = np.empty((len(rows), width - 1), np.uint32)
    ngram_count = left_count = longer_count = 0
    ngram, prefix, head, raw, adjusted = progress
    for index in range(len(rows)):
        flags = rows[index, 0]
        word = flags & WORD
        before = rows[index, 1] if width > 1 else NO_WORD
        if flags & NEW:
            if raw:
                ngrams[ngram_count, 0] = head | (KEPT if raw > threshold else 0)
                ngrams[ngram_count, 1] = adjusted
                ngram_count += 1
                tally[min(adjusted, 5)] += 1
            ngram += 1
            prefix += (flags & NEW_PREFIX) != 0
            head = flags & (WORD | NEW_PREFIX)
            head |= (0 if ends_line[word] else CONTINUED) | (0 if before == NO_WORD else EXTENDED)
            raw = adjusted = 0
        raw += 1
        if before == NO_WORD:
            adjusted += 1
            continue
        is_new = words[before, LAST_NGRAM] != ngram
        has_new_prefix = words[before, LAST_PREFIX] != prefix
        words[before, LAST_NGRAM] = ngram
        words[before, LAST_PREFIX] = prefix
        words[before, NGRAMS] += is_new
        adjusted += is_new
        lefts[left_count] = before
        left_count += is_new
        places[longer_count] = words[before, PLACE]
        words[before, PLACE] += 1
        longer[longer_count, 0] = word | (NEW * is_new) | (NEW_PREFIX * has_new_prefix)
        for column in range(2, width):
            longer[longer_count, column - 1] = rows[index, column]
        longer_count += 1
    progress[:] = ngram, prefix, head, raw, adjusted
    return ngrams[:ngram_count], lefts[:left_count], places[:longer_count], longer[:longer_count]


@kernel
def interpolate(
    prefixes: ndarray, ngrams: ndarray, lower: ndarray, discounts: ndarray, progress: ndarray, words: int, size: int
) -> tuple[ndarray, ndarray, ndarray, ndarray]:
    """Go through about `size` prefixes or n-grams. `lower` has the probability of each n-gram's suffix.

    Returns the n-grams' probabilities; the keys and the probabilities of those that are kept; and the back-off
    weights of the prefixes that are kept.
    """
    prefix, first, kept_prefixes = progress
    last = min(first + size, len(ngrams))  # the end of the last prefix's n-grams that this call may reach
    while last < len(ngrams) and not ngrams[last, 0] & NEW_PREFIX:
        last += 1
    probabilities = np.empty(last - first, np.float32)
    keys = np.empty(last - first, np.int64)
    kept_probabilities = np.empty(last - first, np.float32)
    backoffs = np.empty(size, np.float32)
    done = kept_count = backoff_count = 0
    stop = min(prefix + size, len(prefixes))
    while prefix < stop and done < size:
        backoff = 1.0
        if prefixes[prefix, 0] & CONTINUED:
            end = first
            total = spared = 0.0
            while end == first or (end < len(ngrams) and not ngrams[end, 0] & NEW_PREFIX):
                adjusted = ngrams[end, 1]
                total += adjusted
                spared += discounts[min(adjusted, 3)] if ngrams[end, 0] & KEPT else adjusted
                end += 1
            backoff = spared / total
            for row in range(first, end):
                adjusted = ngrams[row, 1]
                probabilities[done] = (adjusted - discounts[min(adjusted, 3)]) / total + backoff * lower[row]
                keys[kept_count] = kept_prefixes * words + (ngrams[row, 0] & WORD)
                kept_probabilities[kept_count] = probabilities[done]
                kept_count += (ngrams[row, 0] & KEPT) != 0
                done += 1
            first = end
        if prefixes[prefix, 0] & KEPT:
            backoffs[backoff_count] = backoff
            backoff_count += 1
            kept_prefixes += 1
        prefix += 1
    progress[:] = prefix, first, kept_prefixes
    return probabilities[:done], keys[:kept_count], kept_probabilities[:kept_count], backoffs[:backoff_count]


@kernel
def hand_up(
    ngrams: ndarray, probabilities: ndarray, lefts: ndarray, progress: ndarray, next_rows: ndarray
) -> tuple[ndarray, ndarray]:
    """For each word before an n-gram, return the row of the longer n-gram, and the shorter one's probability."""
    rows = np.empty(len(lefts), np.int64)
    values = np.empty((len(lefts), 1), np.float32)
    reached, remaining = progress
    for index in range(len(lefts)):
        while not remaining:
            remaining = ngrams[reached, 1] if ngrams[reached, 0] & EXTENDED else 0
            reached += 1
        remaining -= 1
        values[index, 0] = probabilities[reached - 1]
        rows[index] = next_rows[lefts[index]]
        next_rows[lefts[index]] += 1
    progress[:] = reached, remaining
    return rows, values


@kernel
def place(places: ndarray, rows: ndarray, into: ndarray) -> None:
    for index in range(len(rows)):
        for column in range(rows.shape[1]):
            into[places[index], column] = rows[index, column]


@kernel
def group_by_block(places: ndarray, rows: ndarray, block_bits: int, blocks: int) -> tuple[ndarray, ndarray]:
    """Return the rows grouped by block, each after its place within the block, and the number in each block."""
    counts = np.zeros(blocks, np.int64)
    for row_place in places:
        counts[row_place >> block_bits] += 1
    next_rows = np.cumsum(counts) - counts
    grouped = np.empty((len(rows), 1 + rows.shape[1]), np.uint32)
    for index in range(len(rows)):
        block = places[index] >> block_bits
        row = next_rows[block]
        next_rows[block] += 1
        grouped[row, 0] = places[index] - (block << block_bits)
        for column in range(rows.shape[1]):
            grouped[row, 1 + column] = rows[index, column]
    return grouped, counts
