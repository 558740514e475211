"""Tiny corpora and models, and ways to run nextword as a user does."""

import contextlib
import csv
import io
import json
import random
import subprocess
import sys
import warnings
from functools import partial
from pathlib import Path

import pytest
import torch
from lightning.pytorch import Trainer

from nextword import LanguageModel, registry
from nextword.cli.main import main
from nextword.data.tokenizers import Word

ROOT = Path(__file__).parents[1]

SMALL = ["--data.batch_size=4", "--data.segment=8", "--trainer.max_epochs=1"]
TINY = {
    name: ["--config", name, *SMALL, "--model.width=20", "--model.schedule.warmup=2"]
    for name in ["rnn", "gru", "lstm", "onlstm", "nplm", "transformer", "transformer-xl"]
} | {"kneser-ney": ["--config", "kneser-ney", "--model.order=3"], "maxent": ["--config", "maxent", *SMALL]}
_TASK = ["--data.batch_size=8", "--trainer.max_epochs=1", "--model.width=20", "--model.schedule.warmup=2"]
_LANGUAGES = ["--data.source=de", "--data.target=en", "--data.tokenizer=word", "--model.beams=2"]
TASKS = {
    "tagger": ["--config", "tagger", *_TASK, "--model.characters=8"],
    "translation": ["--config", "translation", *_TASK, *_LANGUAGES],
    "translation-transformer": ["--config", "translation-transformer", *_TASK, *_LANGUAGES, "--model.inner=32"],
    "logic": ["--config", "logic", *_TASK, "--model.backbone.hidden=[20]", "--model.inner=20"],
}

BACKBONES = {
    "RNN": {},
    "GRU": {},
    "LSTM": {"hidden": 12},
    "ONLSTM": {"chunk_size": 2},
    "NPLM": {"order": 3},
    "Transformer": {"layers": 2, "heads": 2, "window": 16},
    "TransformerXL": {"layers": 2, "heads": 2, "memory": 16},
}


def shared(name):
    """A public corpus beside the checkout; the test is skipped where there is none."""
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"needs the public corpus in ../shared/data/{name}")
    return path


def sentences(count, seed):
    draw = random.Random(seed)
    nouns, verbs = ["owl", "fox", "hen", "café", "moon", "barn"], ["sees", "hunts", "likes", "finds"]

    def phrase():
        return [draw.choice(["the", "a"]), *draw.sample(["red", "old"], draw.randint(0, 2)), draw.choice(nouns)]

    return [" ".join([*phrase(), draw.choice(verbs), *(phrase() if draw.random() < 0.7 else [])]) for _ in range(count)]


def write_corpus(folder, **texts):
    folder = Path(folder)
    folder.mkdir(exist_ok=True)
    made = {"train": [*sentences(40, 0), "a rare word"], "valid": sentences(8, 1), "test": [*sentences(9, 2), "an owl"]}
    for name, lines in made.items():
        (folder / f"{name}.txt").write_text(texts.get(name, "\n".join(lines) + "\n"), encoding="utf-8")
    return folder


def chunked(sentence):
    """A word, its part of speech and its chunk tag on each line."""
    kinds = {"the": "DET B-NP", "a": "DET B-NP", "red": "ADJ I-NP", "old": "ADJ I-NP"}
    return "".join(f"{w} {kinds.get(w, 'VERB O' if w.endswith('s') else 'NOUN I-NP')}\n" for w in sentence.split())


def foreign(sentence):
    """A language that spells each word backwards."""
    return " ".join(word[::-1] for word in sentence.split())


def write_examples(folder, task):
    """A train, a valid and a test split for one of TASKS."""
    folder = Path(folder)
    folder.mkdir(exist_ok=True)
    for seed, (name, count) in enumerate({"train": 48, "valid": 9, "test": 11}.items()):
        lines = sentences(count, seed)
        if task == "tagger":
            files = {"txt": map(chunked, lines)}
        elif task == "logic":
            pairs = zip(sentences(count, seed + 9), lines, strict=True)
            files = {"tsv": (f"{'yes' if b.endswith('s') else 'no'}\t{a}\t{b}" for a, b in pairs)}
        else:
            files = {"de": map(foreign, lines), "en": lines}
        for suffix, rows in files.items():
            (folder / f"{name}.{suffix}").write_text("".join(row + "\n" for row in rows), encoding="utf-8")
    return folder


def nextword(*arguments):
    """Run the command in this process, and return its stdout."""
    with contextlib.redirect_stdout(io.StringIO()) as out, warnings.catch_warnings():
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as exit:
            if exit.code:  # --help exits with 0
                raise
    return out.getvalue()


def refusal(*arguments):
    """The message for a user's mistake, which must be short and come with a non-zero exit."""
    with contextlib.redirect_stderr(io.StringIO()) as err, pytest.raises(SystemExit) as exit:
        nextword(*arguments)
    message = err.getvalue().partition("nextword: ")[2]
    assert exit.value.code == 2
    assert 1 <= len(message.splitlines()) <= 2, err.getvalue()
    return message


def process(*arguments, check=True, **options):
    """Run the command in a process of its own."""
    command = [sys.executable, "-m", "nextword", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=300, **options)
    assert not check or done.returncode == 0, done.stderr
    return done


def measure(run, *arguments, command="test"):
    """The whole record of a test, written outside the run folder."""
    nextword(command, "--ckpt_path", run, "--output", "measured.json", *arguments)
    return json.loads(Path("measured.json").read_text())


def probe(run, name, *arguments):
    """The record of a probe, written outside the run folder."""
    nextword("probe", "--ckpt_path", run, "--output", "found", "--probe", name, *arguments)
    return json.loads(Path("found", f"{name}.json").read_text("utf-8"))


def read_table(text, delimiter="\t"):
    return list(csv.DictReader(io.StringIO(text), delimiter=delimiter))


def weights(path):
    return torch.load(path, weights_only=True)["state_dict"]


def assert_identical(one, other):
    torch.testing.assert_close(one, other, rtol=0, atol=0)


def plugin(name, **settings):
    return partial(registry.load(name), **settings)


def new_model(backbone="LSTM", lexicon=None, width=8, settings=None, **options):
    return LanguageModel(plugin(backbone, **BACKBONES.get(backbone, {}) | (settings or {})), lexicon, width, **options)


def built_model(*args, size=12, **options):
    """In evaluation mode, over `size` words with <eos> last, so that id 0 is a real word."""
    model = new_model(*args, **options)
    model.build(Word([*(f"w{number}" for number in range(size - 2)), "<unk>", "\n"]))
    return model.eval()


def trainer(**options):
    quiet = {
        "logger": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
        "enable_checkpointing": False,
    }
    return Trainer(
        **{
            "accelerator": "cpu",
            "max_epochs": 1,
            "num_sanity_val_steps": 0,
            "inference_mode": False,
            **quiet,
            **options,
        }
    )
