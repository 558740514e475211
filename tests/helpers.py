"""Tiny corpora and models, and ways to run nextword as a user does."""

import contextlib
import csv
import io
import json
import multiprocessing
import multiprocessing.forkserver
import os
import random
import re
import socket
import subprocess
import sys
import tempfile
import time
import warnings
from functools import cache, partial
from importlib.metadata import distribution
from itertools import cycle, product
from pathlib import Path

import pytest
import torch
from lightning.pytorch import Trainer

from nextword import LanguageModel, registry
from nextword.cli.main import main
from nextword.config import catalogue
from nextword.data.tokenizers import Word

ROOT = Path(__file__).parents[1]
COMMANDS = {entry.name: entry for entry in distribution("nextword").entry_points.select(group="nextword.commands")}
TOKENIZER_KINDS = [name.lower() for name in catalogue.names("tokenizer")]

WORDS = "--data.tokenizer=word"
SMALL = [WORDS, "--data.batch_size=4", "--data.segment=8", "--trainer.max_epochs=1"]
TINY = {
    name: ["--config", name, *SMALL, "--model.width=20", "--model.schedule.warmup=2"]
    for name in ["rnn", "gru", "lstm", "onlstm", "nplm", "transformer", "transformer-xl"]
} | {"kneser-ney": ["--config", "kneser-ney", "--model.order=3"], "maxent": ["--config", "maxent", *SMALL]}
MODERN = {
    name: ["--config", name, *SMALL, "--model.width=16", "--model.schedule.warmup=2"]
    for name in ["llama", "mamba2", "gated-deltanet", "mlstm", "mingru", "mogrifier", "hybrid", "pointer"]
}
OVERLAYS = {"muon"}  # configs that follow a starter
MASKED = {
    name: ["--config", name, *SMALL, "--model.width=16", "--model.schedule.warmup=2"] for name in ["masked", "gpt-bert"]
}
PUZZLES = {
    name: ["--config", name, "--data.draws=24", "--data.held_out=2", "--data.batch_size=8", "--model.width=16"]
    for name in ["recall", "copy", "parity", "permutation"]
}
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
    "Llama": {"heads": 2, "key_heads": 1, "window": 5, "qk_norm": True},
    "Mamba2": {"heads": 2, "state_size": 3, "chunk": 4},
    "GatedDeltaNet": {"heads": 2, "chunk": 4, "negative_eigenvalues": True},
    "MLSTM": {"heads": 2, "chunk": 4},
    "XLSTM": {"heads": 2, "chunk": 4},
    "MinGRU": {},
    "Mogrifier": {"rounds": 3, "rank": 2},
}


def slow(*values):
    """A case that only `make test-thorough` runs."""
    return pytest.param(*values, marks=pytest.mark.thorough)


def quick(cases, *kept):
    """Parameters of which `make test` runs only those that are kept. A tuple holds several arguments."""
    cases = list(cases)
    assert all(case in cases for case in kept)
    return [case if case in kept else slow(*case) if isinstance(case, tuple) else slow(case) for case in cases]


def alternating(rows, columns):
    """Parameters for every pair. `make test` runs each row once, and takes the columns in turn."""
    return quick(product(rows, columns), *zip(rows, cycle(columns)))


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


def mentions(message, *names):
    """Return whether the message has each option, file, value or noun. A number must not be part of a longer one."""
    numbers = re.findall(r"\d+(?:[.,]\d+)*", message)
    return all(name in message if isinstance(name, str) else f"{name:,}" in numbers for name in names)


def process(*arguments, check=True, **options):
    """Run the command in a process of its own."""
    command = [sys.executable, "-m", "nextword", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=300, **options)
    assert not check or done.returncode == 0, done.stderr
    return done


@cache
def fork_server():
    """The multiprocessing context whose processes are forked with their imports done."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["preloaded"])
    with pytest.MonkeyPatch.context() as patch:  # the server does not inherit sys.path
        patch.setenv("PYTHONPATH", str(ROOT / "tests"), prepend=os.pathsep)
        multiprocessing.forkserver.ensure_running()
    return context


def adopt(environment):
    """Give a forked process the test's environment, in place of the fork server's."""
    os.environ.clear()
    os.environ.update(environment)
    if "PYTHONPATH" in environment:
        sys.path[:0] = [path for path in environment["PYTHONPATH"].split(os.pathsep) if path not in sys.path]
    registry.installed.cache_clear()
    torch.set_num_threads(1)


def skip_pictures():
    """Make this process, for good, write empty files in place of figures."""
    from nextword import plots

    plots.render = lambda *_, **__: b""


def _forked(arguments, environment, log, prepare):
    adopt(environment)
    for descriptor in 1, 2:
        os.dup2(os.open(f"{log}.{descriptor}", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), descriptor)
    if prepare:
        prepare()
    main(arguments)


def start(*arguments, log="log", prepare=None, **environment):
    """Start the command in a process that is forked with its imports done. It writes to LOG.1 and LOG.2."""
    call = list(map(str, arguments)), os.environ | environment, log, prepare
    running = fork_server().Process(target=_forked, args=call)
    running.start()
    return running


def finish(running, status=0, log="log"):
    """Wait for a started command, and return its stdout and stderr."""
    running.join(200)
    running.kill()
    out, err = (Path(f"{log}.{descriptor}").read_text("utf-8") for descriptor in (1, 2))
    assert running.exitcode == status, err
    assert "Traceback" not in err, err
    return out, err


def _read_stdin_from(path):
    sys.stdin = open(path, encoding="utf-8")  # noqa: SIM115


def forked(*arguments, check=True, env=None, input=""):
    """Like `process`, without the seconds that a fresh interpreter spends on imports."""
    with tempfile.TemporaryDirectory() as folder:
        log = f"{folder}/log"
        Path(f"{log}.0").write_text(input, "utf-8")
        running = start(*arguments, log=log, prepare=partial(_read_stdin_from, f"{log}.0"), **env or {})
        running.join(200)
        out, err = finish(running, 0 if check else running.exitcode, log)
    return subprocess.CompletedProcess(arguments, running.exitcode, out, err)


def wait_until(condition, running):
    deadline = time.monotonic() + 200
    while not condition():
        assert running.is_alive() and time.monotonic() < deadline
        time.sleep(0.002)


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return str(listener.getsockname()[1])


def start_two(*arguments, prepare=None):
    """Two ranks, as a launcher starts them. They write to the logs rank0 and rank1."""
    world = {"WORLD_SIZE": "2", "GROUP_RANK": "0", "LOCAL_WORLD_SIZE": "2", "TORCHELASTIC_RUN_ID": "test"}
    world |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    options = [*arguments, "--trainer.devices=2", "--trainer.accelerator=cpu"]
    return [start(*options, log=f"rank{rank}", prepare=prepare, RANK=rank, LOCAL_RANK=rank, **world) for rank in "01"]


def on_two(*arguments, prepare=None):
    """Run the command on two ranks, and return the first's stdout and stderr."""
    ranks = start_two(*arguments, prepare=prepare)
    try:
        return [finish(running, log=f"rank{rank}") for rank, running in enumerate(ranks)][0]  # noqa: RUF015
    finally:
        ranks[1].kill()


def ending(run):
    """All that decides how a run would go on."""
    saved = torch.load(Path(run, "last.ckpt"), weights_only=True)
    own = [(each["carried"], each["torch"]) for each in saved["processes"]]
    return saved["global_step"], saved["state_dict"], saved["optimizer_states"][0]["state"], own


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
