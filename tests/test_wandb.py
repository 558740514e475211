"""The real WandbLogger, offline, read back from its files."""

import json
import re
import shutil
import struct
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import wandb
import yaml
from wandb.proto.wandb_internal_pb2 import Record
from wandb.sdk.launch.sweeps.utils import create_sweep_command_args
from wandb.sdk.lib.wbauth import write_netrc_auth
from wandb_workspaces.workspaces import Workspace

from helpers import ROOT, TINY, mentions, nextword, refusal
from nextword import Probe, registry
from nextword.training.loggers import has_wandb_key
from nextword_plugins.probes.reading.times import ReadingTimes
from nextword_plugins.probes.syntaxgym import SyntaxGym


def records(path):
    """After a 7-byte header come chunks of (checksum, length, kind) in blocks of 32 KiB."""
    data, position, pending = path.read_bytes(), 7, b""
    while position + 7 <= len(data):
        if (left := -position % 32768) and left < 7:
            position += left
            continue
        _, length, kind = struct.unpack_from("<IHB", data, position)
        pending += data[position + 7 : position + 7 + length]
        position += 7 + length
        if kind in (1, 4):  # whole, or the last part
            yield Record.FromString(pending)
            pending = b""


def as_dict(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def test_config_metrics_and_samples_under_one_id(corpus, monkeypatch):
    monkeypatch.delenv("WANDB_MODE")
    opened, init = [], wandb.init

    def noting(**options):
        run = init(**options)
        opened.append(run.settings)
        return run

    monkeypatch.setattr(wandb, "init", noting)
    nextword("fit", *TINY["lstm"], "--data.path", corpus, "--run_dir=run", "--trainer.max_steps=3")
    nextword("fit", "--ckpt_path=run/last.ckpt", "--trainer.max_steps=6")
    tested = json.loads(nextword("test", "--ckpt_path=run"))

    logged = [record for path in sorted(Path("run/wandb").glob("offline-run-*/*.wandb")) for record in records(path)]
    runs = [record.run for record in logged if record.HasField("run")]
    assert len(runs) == 3
    assert len({run.run_id for run in runs}) == 1
    assert [settings.resume for settings in opened] == ["allow"] * 3  # or a sync would keep the last folder alone
    assert as_dict(runs[0].config.update)["model"]["init_args"]["width"] == 20

    history = [as_dict(record.history.item) for record in logged if record.HasField("history")]
    for key, steps in {
        "train/tokens_per_second": [3, 6],
        "train/gradient_norm": [3, 6],
        "val/perplexity": [3, 6],
    }.items():
        assert [row["trainer/global_step"] for row in history if key in row] == steps
    assert [(row["trainer/global_step"], row["test/nll"]) for row in history if "test/nll" in row] == [
        (6, tested["nll"])
    ]

    tables = [
        json.loads(path.read_text()) for path in Path("run/wandb").glob("offline-run-*/files/media/table/samples*")
    ]
    assert sorted(table["data"][0][0] for table in tables) == [3, 6]
    assert all("owl" in " ".join(text for _, text in table["data"]) for table in tables)


def test_it_follows_wandb_mode(trained):
    assert not (trained("lstm") / "wandb").exists()


@pytest.fixture
def logged_out(monkeypatch, tmp_path):
    """wandb knows no key, remembers none afterwards, and cannot start the service that talks to its server."""
    for name in "WANDB_API_KEY", "WANDB_IDENTITY_TOKEN_FILE", "WANDB_BASE_URL", "WANDB_ENTITY", "WANDB_PROJECT":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    for name in "wandb.init", "wandb.sdk.wandb_setup._WandbSetup.ensure_service":
        monkeypatch.setattr(name, lambda *_, **__: pytest.fail("wandb was started"))
    wandb.teardown()
    yield
    wandb.teardown()


def test_online_without_a_usable_key_is_refused_before_wandb_starts(logged_out, monkeypatch):
    assert "wandb login" in refusal("fit", "--wandb=online")
    monkeypatch.setenv("WANDB_API_KEY", "short")
    assert mentions(refusal("fit", "--wandb=online"), "WANDB_API_KEY", "invalid")


def test_a_login_is_seen_where_wandb_has_put_it(logged_out):
    write_netrc_auth(host="http://127.0.0.1:1", api_key="0" * 40)
    assert not has_wandb_key()
    write_netrc_auth(host=wandb.Settings().base_url, api_key="0" * 40)
    assert has_wandb_key()


def history_of(run):
    logged = [record for path in Path(run, "wandb").glob("offline-run-*/*.wandb") for record in records(path)]
    ids = {record.run.run_id for record in logged if record.HasField("run")}
    return ids, [as_dict(record.history.item) for record in logged if record.HasField("history")]


@pytest.mark.thorough
def test_every_panel_of_the_workspace_shows_a_key_that_is_logged(corpus, trained, monkeypatch):
    judge, translator = trained("kneser-ney"), trained("translation")
    monkeypatch.delenv("WANDB_MODE")
    Path("gold.trees").write_text("(S (NP (DT a) (NN fox)) (VP (VBZ hunts)))")
    Path("pairs.tsv").write_text("a fox hunts\ta hunts fox")
    flags = ["--model.regularizers+=CosReg", "--model.regularizers+=ScheduledSampling", "--probes+=Geometry"]
    flags += ["--probes+=GradientFlow", "--probes.distance=4", "--probes+=Context", "--probes+=Frequency"]
    flags += ["--probes+=Parsing", "--probes.path=gold.trees", "--probes+=MinimalPairs", "--probes.path=pairs.tsv"]
    nextword("fit", *TINY["onlstm"], "--data.path", corpus, "--run_dir=run", *flags)
    nextword("test", "--ckpt_path=run")
    nextword("probe", "--ckpt_path=run", "--probe=ExposureBias", "--probe.judge", judge, "--probe.lengths=[4]")
    for probe in ReadingTimes, SyntaxGym:
        probe.example(Path())  # writes its file
    times = ["--probe.path=times.tsv", "--probe.time=ms", "--probe.group=item", "--probe.baseline=position"]
    nextword("probe", "--ckpt_path=run", "--probe=ReadingTimes", *times)
    nextword("probe", "--ckpt_path=run", "--probe=SyntaxGym", "--probe.path=suite.json")
    registry.load("SentenceSimilarity").example(Path())
    nextword("probe", "--ckpt_path=run", "--probe=SentenceSimilarity", "--probe.path=rated.csv")
    ids, history = history_of("run")
    assert len(ids) == 1
    assert all(row["trainer/global_step"] > 0 for row in history)
    shutil.copytree(translator, "translator")
    nextword("probe", "--ckpt_path=translator", "--probe=Attention", "--wandb=offline")
    logged = {key.partition(".")[0] for row in history + history_of("translator")[1] for key in row}

    layout = json.loads(nextword("workspace", "--print"))
    panels = [panel for part in layout["section"]["panelBankConfig"]["sections"] for panel in part["panels"]]
    titles = {part["name"] for part in layout["section"]["panelBankConfig"]["sections"]}
    assert titles >= {probe.__name__ for probe in registry.subclasses(Probe)} >= {"Geometry", "Attention"}
    for panel in panels:
        config = panel["config"]
        keys = (
            config.get("metrics") or config.get("mediaKeys") or re.findall(r'"val": "(\w+)"', json.dumps(config))[-1:]
        )
        assert keys
        assert {*keys, config.get("xAxis", "epoch")} <= logged


def test_the_workspace_is_saved_by_one_command(logged_out, monkeypatch):
    saved = []
    monkeypatch.setattr(Workspace, "save", lambda view: saved.append(view) or SimpleNamespace(url="its address"))
    assert "--entity" in refusal("workspace")
    assert "wandb login" in refusal("workspace", "--entity=team")
    monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
    assert nextword("workspace", "--entity=team") == "its address\n"
    assert [(view.entity, view.project) for view in saved] == [("team", "nextword")]


@pytest.mark.thorough
def test_a_trial_of_the_sweep_as_an_agent_starts_it(corpus, monkeypatch, launch):
    sweep = yaml.safe_load((ROOT / "examples/sweep.yaml").read_text())
    trial = {name: {"value": rule.get("values", [rule.get("max")])[0]} for name, rule in sweep["parameters"].items()}
    program, *fixed, macro = sweep["command"]
    assert (program, macro) == ("nextword", "${args}")
    for name, value in {"WANDB_MODE": "offline", "WANDB_SWEEP_ID": "sweep", "WANDB_RUN_ID": "trial1"}.items():
        monkeypatch.setenv(name, value)
    arguments = [
        *fixed,
        *create_sweep_command_args({"args": trial})["args"],
        f"--data.path={corpus}",
        "--wandb=offline",
    ]
    run = launch(*arguments, "--trainer.max_epochs=1").stdout.strip()
    ids, history = history_of(run)
    assert ids == {"trial1"} == {torch.load(Path(run, "last.ckpt"))["run_id"]}
    assert any(sweep["metric"]["name"] in row for row in history)
    config = yaml.safe_load(Path(run, "config.yaml").read_text())
    assert config["model"]["init_args"]["optimizer"]["init_args"]["lr"] == trial["model.optimizer.lr"]["value"]
