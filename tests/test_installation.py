"""nextword and other people's plugins, installed as users install them."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from helpers import ROOT, TINY, measure, mentions, nextword
from nextword import registry


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=300, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
@pytest.mark.thorough
def test_it_trains_when_installed_outside_the_checkout(source, corpus, tmp_path):
    for name in "framework", "plugins", "configs":
        shutil.copytree(ROOT / name, tmp_path / "source" / name)
    for name in "pyproject.toml", "README.md", "LICENSE", ".gitignore":
        shutil.copy(ROOT / name, "source")
    if source == "wheel":  # built from the sdist
        run(sys.executable, "-m", "build", "--no-isolation", "--outdir=dist", "source")
        (package,) = Path("dist").glob("*.whl")
    else:
        for command in (
            ["init"],
            ["add", "."],
            ["-c", "user.name=test", "-c", "user.email=test@example.org", "commit", "-m", "all"],
        ):
            run("git", *command, cwd="source")
        package = f"git+{(tmp_path / 'source').as_uri()}"
    run(
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-index",
        "--no-build-isolation",
        "--target=site",
        package,
    )
    shutil.rmtree("source")

    Path("empty").mkdir()
    there = {"cwd": "empty", "env": os.environ | {"PYTHONPATH": str(tmp_path / "site")}}
    script = (
        "import nextword.config.configs as c, nextword_plugins as p; print(c.shipped()['lstm'], p.__file__, sep='\\n')"
    )
    assert all(
        Path(path).is_relative_to(tmp_path / "site") for path in run(sys.executable, "-c", script, **there).splitlines()
    )
    run(tmp_path / "site/bin/nextword", "fit", *TINY["lstm"], "--data.path", corpus, "--run_dir=run", **there)
    assert Path("empty/run/best.ckpt").exists()


@pytest.mark.skipif("QRNN" not in registry.installed(), reason="needs `pip install ./examples/nextword-qrnn`")
def test_the_example_package_trains(corpus):
    plugins = ["--model.backbone=QRNN", "--model.regularizers+=NormStabilizer", "--model.optimizer.lr=0.03"]
    nextword("fit", *TINY["lstm"], *plugins, "--data.path", corpus, "--run_dir=run", "--trainer.max_epochs=6")
    result = measure("run")
    assert result["perplexity"] < result["protocol"]["vocabulary_size"] / 2
    assert "train/penalty/NormStabilizer" in Path("run/metrics.csv").read_text()


@pytest.fixture
def broken_plugin(tmp_path):
    """An environment with one more distribution, whose plugin leaves a mark and then fails to import."""
    info = tmp_path / "site/bad_apple-1.0.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: bad-apple\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[nextword.plugins]\nWormy = bad_apple:Wormy\n")
    (info.parent / "bad_apple.py").write_text("open('imported', 'w').close()\nimport a_missing_library\n")
    return os.environ | {"PYTHONPATH": str(info.parent)}


def test_a_broken_plugin_breaks_no_other(broken_plugin, corpus, launch):
    launch("fit", *TINY["lstm"], "--data.path", corpus, env=broken_plugin)
    assert not Path("imported").exists()

    listing = {line.split()[1]: line for line in launch("plugins", env=broken_plugin).stdout.splitlines()}
    assert listing["Wormy"].startswith("broken")
    assert listing["LSTM"].startswith("backbone")

    failed = launch("fit", "--model.backbone=Wormy", env=broken_plugin, check=False)
    assert (failed.returncode, len(failed.stderr.splitlines())) == (2, 1)
    assert mentions(failed.stderr, "Wormy", "bad-apple 1.0")
    assert "a_missing_library" in failed.stderr


@pytest.mark.thorough
def test_only_the_plugins_that_a_checkpoint_names_are_imported(trained):
    script = f"import json, sys, nextword; nextword.load({str(trained('gru'))!r}); print(json.dumps(list(sys.modules)))"
    modules = json.loads(run(sys.executable, "-c", script))
    assert "nextword_plugins.architectures.gru" in modules
    assert "nextword_plugins.architectures.lstm" not in modules
