"""The estimator for texts of any size. It takes a given memory, and keeps the rest on disk.

It never compares two n-grams. If the occurrences of the n-grams are in order, then dealing them out by the word before
each puts those of the (n+1)-grams in order, as in a radix sort. The number of each word's occurrences is known, so each
has its place, and a `Scatter` takes it there. One pass over an order thus gives

- its distinct n-grams, in the order of the model's table;
- the distinct words before each, whose number is its adjusted count; and
- the next order's occurrences.

The probabilities follow on a second thread. A prefix's n-grams lie side by side, which gives the sums. An n-gram's
suffix lies elsewhere, so each order deals out its probabilities to the next, again by the word before.
"""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from tqdm import tqdm

from nextword.errors import require
from nextword_plugins.kernels import kneser_ney as kernels
from nextword_plugins.models.counting.problem import Problem, discounts
from nextword_plugins.models.counting.scatter import Scatter
from nextword_plugins.models.counting.storage import Tape

LARGEST_CHUNK = 1 << 18  # rows that a kernel takes at a time
FOR_OCCURRENCES = 0.55  # of the memory: the order that is read and the one that is written, together
FOR_PROBABILITIES = 0.1

Columns = dict[str, Tape]  # of one of the model's tables


@dataclass
class Order:
    """The n-grams of one length, in the order of the model's table."""

    ngrams: Tape  # see `kernels`
    lefts: Tape  # the distinct words before each n-gram
    longer_counts: np.ndarray  # for each word, the number of (n+1)-grams that begin with it
    discounts: np.ndarray
    probabilities: Tape  # filled by the second thread


class Estimator:
    """Estimates one model. `run` does the work."""

    def __init__(self, problem: Problem, memory: int, folder: Path) -> None:
        require(problem.id_count < kernels.WORD, f"Kneser-Ney takes a vocabulary of at most {kernels.WORD - 2:,}.")
        self.problem = problem
        self.memory = memory
        self.folder = folder
        self.chunk = min(LARGEST_CHUNK, max(memory // (200 * problem.order), 1))
        self.ends_line = np.isin(np.arange(problem.id_count), problem.line_ends)
        self.tables: list[Columns] = []
        self.failed = False  # tells the second thread to stop

    def run(self) -> list[Columns]:
        """Return the columns of each order's table."""
        problem = self.problem
        bar = tqdm(desc="Counting n-grams", total=problem.order + 1, unit=" passes", delay=2)
        with bar, ThreadPoolExecutor(1) as second_thread:
            try:
                occurrences, sizes = self._first_occurrences()
                bar.update()
                shorter = earlier_job = None
                for length in range(1, problem.order + 1):
                    order, occurrences = self._count(length, occurrences, sizes)
                    if earlier_job:
                        earlier_job.result()
                    earlier_job = second_thread.submit(self._interpolate, order, shorter)
                    shorter = order
                    bar.update()
                assert earlier_job
                earlier_job.result()
            except BaseException:
                self.failed = True
                raise
        return self.tables

    # Counts

    def _first_occurrences(self) -> tuple[Scatter, np.ndarray]:
        """Return the unigrams' occurrences, and [ids,order]: how many of each order begin with each word."""
        problem = self.problem
        sizes = np.zeros((problem.id_count, problem.order), np.int64)
        for chunk in problem.chunks(self.chunk):
            np.add.at(sizes[:, 0], chunk, 1)
        require(sizes.max() < 1 << 32, "Kneser-Ney cannot count a token that occurs over four billion times.")
        starts = _starts(sizes[:, 0])
        next_places = starts.copy()
        occurrences = self._scatter(int(sizes[:, 0].sum()), problem.order, int(0.6 * FOR_OCCURRENCES * self.memory))
        tokens = np.full(problem.order, problem.line_ends[0], np.int32)
        for chunk in problem.chunks(self.chunk):
            tokens = np.concatenate([tokens[-problem.order :], chunk])
            occurrences.put(
                *kernels.first_occurrences(tokens, self.ends_line, problem.size, starts, next_places, sizes)
            )
        return occurrences, sizes

    def _scatter(self, length: int, width: int, memory: int) -> Scatter:
        return Scatter(length, width, memory, int(FOR_OCCURRENCES * self.memory / 2), self.folder)

    def _count(self, length: int, occurrences: Scatter, sizes: np.ndarray) -> tuple[Order, Scatter]:
        """Read the occurrences of one order. Return its n-grams, and the next order's occurrences."""
        problem = self.problem
        longer_sizes = sizes[:, length] if length < problem.order else np.zeros(problem.id_count, np.int64)
        free = int(FOR_OCCURRENCES * self.memory) - occurrences.bytes
        longer = self._scatter(int(longer_sizes.sum()), problem.order - length, free)
        words = np.full((problem.id_count, 4), -1)
        words[:, kernels.PLACE] = _starts(longer_sizes)
        words[:, kernels.NGRAMS] = 0
        ngrams = Tape(self.folder, np.uint32, 2)
        lefts = Tape(self.folder, np.uint32)
        progress = np.zeros(5, np.int64)
        tally = np.zeros(6, np.int64)

        def read(rows: np.ndarray) -> None:
            threshold = problem.thresholds[length - 1]
            finished, before, places, longer_rows = kernels.count(
                rows, progress, words, self.ends_line, threshold, tally
            )
            ngrams.append(finished)
            lefts.append(before)
            longer.put(places, longer_rows)

        for chunk in occurrences.chunks(self.chunk):
            read(chunk)
        read(np.array([[kernels.NEW]], np.uint32))  # one more n-gram begins, which finishes the last
        if length == 1:
            ngrams = self._for_every_id(ngrams.mapped())
        total = int(ngrams.mapped()[:, 1].sum()) if length == 1 else 0
        by_count = np.array(discounts(tally.tolist(), length, total))
        return Order(ngrams, lefts, words[:, kernels.NGRAMS].copy(), by_count, Tape(self.folder, np.float32)), longer

    def _for_every_id(self, seen: np.ndarray) -> Tape:
        """Return the unigrams with a row for each id, as the model's table has."""
        problem = self.problem
        rows = np.zeros((problem.id_count, 2), np.uint32)
        rows[:, 0] = np.arange(problem.id_count)
        rows[seen[:, 0] & kernels.WORD] = seen
        rows[: problem.size + 1, 0] |= kernels.KEPT
        rows[problem.size, 0] |= kernels.CONTINUED  # <s>
        unigrams = Tape(self.folder, np.uint32, 2)
        unigrams.append(rows)
        return unigrams

    # Probabilities

    def _interpolate(self, order: Order, shorter: Order | None) -> None:
        """Add this order's table, and give the one before it its back-off weights."""
        problem = self.problem
        lower = Tape(self.folder, np.float32)
        if shorter:
            prefixes = shorter.ngrams
            self._hand_up(shorter, lower)
        else:  # the unigrams have the empty prefix, and back off to the uniform distribution
            prefixes = Tape(self.folder, np.uint32, 2)
            prefixes.append(np.array([[kernels.KEPT | kernels.CONTINUED, 0]]))
            lower.append(np.full(problem.id_count, 1 / problem.size))
        table = {"keys": Tape(self.folder, np.int64), "log_p": Tape(self.folder, np.float32)}
        log_backoffs = Tape(self.folder, np.float32)
        progress = np.zeros(3, np.int64)
        while progress[0] < len(prefixes) and not self.failed:
            inputs = prefixes.mapped(), order.ngrams.mapped(), lower.mapped(), order.discounts
            probabilities, keys, kept, backoffs = kernels.interpolate(*inputs, progress, problem.size + 1, self.chunk)
            table["keys"].append(keys)
            table["log_p"].append(np.log(kept))
            log_backoffs.append(np.log(backoffs))
            if len(order.lefts):
                order.probabilities.append(probabilities)
        if shorter:
            self.tables[-1]["log_backoff"] = log_backoffs
        self.tables.append(table)

    def _hand_up(self, shorter: Order, lower: Tape) -> None:
        """Fill `lower` with the probability of each longer n-gram's suffix."""
        memory = int(FOR_PROBABILITIES * self.memory)
        scatter = Scatter(len(shorter.lefts), 1, memory, memory, self.folder)
        next_rows = _starts(shorter.longer_counts)
        progress = np.zeros(2, np.int64)
        for lefts in shorter.lefts.chunks(self.chunk):
            if self.failed:
                return
            inputs = shorter.ngrams.mapped(), shorter.probabilities.mapped(), lefts
            rows, values = kernels.hand_up(*inputs, progress, next_rows)
            scatter.put(rows, values.view(np.uint32))
        for chunk in scatter.chunks(self.chunk):
            lower.append(chunk.view(np.float32))


def _starts(sizes: np.ndarray) -> np.ndarray:
    return np.cumsum(sizes) - sizes
