"""Commands are plugins, and warnings have one mechanism."""

import logging
import subprocess
import sys
from pathlib import Path

import pytest

from helpers import COMMANDS, nextword, refusal
from nextword import diagnostics, load
from nextword.cli import commands

SHOUT = '''
def shout(arguments, out):
    """Repeat the arguments in capitals.

    This line is no part of the summary.
    """
    print("chatter")
    print(*map(str.upper, arguments), file=out)
'''


@pytest.fixture
def install(tmp_path, monkeypatch):
    """install(name, source) adds a package whose command `name` is the function `shout` of this source."""

    def add(name, source):
        info = tmp_path / "site/loud-1.0.dist-info"
        info.mkdir(parents=True)
        (info / "METADATA").write_text("Metadata-Version: 2.1\nName: loud\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[nextword.commands]\n{name} = loud:shout\n")
        (info.parent / "loud.py").write_text(source)
        monkeypatch.syspath_prepend(info.parent)

    yield add
    sys.modules.pop("loud", None)


def test_a_third_partys_command_is_listed_without_an_import_and_runs(install, capsys):
    install("shout", SHOUT)
    listed = [line.split(maxsplit=1) for line in nextword("--help").splitlines()]
    assert ["shout", "Repeat the arguments in capitals."] in listed
    assert "loud" not in sys.modules
    assert nextword("shout", "an", "owl", "--trust_checkpoint") == "AN OWL\n"
    assert capsys.readouterr().err == "chatter\n"
    assert "shout" in refusal("shuot")


@pytest.mark.parametrize("source", ["import a_missing_library", "def shout(:"])
def test_a_broken_command_breaks_no_other(source, install):
    install("shout", source)
    assert "shout" in nextword("--help")
    assert "lstm" in nextword("configs")
    assert "loud 1.0" in refusal("shout")


def test_no_package_takes_over_a_command_unnoticed(install):
    install("configs", SHOUT)
    message = refusal("configs")
    assert "loud 1.0" in message and "nextword " in message


def test_help_lists_every_command_and_the_light_ones_import_no_torch():
    program = (
        "import sys; from nextword.cli.main import main\n"
        "for command in '--help', 'configs', 'study': main([command])\n"
        "sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True, capture_output=True)
    summaries = commands.summaries()
    assert [name for name in COMMANDS if not summaries[name]] == []


@pytest.mark.skipif("hardest" not in commands.summaries(), reason="needs `pip install ./examples/nextword-qrnn`")
def test_the_example_packages_command(trained):
    Path("text.txt").write_text("the owl sees\nsees the the hen\n")
    hardest = max(load(trained("lstm")).score(Path("text.txt").read_text()), key=lambda row: row.surprisal)
    first, _ = nextword("hardest", trained("lstm"), "text.txt", "--count=2").splitlines()
    assert repr(hardest.word) in first and f"{hardest.surprisal:.1f}" in first


def test_a_warning_is_marked_and_a_progress_line_is_not(capsys, trained):
    run = trained("lstm")
    capsys.readouterr()
    Path("in.txt").write_text("zebras graze\n")
    nextword("embed", "--ckpt_path", run, "--input=in.txt", "--output=out.npz")
    lines = capsys.readouterr().err.splitlines()
    (warning,) = [line for line in lines if line.startswith("Warning: ")]
    assert "<unk>" in warning
    assert any("out.npz" in line for line in lines)


def test_a_warning_is_given_once_in_each_job():
    with diagnostics.collect() as warnings:
        for _ in range(2):
            with diagnostics.new_job():
                diagnostics.warn("line 1", key="lines")
                diagnostics.warn("line 2", key="lines")
                diagnostics.warn("other")
                diagnostics.warn("other")
    assert warnings == ["line 1", "other"] * 2


def test_a_quiet_collection_hides_its_warnings_and_a_terminal_gets_no_control_character(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("nextword"), "handlers", [caplog.handler])
    monkeypatch.setattr(logging.getLogger("nextword"), "propagate", False)
    with diagnostics.collect() as outer:
        with diagnostics.collect(quiet=True) as inner:
            diagnostics.warn("hidden")
        diagnostics.warn("red \x1b[31m")
    assert (inner, outer) == (["hidden"], ["red \x1b[31m"])
    assert caplog.messages == ["Warning: red \\x1b[31m"]
