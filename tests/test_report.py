"""The HTML page, in a real browser where there is one, and probes' numbers in the comparison."""

import json
import shutil
import statistics
from pathlib import Path

import pytest

from helpers import TINY, mentions, nextword, read_table, refusal, write_corpus
from nextword import load
from nextword_plugins.commands.compare.charts import curve, draw, group_chart
from nextword_plugins.commands.compare.comparison import Result, group
from nextword_plugins.names import names_only

ATTACK = "<script>document.title='run'</script> <img/src=x/onerror=alert(1)> $a_{$ &amp;"
TEXT = f"{ATTACK}\n今天天气很好，我们去公园。\n"


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Two seeds of a word model and a character model, on a text that tries to be markup."""
    folder = tmp_path_factory.mktemp("report")
    corpus = write_corpus(folder / "text", train=TEXT * 20, valid=TEXT * 4, test=TEXT)
    made = {"lstm-1": [], "lstm-2": ["--seed_everything=2"], "<b>字符": ["--data.tokenizer=char"]}
    for name, arguments in made.items():
        nextword("fit", *TINY["lstm"], "--data.path", corpus, "--run_dir", folder / name, *arguments)
        nextword("test", "--ckpt_path", folder / name)
        nextword("probe", "--ckpt_path", folder / name, "--probe=Geometry", "--probe.tokens=0")
    return [folder / name for name in made]


@pytest.mark.thorough
def test_probe_numbers_and_charts_are_means_over_seeds(runs):
    seeds = [json.loads((run / "probes/Geometry.json").read_text("utf-8")) for run in runs[:2]]
    cosines = [seed["numbers"]["mean_cosine"] for seed in seeds]
    row, _ = read_table(nextword("compare", *runs, "--probes", "--format=csv"), ",")
    assert row["run"] == "lstm-{1,2}"
    assert float(row["Geometry/mean_cosine"]) == statistics.mean(cosines)
    assert float(row["Geometry/mean_cosine_sd"]) == statistics.stdev(cosines)
    assert f"{statistics.mean(cosines):.4g} ±" in nextword("compare", *runs, "--probes")

    [both] = group([Result.read(str(run)) for run in runs[:2]])
    values = [seed["charts"]["spectrum"]["lines"]["this run"][1][1] for seed in seeds]
    assert group_chart(both, "Geometry", "spectrum").lines["this run"][1][1] == pytest.approx(statistics.mean(values))


def test_a_learning_curve_runs_over_tokens(runs):
    logged = read_table((runs[0] / "metrics.csv").read_text(), ",")
    [perplexity] = [float(row["val/perplexity"]) for row in logged if row["val/perplexity"]]
    assert curve(Result.read(str(runs[0])), "val/perplexity") == ([20 * 7 / 1e6], [perplexity])


def test_losses_under_another_vocabulary_have_an_axis_of_their_own(runs):
    groups = group([Result.read(str(run)) for run in runs])
    for result in (result for each in groups for result in each):
        chart = {"x": "position", "y": "loss, nats", "lines": {"loss": ([1], [2.0])}}
        result.findings["Own"] = {"charts": {"by position": chart}}
    drawn = draw(groups)

    def shown(figure):
        return [text.get_text() for text in figure.legends[0].get_texts()]

    for title in "validation perplexity", "training loss":
        assert [shown(drawn.curves[title + end]) for end in ("", " (2)")] == [["lstm-{1,2}"], ["<b>字符"]]
    assert [shown(found[""]) for found in drawn.probes["Own"].values()] == [["lstm-{1,2}"], ["<b>字符"]]
    assert shown(drawn.probes["Geometry"]["spectrum"][""]) == ["lstm-{1,2}", "<b>字符"]


def test_findings_about_other_weights_or_settings_are_marked(runs):
    shutil.copytree(runs[0], "copy")
    path = Path("copy/probes/Geometry.json")
    record = json.loads(path.read_text("utf-8"))
    path.write_text(json.dumps(record | {"step": 1, "settings": record["settings"] | {"tokens": 9}}))
    printed = nextword("compare", runs[0], "copy", "--probes")
    step, settings = (line for line in printed.splitlines() if line.startswith("* Geometry"))
    assert mentions(step, "copy", "step", 1) and mentions(settings, "settings", "tokens")
    path.write_text("{}")
    assert "Geometry.json" in refusal("compare", "copy", "--probes")
    shutil.copytree(runs[1], "unprobed", ignore=shutil.ignore_patterns("probes"))
    assert mentions(nextword("compare", runs[0], "unprobed", "--probes").splitlines()[-1], "Geometry", "seeds", 1, 2)


@pytest.mark.thorough
def test_the_page_needs_no_checkpoint_and_takes_a_text(runs):
    shutil.copytree(runs[0], "copy", ignore=shutil.ignore_patterns("*.ckpt", "metrics.csv"))
    Path("own.txt").write_text("zebra <i>", "utf-16")
    nextword("compare", "copy", runs[2], "--html=page.html", "--text=own.txt", "--charts=charts")
    page = Path("page.html").read_text("utf-8")
    assert mentions(page, "best.ckpt", "interval covers")
    assert all(text in page for text in [">zebra<", "&lt;i&gt;"])
    assert {"validation-perplexity.png", "Geometry-spectrum.png"} <= {path.name for path in Path("charts").iterdir()}


def test_the_page_names_no_folder_and_quotes_text_only_if_asked(runs, no_pictures):
    copies = [shutil.copytree(runs[2], Path(name, "run").absolute()) for name in ("first", "second")]
    path = copies[0] / "probes/Geometry.json"
    record = json.loads(path.read_text("utf-8"))
    record["tables"]["examples"] = [{"sentence": "a private sentence"}]
    path.write_text(json.dumps(record | {"notes": [f"It read {Path.cwd()}/ratings.tsv."]}))
    (copies[1] / "best.ckpt").unlink()
    for options in [], ["--text"]:
        nextword("compare", *copies, "--html=page.html", *options)
        page = Path("page.html").read_text("utf-8")
        assert mentions(page, "first/run", "second/run", "ratings.tsv") and Path.cwd().name not in page
        assert ("a private sentence" in page) == (">公<" in page) == bool(options)
    assert str(runs[2].parent) not in (runs[2] / "test.json").read_text()


def test_only_paths_lose_their_folders(monkeypatch):
    monkeypatch.setenv("HOME", "/Users/Ann Lee")
    paths = ["/Users/Ann Lee/a/b.txt", "hf:/srv/gpt", "in (/srv/x/y)", "~/z", r"C:\Users\ann\w", "/Users/Ann Lee/c"]
    assert names_only(paths) == ["b.txt", "hf:gpt", "in (y)", "z", "w", "c"]
    others = ["bits/byte", "a / b / c", "hf:owner/name", "https://example.org/a/b", "runs/a/b"]
    assert names_only(others) == others
    assert names_only({"/a/best": 1, "/b/best": 2}) == {"best": 1, "best (2)": 2}


def test_the_page_and_the_charts_replace_only_their_own_kind(runs, no_pictures):
    Path("own.txt").write_text("zebra")
    assert "--html" in refusal("compare", runs[2], "--html=own.txt", "--text=./own.txt")
    assert "--html" in refusal("compare", runs[2], "--html=own.txt")
    assert "--charts" in refusal("compare", runs[2], "--charts=own.txt")
    for _ in range(2):
        nextword("compare", runs[2], "--html=page.html", "--charts=.")
    shutil.copy("own.txt", "validation-perplexity.png")
    assert "validation-perplexity.png" in refusal("compare", runs[2], "--charts=.")
    assert Path("own.txt").read_text() == Path("validation-perplexity.png").read_text() == "zebra"


def test_in_a_browser(runs):
    if not (browser_path := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium on the PATH")
    from playwright.sync_api import sync_playwright

    nextword("compare", *runs, "--html=page.html", "--text")
    offline = ["--disable-background-networking", "--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=browser_path, args=offline)
        # Without the page's own policy, which would hide a fault in the escaping.
        page, events = browser.new_page(bypass_csp=True, viewport={"width": 400, "height": 800}), []
        page.on("request", lambda request: events.append(request.url[:5]))
        page.on("dialog", lambda dialog: (events.append("alert"), dialog.dismiss()))
        page.goto(Path("page.html").absolute().as_uri())

        assert page.title().startswith("nextword")
        assert [event for event in events if event != "data:"] == ["file:"]
        assert page.locator("script, b").count() == 0
        assert page.locator("td", has_text="<b>字符").count()
        widths = page.eval_on_selector_all("img", "images => images.map(image => image.naturalWidth)")
        assert len(widths) >= 6
        assert min(widths) > 100
        assert page.evaluate("document.documentElement.scrollWidth") <= 400

        assert page.locator(".sample").all_inner_texts() == [f"{line}↵" for line in TEXT.splitlines()] * 2
        by_character = page.locator(".sample").last.locator("span")
        assert by_character.all_inner_texts() == list("今天天气很好，我们去公园。↵")
        first = page.locator(".sample span").first.get_attribute("title")
        assert first == f"{load(runs[0]).score(ATTACK)[0].surprisal:.1f} bits"
        browser.close()
