"""Fixtures. They import torch only when they run, so that the process that directs the workers starts quickly."""

import gc
import hashlib
import logging
import os
import shutil
import socket
import sys
from functools import cache
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import settings

from nextword import diagnostics, registry
from nextword.cli.startup import import_lightning

settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--thorough", action="store_true", help="run the slow cases too, and kill 50 times")


def pytest_collection():
    import_lightning()
    gc.set_threshold(50_000, 10, 20)  # with the default, the collector keeps walking the libraries' objects


def pytest_collection_finish():
    gc.freeze()


def pytest_runtest_setup(item):
    if item.get_closest_marker("thorough") and not item.config.getoption("thorough"):
        pytest.skip("slow: run `make test-thorough`")


@pytest.fixture(scope="session", autouse=True)
def sealed_environment(tmp_path_factory):
    """A cache of its own, no wandb, and a download mirror that is a loopback port on which nothing listens."""
    import torch

    torch.set_num_threads(1)
    with pytest.MonkeyPatch.context() as patch, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        patch.setenv("NEXTWORD_MIRROR", f"http://127.0.0.1:{closed.getsockname()[1]}")
        patch.setenv("NEXTWORD_CACHE", str(tmp_path_factory.mktemp("cache")))
        for name in "WANDB_DATA_DIR", "WANDB_CACHE_DIR", "WANDB_CONFIG_DIR":
            patch.setenv(name, str(tmp_path_factory.mktemp("wandb")))
        for name, value in {"WANDB_MODE": "disabled", "OMP_NUM_THREADS": "1", "no_proxy": "127.0.0.1"}.items():
            patch.setenv(name, value)
        patch.setenv("GLOO_SOCKET_IFNAME", socket.if_indextoname(1))  # the loopback interface
        yield


@pytest.fixture(autouse=True)
def own_folder_and_seed(tmp_path):
    import torch

    before = os.getcwd()
    os.chdir(tmp_path)
    torch.manual_seed(0)
    logging.getLogger("nextword").setLevel(logging.INFO)  # a command that played a later rank has raised it
    with diagnostics.new_job():
        yield
    os.chdir(before)


@pytest.fixture
def third_party(tmp_path):
    """Installs tests/third_party.py as a distribution, and gives a function that removes it."""
    info = tmp_path / "site/third_party-1.0.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: third_party\nVersion: 1.0\n")
    entries = "".join(
        f"{name} = third_party:{name}\n" for name in ["Syllables", "Sizes", "Signs", "Adadelta", "Halving"]
    )
    (info / "entry_points.txt").write_text(f"[nextword.plugins]\n{entries}")
    shutil.copy(Path(__file__).with_name("third_party.py"), info.parent)

    def remove():
        patch.undo()
        sys.modules.pop("third_party", None)
        registry.installed.cache_clear()

    patch = pytest.MonkeyPatch()
    remove()
    patch.syspath_prepend(info.parent)
    yield remove
    remove()


@pytest.fixture
def no_pictures(request, monkeypatch):
    """Skips the slow rendering of figures in a test that never looks at them. `make test-thorough` renders them."""
    if not request.config.getoption("thorough"):
        monkeypatch.setattr("nextword.plots.render", lambda *_, **__: b"")


@pytest.fixture
def launch(request):
    """Runs a command in another process: a forked one, or with `make test-thorough` a fresh interpreter."""
    from helpers import forked, process

    return process if request.config.getoption("thorough") else forked


@pytest.fixture(scope="session")
def made_once(request, tmp_path_factory):
    """made_once(name, fill) is a folder that all workers share. The first to ask for it calls fill(folder)."""
    root = tmp_path_factory.getbasetemp()
    if hasattr(request.config, "workerinput"):
        root = root.parent

    def get(name, fill):
        folder, done = root / name, root / f"{name}.done"
        with FileLock(root / f"{name}.lock"):
            if not done.exists():
                shutil.rmtree(folder, ignore_errors=True)  # what a failed attempt has left
                folder.mkdir()
                fill(folder)
                done.touch()
        return folder

    return get


@pytest.fixture(scope="session")
def corpus(made_once):
    from helpers import write_corpus

    return made_once("corpus", write_corpus)


@pytest.fixture(scope="session")
def trained(corpus, made_once, tmp_path_factory):
    """trained("lstm", more arguments) is the folder of a tiny finished run.

    It is trained once, and each worker gets a copy, since commands write their results into it.
    """
    from helpers import MASKED, MODERN, PUZZLES, TASKS, TINY, nextword, write_examples

    @cache
    def run(config, *arguments):
        def train(folder):
            data = write_examples(folder / "data", config) if config in TASKS else corpus
            path = [] if config in PUZZLES else ["--data.path", data]
            options = (TINY | MODERN | MASKED | TASKS | PUZZLES)[config]
            nextword("fit", *options, *path, "--run_dir", folder / config, *arguments)

        digest = hashlib.sha256(repr(arguments).encode()).hexdigest()[:12]
        original = made_once(f"{config}-{digest}", train)
        return shutil.copytree(original, tmp_path_factory.mktemp(config), dirs_exist_ok=True) / config

    return run
