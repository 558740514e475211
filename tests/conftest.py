import logging
import os
import shutil
import socket
import sys

import pytest
import torch
from hypothesis import settings

from helpers import MODERN, PUZZLES, ROOT, TASKS, TINY, nextword, write_corpus, write_examples
from nextword import diagnostics, registry

settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--thorough", action="store_true", help="run the slow cases too, and kill 50 times")


def pytest_runtest_setup(item):
    if item.get_closest_marker("thorough") and not item.config.getoption("thorough"):
        pytest.skip("slow: run `make test-thorough`")


@pytest.fixture(scope="session", autouse=True)
def sealed_environment(tmp_path_factory):
    """A cache of its own, no wandb, and a download mirror that is a loopback port on which nothing listens."""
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
    shutil.copy(ROOT / "tests/third_party.py", info.parent)

    def remove():
        patch.undo()
        sys.modules.pop("third_party", None)
        registry.installed.cache_clear()

    patch = pytest.MonkeyPatch()
    remove()
    patch.syspath_prepend(info.parent)
    yield remove
    remove()


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("corpus"))


@pytest.fixture(scope="session")
def trained(corpus, tmp_path_factory):
    """trained("lstm", more arguments) is the folder of a tiny finished run, made once."""
    runs = {}

    def run(config, *arguments):
        if (config, arguments) not in runs:
            folder = tmp_path_factory.mktemp(config) / config
            data = write_examples(folder.with_name("data"), config) if config in TASKS else corpus
            path = [] if config in PUZZLES else ["--data.path", data]
            nextword("fit", *(TINY | MODERN | TASKS | PUZZLES)[config], *path, "--run_dir", folder, *arguments)
            runs[config, arguments] = folder
        return runs[config, arguments]

    return run
