"""`nextword explore` against the commands whose numbers it shows, its guards, and the page in a real browser."""

import json
import multiprocessing
import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch
from werkzeug.serving import make_server

from helpers import ROOT, mentions, nextword, read_table, refusal
from nextword import Findings, Probe, diagnostics, load
from nextword_plugins.commands.explore import command, server
from nextword_plugins.commands.explore.reader import Reader
from nextword_plugins.commands.explore.workers import started
from nextword_plugins.probes.attention_maps import attention_weights

TEXTS = ["the owl sees a hen", "the old owl likes a hen"]
MARKUP = "<img src=x onerror=alert(1)> it's $(true)"


class InProcess:
    """A worker without a process, whose answers wait for its `gate`."""

    def __init__(self, name, title):
        self.name, self.title = str(name), title
        self.reader = Reader(load(name))
        self.abilities = self.reader.describe()
        self.gate = threading.Event()
        self.gate.set()

    def ask(self, method, *arguments):
        assert self.gate.wait(60)
        with self.lock:
            return getattr(self.reader, method)(*arguments), []

    lock = threading.Lock()


@pytest.fixture
def workers(trained):
    return [InProcess(trained("lstm", "--data.tokenizer=bpe"), "lstm"), InProcess(trained("onlstm"), "<b>onlstm")]


@pytest.fixture
def client(workers):
    return server.application(workers, "127.0.0.1", True).test_client()


@pytest.mark.parametrize("texts", [TEXTS, [MARKUP], ["今天天气很好。", "今天不好。"]])
def test_the_table_is_what_the_command_prints(texts, client):
    line = client.post("/score", json={"model": 0, "texts": texts}).json["command"]
    typed, _, arguments = line.rpartition(" | nextword ")
    Path("in.txt").write_bytes(subprocess.run(typed, shell=True, capture_output=True, check=True).stdout)
    printed = nextword(*shlex.split(arguments), "--input=in.txt")
    assert client.post("/surprisal.tsv", json={"texts": texts}).text == printed


def test_a_character_that_a_subword_model_has_not_seen_is_pointed_out(trained):
    reader = Reader(load(trained("lstm", "--data.tokenizer=bpe")))
    with diagnostics.new_job(), diagnostics.collect(quiet=True) as notes:
        reader.score(["the owl's hen", "the owl’s hen"], "word")
    assert [note for note in notes if "seldom or never has ’," in note]


def test_the_differences_are_aligned_and_sum_to_that_of_the_sentences(client, workers):
    found = client.post("/score", json={"model": 0, "texts": TEXTS}).json["differences"]
    assert [(part["first"], part["second"]) for part in found if part["changed"]] == [([], [1]), ([2], [3])]
    first, second = (sum(row.surprisal for row in workers[0].reader.model.score(text)) for text in TEXTS)
    assert sum(part["difference"] for part in found) == pytest.approx(second - first, abs=1e-4)


def test_the_expected_words_and_the_continuation_are_those_of_the_commands(client, workers):
    Path("in.txt").write_text(TEXTS[1])
    rows = read_table(nextword("score", "--ckpt_path", workers[0].name, "--input=in.txt", "--measures=top", "--top=8"))
    words = client.post("/expected", json={"model": 0, "texts": TEXTS, "sentence": 1, "index": 2}).json["words"]
    assert " | ".join(f"{each['word']} {each['probability']:.4g}" for each in words) == rows[2]["top"]
    found = client.post("/continue", json={"model": 0, "texts": ["-the owl"], "temperature": 0.7}).json
    assert nextword(*shlex.split(found["command"])[1:]) == found["text"] + "\n"


@pytest.mark.parametrize(
    ("starter", "titles"),
    [
        ("onlstm", ["tree", "Word vectors", "Nearest to owl"]),
        ("transformer-xl", ["memory"]),
        ("tagger", ["tags"]),
        ("translation", ["answer", "source"]),
        ("kneser-ney", []),
    ],
)
def test_each_kind_of_model_has_its_views(starter, titles, trained):
    views = Reader(load(trained(starter))).views(TEXTS[0], "owl")
    assert all(any(title in view.get("title", "") for view in views) for title in titles)
    assert bool(views) == bool(titles) and not any("note" in view and "title" in view for view in views)


@torch.no_grad()
def test_attention_to_the_memory_is_that_within_one_segment(trained):
    task = load(trained("transformer-xl")).task
    whole, cut = (attention_weights(task, [0, 3, 4, 5, 6, 7], border) for border in (6, 3))
    torch.testing.assert_close(cut, whole)
    torch.testing.assert_close(whole.sum(2), torch.ones(2, 6))
    assert not whole.triu(1).any()


class Letters(Probe):
    @classmethod
    def view(cls, task, data, text, word):
        return Findings({"letters": 1 // len(word)})

    def measure(self, task, data):
        return Findings()


def test_any_probe_can_give_a_view_and_its_failure_is_shown(trained):
    reader = Reader(load(trained("kneser-ney")))
    reader._probes = [Letters]
    assert reader.views("a", "a") == [{"title": "numbers", "rows": [["measure", "value"], ["letters", "1"]]}]
    assert mentions(reader.views("a", "")[0]["note"], "zero")


@pytest.mark.parametrize(
    ("headers", "body", "status"),
    [
        ({"Origin": "http://localhost", "Sec-Fetch-Site": "same-origin"}, {}, 200),
        ({"Host": "rebound.invalid"}, {}, 403),
        ({"Host": "192.0.2.1"}, {}, 403),
        ({"Origin": "http://elsewhere.invalid"}, {}, 403),
        ({"Origin": "http://localhost:1"}, {}, 403),
        ({"Origin": "null"}, {}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, {}, 403),
        ({}, {"model": "../other/best.ckpt"}, 400),
        ({}, {"model": -1}, 400),
        ({}, {"texts": ["a\nb"]}, 400),
        ({}, {"texts": ["a" * 601]}, 400),
        ({}, {"texts": ["a" * 10**6]}, 413),
    ],
)
def test_only_the_page_may_ask_and_only_within_limits(headers, body, status, client):
    response = client.post("/score", json={"model": 0, "texts": TEXTS} | body, headers=headers)
    assert response.status_code == status and ("error" in response.json) == (status != 200)
    assert "default-src 'self'" in response.headers["Content-Security-Policy"]


def test_a_study_stands_for_its_arms():
    study = ROOT / "tests/stored/study-4908f8a/finished"
    titles = command._titles([str(study)])
    assert {"kn", "lstm"} <= {*titles.values()} <= json.loads((study / "summary.json").read_text())["arms"].keys()
    assert all(Path(run, "best.ckpt").exists() for run in titles)


def test_a_port_in_use_or_a_missing_run_is_reported():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "--port" in refusal("explore", "nowhere", f"--port={taken.getsockname()[1]}")
    assert "nowhere" in refusal("explore", "nowhere", "--port=0")


@pytest.mark.thorough
def test_a_model_that_stands_still_holds_up_no_other(trained):
    with started({str(trained("lstm")): "one", str(trained("kneser-ney")): "other"}, "cpu") as (one, other):
        os.kill(next(iter(one.pool._processes)), signal.SIGSTOP)
        assert len(other.ask("score", TEXTS, "word")[0]) == 2
    assert not multiprocessing.active_children()


@pytest.mark.thorough
def test_the_command_serves_on_the_loopback_address_until_ctrl_c(trained):
    from urllib.request import ProxyHandler, build_opener

    arguments = [sys.executable, "-m", "nextword", "explore", trained("lstm"), "--port=0"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        address = process.stdout.readline().strip()
        try:
            assert address.startswith("http://127.0.0.1:")
            assert json.load(build_opener(ProxyHandler({})).open(f"{address}models"))["models"][0]["scores"]
        finally:
            process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.communicate(timeout=30)[1]


@contextmanager
def opened(workers):
    """Yield the page in a narrow window. Afterwards, check that it had no errors and asked no other server."""
    if not (browser_path := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium on the PATH")
    from playwright.sync_api import sync_playwright

    http = make_server("127.0.0.1", 0, server.application(workers, "127.0.0.1", True), threaded=True)
    threading.Thread(target=http.serve_forever, daemon=True).start()
    offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    try:
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=browser_path, args=offline)
            page, events = browser.new_page(viewport={"width": 340, "height": 700}), []
            page.on("request", lambda request: events.append(request.url))
            page.on("pageerror", lambda error: events.append(str(error)))
            page.goto(f"http://127.0.0.1:{http.port}/")
            page.wait_for_selector("#models li")
            yield page
            assert all(event.startswith((f"http://127.0.0.1:{http.port}/", "data:", "blob:")) for event in events), (
                events
            )
            browser.close()
    finally:
        http.shutdown()


def test_in_a_narrow_browser_from_the_keyboard_alone(workers):
    with opened(workers) as page:
        from playwright.sync_api import expect

        def press(*keys):
            for key in keys:
                page.keyboard.press(key)

        workers[1].gate.clear()
        page.keyboard.type(TEXTS[0])
        expect(page.locator(".typed")).to_have_text([*TEXTS[0].split(), "<eos>"])
        expect(page.locator(".state")).to_have_text(["", "working…"])
        workers[1].gate.set()
        press("Tab")
        page.keyboard.insert_text(TEXTS[1])
        expect(page.locator("#differences tr.changed")).to_have_count(2)
        expect(page.locator(".state")).to_have_text(["", ""])
        owl = [f"{worker.reader.model.score(TEXTS[0])[1].surprisal:.1f}" for worker in workers]
        expect(page.locator("#word-0-1 .slot")).to_have_text(owl)

        press("Tab", "ArrowRight", "Enter")
        expect(page.locator("#expected table")).to_have_count(2)
        press("Tab", "Tab", "Tab", "Tab", "Enter")  # past the second sentence, the differences and the first model
        expect(page.locator(".views img")).to_have_count(2, timeout=30_000)
        expect(page.locator(".views")).to_contain_text(["", "Nearest to owl"])
        page.focus("#temperature")
        press("Enter")
        expect(page.locator("#continuations p[dir]")).to_contain_text([TEXTS[0]] * 2)
        assert page.evaluate("document.documentElement.scrollWidth") <= 340
        page.focus("[data-download='surprisal.svg']")
        with page.expect_download() as download:
            press("Enter")
        assert "surprisal (bits)" in Path(download.value.path()).read_text()

        page.fill("#second", "")
        expect(page.locator("#continuations p")).to_have_count(0)
        page.fill("#first", MARKUP)
        expect(page.locator(".typed")).to_have_text([*MARKUP.split(), "<eos>"])
        assert page.locator("img[src=x], b").count() == 0
        page.fill("#first", "今天很好。")
        expect(page.locator(".typed")).to_have_text([*"今天很好。", "<eos>"])
        page.fill("#first", "a " * 400)
        expect(page.locator("#messages")).to_contain_text("at most 600 characters")
