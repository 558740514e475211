"""Time and memory to prepare a large corpus: `python -m benchmarks.corpora`. It needs Linux, and 6 GB of disk.

The texts are those of `benchmarks.texts`. A Parquet shard holds the same words, in documents of 32 lines.
"""

import os
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import pyarrow
from pyarrow import parquet

from benchmarks.texts import run, write_words

GPT2 = "openai-community/gpt2"
LINES = 32  # of a document
ROW_GROUP = 1000  # documents
PREPARE = """
import sys, time, nextword
data = nextword.TextData(*sys.argv[1:])
began = time.perf_counter()
data.source("train")
split = time.perf_counter()
data.tokenizer
learned = time.perf_counter()
training = len(data.split("train"))
training_rate = training / (time.perf_counter() - learned)
tokens = training + len(data.split("valid")) + len(data.split("test"))
print(tokens, round(training_rate), split - began, learned - split, time.perf_counter() - learned)
"""


def documents(path: Path) -> Iterator[list[str]]:
    """Yield a text's documents, a row group at a time."""
    with open(path) as file:
        texts = iter(lambda: "".join(islice(file, LINES)), "")
        yield from iter(lambda: list(islice(texts, ROW_GROUP)), [])


def write_shard(text: Path) -> Path:
    path = text.with_suffix(".parquet")
    with parquet.ParquetWriter(path, pyarrow.schema({"text": pyarrow.string()})) as writer:
        for group in documents(text):
            writer.write_table(pyarrow.table({"text": group}))
    return path


def library_rate(text: Path) -> float:
    """Return the tokens a second of the library's own `encode_batch_fast`, on documents that are already in memory."""
    from tokenizers import Tokenizer

    library = Tokenizer.from_pretrained(GPT2)
    groups = list(documents(text))
    began = time.perf_counter()
    tokens = sum(len(encoding) for group in groups for encoding in library.encode_batch_fast(group))
    return tokens / (time.perf_counter() - began)


def row(title: str, path: Path, tokenizer: str) -> str:
    usage = run(sys.executable, "-c", PREPARE, path, tokenizer)
    tokens, training_rate, *seconds = map(float, usage.output.split())
    cells = [f"{tokens:,.0f}", *(f"{part:.1f}" for part in seconds), f"{tokens / seconds[-1] / 1e6:.2f}"]
    return " | ".join([title, tokenizer, *cells, f"{training_rate / 1e6:.2f}", f"{usage.megabytes:,.0f}"])


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["NEXTWORD_CACHE"] = folder
        small = write_words(Path(folder, "small.txt"), 19_000_000)
        large = write_words(Path(folder, "large.txt"), 190_000_000)
        print("Text | Tokenizer | Tokens | Splitting, s | Vocabulary, s | Tokenizing, s", end=" | ")
        print("Million tokens/s | The training split alone | Peak MB")
        for title, text in ("100 MB", small), ("1 GB", large):
            print(row(title, text, "word"), flush=True)
            print(row(f"{title} of Parquet", write_shard(text), f"hf:{GPT2}"), flush=True)
        print(f"The library alone, on the 100 MB: {library_rate(small) / 1e6:.2f} million tokens/s")


if __name__ == "__main__":
    main()
