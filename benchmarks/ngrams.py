"""Kneser-Ney beside KenLM: `python -m benchmarks.ngrams LMPLZ`, where LMPLZ is the path of that program.

It needs Linux, the `kenlm` module and 45 GB in the temp folder. The texts are those of `benchmarks.texts`.
"""

import os
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from benchmarks.texts import Usage, run, write_words

NEXTWORD = sys.executable, "-m", "nextword"
FIT = *NEXTWORD, "fit", "--config=kneser-ney", "--model.order=5", "--model.memory=1G", "--data.min_count=1"


def corpus(folder: Path, words: int) -> Path:
    folder.mkdir()
    write_words(folder / "train.txt", words)
    write_words(folder / "valid.txt", 100_000, seed=1)
    return folder


def row(title: str, usage: Usage, baseline: Usage) -> list[str]:
    return [title, f"{usage.seconds:.1f}", f"{usage.seconds / baseline.seconds:.2f}", f"{usage.megabytes:,.0f}"]


def training(lmplz: str, folder: Path) -> Iterator[list[str]]:
    run(*FIT, "--data.path", corpus(folder / "warm-up", 300_000), "--run_dir", folder / "compiled")
    run(*NEXTWORD, "export", "--ckpt_path", folder / "compiled", "--output", folder / "compiled.arpa")
    small = corpus(folder / "small", 20_000_000)
    peer = run(lmplz, "-o", 5, "-S", "1G", "-T", folder, "--text", small / "train.txt", "--arpa", folder / "peer.arpa")
    (folder / "peer.arpa").unlink()
    yield row("lmplz, 20 million words", peer, peer)
    fit = run(*FIT, "--data.path", small, "--run_dir", folder / "run")
    yield row("fit", fit, peer)
    export = run(*NEXTWORD, "export", "--ckpt_path", folder / "run", "--output", folder / "ours.arpa")
    yield row("fit and export", Usage(fit.seconds + export.seconds, max(fit[1], export[1]), b""), peer)
    large = corpus(folder / "large", 200_000_000)
    yield row("fit, 200 million words, over 20", run(*FIT, "--data.path", large, "--run_dir", large / "run"), fit)
    shutil.rmtree(large)


def scoring(folder: Path) -> Iterator[list[str]]:
    """The two take turns, five times. Each gives a million words' log-probabilities, line by line."""
    import kenlm

    import nextword

    def timed(work: Callable[[], object]) -> float:
        began = time.perf_counter()
        work()
        return time.perf_counter() - began

    lines = write_words(folder / "new.txt", 1_000_000, seed=2).read_text().splitlines()
    nextword.load(folder / "compiled")  # imports
    yield ["nextword.load", f"{timed(lambda: nextword.load(folder / 'run')):.2f}"]
    ours = nextword.load(folder / "run").task
    peer = kenlm.Model(str(folder / "ours.arpa"))
    np.testing.assert_allclose(ours.score_lines(lines), list(map(peer.score, lines)), atol=1e-3)
    turns = [(timed(lambda: ours.score_lines(lines)), timed(lambda: list(map(peer.score, lines)))) for _ in range(5)]
    our_seconds, peer_seconds = map(statistics.median, zip(*turns, strict=True))
    yield ["kenlm, a million words", f"{peer_seconds:.3f}", "1.00"]
    yield ["score_lines", f"{our_seconds:.3f}", f"{our_seconds / peer_seconds:.2f}"]


def main() -> None:
    (lmplz,) = sys.argv[1:]
    with tempfile.TemporaryDirectory() as folder:
        os.environ["NEXTWORD_CACHE"] = folder
        print("Work | Seconds | Ratio | Peak MB")
        for rows in training(lmplz, Path(folder)), scoring(Path(folder)):
            for cells in rows:
                print(" | ".join(cells), flush=True)


if __name__ == "__main__":
    main()
