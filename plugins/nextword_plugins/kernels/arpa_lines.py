"""`arpa.writer.plain_lines`, compiled by Numba."""

import numba
import numpy as np
from numpy import ndarray

TAB, LINE_FEED, SPACE, MINUS, POINT, ZERO = b"\t\n -.0"
DECIMALS = 7
SCALE = 10**DECIMALS
LONGEST_NUMBER = 20


@numba.njit(cache=True, nogil=True)
def lines(letters: ndarray, borders: ndarray, ids: ndarray, values: ndarray) -> ndarray:
    """Return the lines as bytes. Word w is `letters[borders[w] : borders[w + 1]]`."""
    size = values.size * LONGEST_NUMBER
    for word in ids.ravel():
        size += borders[word + 1] - borders[word] + 1
    text = np.empty(size, np.uint8)
    end = 0
    for row in range(len(ids)):
        end = _add_number(text, end, values[row, 0])
        for column in range(ids.shape[1]):
            text[end] = SPACE if column else TAB
            end += 1
            word = ids[row, column]
            for letter in range(borders[word], borders[word + 1]):
                text[np.uint64(end)] = letters[np.uint64(letter)]  # unsigned, so that Numba need not check the sign
                end += 1
        if values.shape[1] > 1:
            text[end] = TAB
            end = _add_number(text, end + 1, values[row, 1])
        text[end] = LINE_FEED
        end += 1
    return text[:end]


@numba.njit(cache=True, nogil=True, inline="always")
def _add_number(text: ndarray, end: int, value: float) -> int:
    """Write a number at `end`, and return the new end."""
    scaled = int(np.rint(value * SCALE))
    if scaled < 0:
        text[end] = MINUS
        end += 1
    rest = np.uint64(abs(scaled))
    ten = np.uint64(10)
    whole_digits = 1
    while rest >= SCALE * 10**whole_digits:
        whole_digits += 1
    point = end + whole_digits
    for place in range(point + DECIMALS, end - 1, -1):
        if place != point:
            text[place] = ZERO + rest % ten
            rest //= ten
    text[point] = POINT
    end = point + DECIMALS + 1
    while text[end - 1] == ZERO:
        end -= 1
    return point if end == point + 1 else end
