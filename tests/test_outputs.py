"""Nothing of the user's is overwritten, no result replaces another, and what is shared names no folder."""

import json
import shlex
import shutil
import zipfile
from pathlib import Path

import pytest

from helpers import TINY, measure, mentions, nextword, refusal, sentences, slow, write_corpus
from nextword import UserError
from nextword.files import new_folder
from nextword.privacy import names_only, with_folders
from nextword.runs import checkpoint


@pytest.fixture
def run(trained):
    return Path(shutil.copytree(trained("kneser-ney"), "my run", ignore=shutil.ignore_patterns("test*", "probes")))


def contents(folder="."):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_an_output_replaces_only_an_earlier_result(run):
    Path("other.txt").write_text("the owl sees\n")
    Path("mine.json").write_text('{"text": "the owl"}')
    Path("found/MinimalPairs").mkdir(parents=True)
    Path("pairs.tsv").write_text("the owl\towl the\n")
    before = contents()
    for output in "./other.txt", "mine.json", run / "best.ckpt", run / "config.yaml":
        said = refusal("test", "--ckpt_path", run, "--data.path=other.txt", "--output", output)
        assert mentions(said, Path(output).name, "--output")
    probe = ["probe", "--ckpt_path", run, "--probe=MinimalPairs", "--probe.path=pairs.tsv"]
    assert "mine.json" in refusal(*probe, "--output=.", "--name=mine")
    assert "MinimalPairs" in refusal(*probe, "--output=found")
    assert "--wandb" in refusal(*probe, "--output=new", "--wandb=offline")
    assert contents() == before


@pytest.mark.parametrize("command", ["test", pytest.param("validate", marks=pytest.mark.thorough)])
def test_another_text_protocol_or_checkpoint_gets_its_own_file(command, run):
    Path("other.txt").write_text("the owl sees\n")
    limit = "--trainer.limit_test_batches=1" if command == "test" else "--trainer.limit_val_batches=1"
    for option in "--data.path=other.txt", "--data.streams=2", limit, f"--ckpt_path={run}/last.ckpt":
        nextword(command, "--ckpt_path", run, option)
    assert not (run / f"{command}.json").exists() and "test/" not in (run / "metrics.csv").read_text()
    nextword(command, "--ckpt_path", run, "--data.streams=1")  # which is the run's own
    nextword(command, "--ckpt_path", run, "--data.path=./other.txt")
    assert len(list(run.glob(f"{command}*.json"))) == 5
    (other,) = run.glob(f"{command}-other-*.json")
    assert json.loads(other.read_text())["tokens"] == 4
    assert (run / f"{command}.json").exists() and (run / f"{command}-last.json").exists()


def test_findings_on_a_second_data_set_take_its_name(run):
    for name, count in ("first", 1), ("second", 2), ("first", 3):
        Path(f"{name}.tsv").write_text("the owl\towl the\n" * count)
        nextword("probe", "--ckpt_path", run, "--probe=MinimalPairs", f"--probe.path={name}.tsv")
    paths = {path.stem: json.loads(path.read_text())["settings"]["path"] for path in run.glob("probes/*.json")}
    assert paths == {"MinimalPairs": "first.tsv", "MinimalPairs-second": "second.tsv"}


def test_a_printed_command_can_be_pasted(run):
    said = refusal("fit", *TINY["kneser-ney"], "--model.order=2", "--run_dir", run)
    assert shlex.split(said.partition("--ckpt_path")[2].strip().removesuffix(".")) == [str(run / "last.ckpt")]


def test_a_new_folder_clears_what_a_kill_has_left_but_not_what_is_being_written():
    Path("to/.hf.partial/folder").mkdir(parents=True)
    Path("to/.hf.partial/folder/half").touch()
    with new_folder(Path("to/hf")) as folder:
        (folder / "whole").touch()
        with pytest.raises(UserError, match="to/hf"), new_folder(Path("to/hf")):
            pass
    assert sorted(map(str, Path("to").rglob("*"))) == ["to/hf", "to/hf/whole"]


def test_only_absolute_paths_lose_their_folders():
    kept = ["book.txt", "texts/book.txt", "hf:openai-community/gpt2", "https://example.org/a/b", "/", "/NN", 3, None]
    assert names_only(kept) == kept
    paths = {"a": ["/home/ann/my books/one.txt", "hf:/home/ann/tiny/"], "b": r"C:\Users\ann\one.txt"}
    assert names_only(paths) == {"a": [".../one.txt", "hf:.../tiny/"], "b": ".../one.txt"}
    assert with_folders(names_only(paths), paths) == paths
    assert with_folders({"b": ".../two.txt"}, paths) == {"b": ".../two.txt"}


def test_a_checkpoint_names_no_folder_and_its_run_still_knows_them(trained, monkeypatch, tmp_path):
    book = tmp_path / "book.txt"
    book.write_text("\n".join(sentences(100, 0)) + "\n")
    settings = "{monitor: val/nll, dirpath: kept, save_on_train_epoch_end: false}"
    keeping = f"--trainer.callbacks+={{class_path: ModelCheckpoint, init_args: {settings}}}"
    options = ["--data.path=book.txt", "--trainer.max_epochs=1", "--save_at_tokens=[40]", keeping]
    nextword("fit", "--init_from", trained("lstm"), *options, "--run_dir=run")
    nextword("fit", "--ckpt_path=run", "--trainer.max_epochs=2")
    assert len(list(Path("kept").iterdir())) == 1  # it has found the first, and removed it for a better one
    for path in Path().rglob("*.ckpt"):
        with zipfile.ZipFile(path) as archive:
            assert all(str(tmp_path.parent).encode() not in archive.read(name) for name in archive.namelist())

    monkeypatch.chdir(write_corpus("elsewhere"))
    assert checkpoint.read(tmp_path / "run/last.ckpt").config["init_from"] == str(trained("lstm") / "best.ckpt")
    expected = measure("../run/tokens-40.ckpt")
    shutil.copy("../run/tokens-40.ckpt", "alone.ckpt")
    shutil.copy("test.txt", "book.txt")  # another text of that name
    assert mentions(refusal("test", "--ckpt_path=alone.ckpt"), "book.txt", "--data.path")
    assert measure("alone.ckpt", "--data.path", book)["nll"] == expected["nll"]


def test_the_results_and_the_export_of_a_pretrained_model(tmp_path):
    from nextword_plugins.importers.hf import HF

    source = f"hf:{HF.example(tmp_path / 'tiny')}"
    for name in "book", "other":
        Path(f"{name}.txt").write_text(f"the owl sees the {name}\n")
        nextword("test", "--ckpt_path", source, f"--data.path={name}.txt")
    (folder,) = Path("runs").glob("tiny-*")
    nextword("test", "--ckpt_path", source, "--trainer.limit_test_batches=1")
    assert json.loads((folder / "test.json").read_text())["data"].endswith("book.txt")
    assert len(list(folder.glob("test-other-*.json"))) == 1

    nextword("import", source, "--run_dir=shared/run")
    nextword("export", "--ckpt_path=shared/run", "--format=huggingface", "--output=shared/model")
    assert [path.name for path, data in contents("shared").items() if str(tmp_path).encode() in data] == ["config.yaml"]


def test_compare_finds_the_test_of_another_checkpoint(trained):
    run = Path(shutil.copytree(trained("lstm"), "run"))
    tested = json.loads(nextword("test", "--ckpt_path", run / "last.ckpt"))
    assert f"{tested['perplexity']:.2f}" in nextword("compare", run / "last.ckpt")


@pytest.mark.parametrize("name", ["figure.svg", slow("figure.pdf"), slow("figure.png"), "vectors.npz"])
def test_a_figure_or_vectors_replace_their_like_and_nothing_else(trained, name):
    run = trained("lstm")
    Path("in.txt").write_text("the owl\n")
    option = "--output" if name.endswith("npz") else "--plot"
    model = ["embed", "--ckpt_path", run] if option == "--output" else ["score", "--models", run]
    command = *model, "--input=in.txt", option, name
    Path(name).write_text("my thesis on nextword")
    assert option in refusal(*command) and Path(name).read_text() == "my thesis on nextword"
    Path(name).unlink()
    nextword(*command)
    nextword(*command)
    assert str(run.parent).encode() not in Path(name).read_bytes()
