"""The real WandbLogger, offline, read back from its files."""

import json
import struct
from pathlib import Path

import pytest
from wandb.proto.wandb_internal_pb2 import Record

from helpers import TINY, nextword, refusal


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
    nextword("fit", *TINY["lstm"], "--data.path", corpus, "--run_dir=run", "--trainer.max_steps=3")
    nextword("fit", "--ckpt_path=run/last.ckpt", "--trainer.max_steps=6")
    tested = json.loads(nextword("test", "--ckpt_path=run/last.ckpt"))

    logged = [record for path in sorted(Path("run/wandb").glob("offline-run-*/*.wandb")) for record in records(path)]
    runs = [record.run for record in logged if record.HasField("run")]
    assert len(runs) == 3
    assert len({run.run_id for run in runs}) == 1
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


def test_online_without_a_key_is_refused_before_wandb_starts(monkeypatch, tmp_path):
    for name in "WANDB_API_KEY", "WANDB_IDENTITY_TOKEN_FILE":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("NETRC", str(tmp_path / "none"))
    monkeypatch.setattr("wandb.init", lambda **_: pytest.fail("wandb was started"))
    assert "wandb login" in refusal("fit", "--wandb=online")
