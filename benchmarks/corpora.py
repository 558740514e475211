"""Time and memory for large corpora: `python -m benchmarks.corpora`. It needs 5 GB in the temp folder, and Linux.

The text is drawn with seed 0 from Zipf's law over 200,000 words.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.measure import table

WORDS = 200_000
PREPARE = "import sys, nextword; data = nextword.TextData(*sys.argv[1:]); "
PREPARE += "print(sum(len(data.split(name)) for name in ('train', 'valid', 'test')))"


def write_text(path: Path, size: int, lines: bool = True) -> Path:
    draw, ranks = np.random.default_rng(0), np.arange(WORDS)
    lengths = (1.3 + np.log(ranks + 2) / 1.7).astype(int)
    words = np.array(
        [bytes(draw.integers(97, 123, size=(n,)).tolist()).decode() + " " for n in lengths] + ["\n"], object
    )
    shares = np.cumsum(1 / (ranks + 1))
    with open(path, "w") as file:
        while file.tell() < size:
            ids = np.searchsorted(shares, draw.random(10_000) * shares[-1])
            if lines:
                ids[24::25] = WORDS
            file.write("".join(words[ids]))
    return path


def run(*arguments: object) -> tuple[float, float, bytes]:
    """A Python process's seconds, its peak resident megabytes and its output."""
    began = time.perf_counter()
    with subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.PIPE) as child:
        assert child.stdout is not None
        output = child.stdout.read(100)
        while child.stdout.read(1 << 20):
            pass
        _, status, usage = os.wait4(child.pid, 0)
    assert status == 0, arguments
    return time.perf_counter() - began, usage.ru_maxrss / 1000, output


def preparing(folder: Path) -> Iterator[list[str]]:
    for title, size, lines, tokenizer in [
        ("Start-up, with 50 kB", 1, True, "word"),
        ("100 MB", 10**8, True, "word"),
        ("1 GB", 10**9, True, "word"),
        ("One line of 100 MB", 10**8, False, "word"),
        ("The same by characters", 10**8, False, "char"),
    ]:
        path = write_text(folder / "text.txt", size, lines)
        (seconds, megabytes, tokens), (again, *_) = (run("-c", PREPARE, path, tokenizer) for _ in range(2))
        figures = f"{seconds:.1f}", f"{int(tokens) / seconds / 1e6:.2f}", f"{megabytes:,.0f}", f"{again:.1f}"
        yield [title, f"{int(tokens):,}", *figures]


def growing(folder: Path) -> Iterator[list[str]]:
    """Each command's time beyond that for a few lines, which is its start-up."""
    few = folder / "few.txt"
    few.write_text("a b c\n" * 40)
    small, large = (write_text(folder / f"{size}.txt", size) for size in (3_000_000, 30_000_000))
    fit = ["-m", "nextword", "fit", "--config=kneser-ney", "--wandb=disabled", "--trainer.limit_val_batches=1"]
    counting = [run(*fit, "--data.path", path, "--run_dir", path.with_suffix("")) for path in (few, small, large)]
    model = folder / "lstm"
    fit = ["-m", "nextword", "fit", "--wandb=disabled", "--data.vocabulary_size=2000", "--trainer.max_steps=1"]
    fit += ["--trainer.limit_val_batches=1", "--data.tokenizer=word"]
    run(*fit, "--data.path", small, "--run_dir", model)
    texts = few, *(write_text(folder / f"{size}.in", size) for size in (500_000, 5_000_000))
    scoring = [run("-m", "nextword", "score", "--ckpt_path", model, "--input", path) for path in texts]
    for title, (start, one, ten) in {"Kneser-Ney `fit`, 3 MB": counting, "LSTM `score`, 0.5 MB": scoring}.items():
        first, second = one[0] - start[0], ten[0] - start[0]
        yield [title, f"{first:.1f}", f"{second:.1f}", f"{second / first:.1f}×", f"{one[1]:,.0f}", f"{ten[1]:,.0f}"]


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["NEXTWORD_CACHE"] = folder
        table(["Text", "Tokens", "Seconds", "Million tokens/s", "Peak MB", "Second run, s"], preparing(Path(folder)))
        table(["Work", "Seconds", "Ten times more", "Ratio", "Peak MB", "Ten times more"], growing(Path(folder)))


if __name__ == "__main__":
    main()
