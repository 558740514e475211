"""Downloads, from a server of our own on the loopback address."""

import hashlib
import io
import shutil
import tarfile
import threading
import zipfile
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest

from helpers import measure, mentions, nextword, refusal, shared
from nextword import TextData, UserError
from nextword.data.standard import CORPORA


@pytest.fixture(autouse=True)
def empty_cache(monkeypatch):
    monkeypatch.setenv("NEXTWORD_CACHE", str(Path("cache").absolute()))


@pytest.fixture
def mirror(monkeypatch):
    """Serves ./mirror, and gives the list of paths that were asked for."""

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            requests.append(self.path)

    requests = []
    with HTTPServer(("127.0.0.1", 0), partial(Handler, directory=Path("mirror").absolute())) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("NEXTWORD_MIRROR", f"http://127.0.0.1:{server.server_port}")
        yield requests
        server.shutdown()


@pytest.fixture
def publish(mirror, monkeypatch):
    """Puts a small stand-in for a corpus's archive on the mirror, and expects its hash."""

    def put(name, members):
        (download,) = CORPORA[name].downloads
        path = Path("mirror", name, download.name)
        path.parent.mkdir(parents=True)
        if path.suffix == ".zip":
            with zipfile.ZipFile(path, "w") as archive:
                for member, content in members.items():
                    archive.writestr(member, content)
        else:
            with tarfile.open(path, "w:gz") as archive:
                for member, content in members.items():
                    (info := tarfile.TarInfo(member)).size = len(content)
                    archive.addfile(info, io.BytesIO(content))
        download = download._replace(sha256=hashlib.sha256(path.read_bytes()).hexdigest())
        monkeypatch.setitem(CORPORA, name, replace(CORPORA[name], downloads=(download,)))
        return path

    return put


def lengths(data):
    return [len(data.split(name)) for name in ("train", "valid", "test")]


@pytest.mark.parametrize(
    ("name", "tokens"), [("ptb", [929_589, 73_760, 82_430]), ("wikitext-2", [2_088_628, 217_646, 245_569])]
)
def test_the_real_files_pass_their_hashes_and_are_fetched_once(name, tokens, mirror, capsys):
    shutil.copytree(shared(name), Path("mirror", name), copy_function=shutil.copyfile)
    assert lengths(TextData(name)) == lengths(TextData(name)) == tokens
    assert len(mirror) == 3
    assert "100%" in capsys.readouterr().err


def test_tiny_shakespeare_says_that_its_test_is_its_validation(mirror):
    shutil.copytree(shared("tinyshakespeare"), Path("mirror/tinyshakespeare"), copy_function=shutil.copyfile)
    nextword("fit", "--config=kneser-ney", "--model.order=1", "--data.path=tinyshakespeare", "--run_dir=run")
    record = measure("run", "--data.streams=64")
    assert (record["tokens"], record["protocol"]["split"]) == (111_540, "valid")


def test_enwik8_is_every_byte_split_90_5_5(publish):
    publish("enwik8", {"enwik8": ("é\n\n<a>\r\n" * 110).encode() + b"0123456789"})
    data = TextData("enwik8")
    assert (lengths(data), data.split("test").bytes, len(data.tokenizer)) == ([900, 50, 50], 50, 256)


def test_the_real_start_of_enwik8(publish):
    publish("enwik8", {"enwik8": (shared("enwik8-slice") / "enwik5").read_bytes()})
    assert lengths(TextData("enwik8")) == [90_000, 5000, 5000]


def test_text8_is_characters_with_no_line_end(publish):
    publish("text8", {"text8": b" owls hunt" * 20})
    data = TextData("text8")
    assert lengths(data) == [180, 10, 10]
    assert data.tokenizer.decode(data.split("test").tokens) == " owls hunt"


def test_wikitext_103_counts_blank_lines(publish):
    publish("wikitext-103", {f"wikitext-103/wiki.{s}.tokens": b" \n a <unk> \n \n" for s in ("train", "valid", "test")})
    assert lengths(TextData("wikitext-103")) == [5, 5, 5]


def test_lm1b_joins_its_shards_and_unpacks_only_into_the_cache(publish):
    train, held = "r13/training-monolingual.tokenized.shuffled", "r13/heldout-monolingual.tokenized.shuffled"
    publish(
        "lm1b",
        {
            f"{train}/news.en-00002-of-00100": b"a b\n",
            f"{train}/news.en-00001-of-00100": b"a a b\n",
            f"{held}/news.en-00000-of-00100": b"all the held out text\n",
            f"{held}/news.en.heldout-00000-of-00050": b"a\n",
            f"{held}/news.en.heldout-00001-of-00050": b"a a\n",
            "../../../escaped": b"x",
        },
    )
    data = TextData("lm1b")
    assert data.tokenizer.decode(data.split("train").tokens) == "a a <unk>\na <unk>\n"
    assert lengths(data) == [7, 3, 2]
    assert not list(Path().rglob("escaped"))


def test_a_wrong_file_is_never_kept(publish):
    publish("text8", {"text8": b"a" * 20}).write_text("<Error>AccessDenied</Error>")
    with pytest.raises(UserError, match="SHA-256"):
        TextData("text8").split("train")
    assert not list(Path("cache/downloads/text8").iterdir())


def test_offline_the_error_says_which_files_go_where():
    message = refusal("fit", "--config", "ptb/zaremba-small")
    assert mentions(
        message, "ptb.train.txt", "ptb.valid.txt", "ptb.test.txt", str(Path("cache/downloads/ptb").absolute())
    )


def test_a_file_that_was_put_there_by_hand_is_used(publish, mirror):
    archive = publish("text8", {"text8": b"a" * 20})
    shutil.move(archive.parent, "cache/downloads/text8")
    assert lengths(TextData("text8")) == [18, 1, 1]
    assert not mirror
