"""The contracts as executable checks. `nextword plugins --check NAME` runs them, and so can your tests:

    def test_my_backbone():
        nextword.testing.assert_conforms(MyBackbone, layers=2)

The plugin is put into a tiny model, which is trained for a few steps and then examined.
"""

import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch

from nextword.config.catalogue import kind
from nextword.testing import language, probes, tasks
from nextword.testing.verdicts import Broken

# By kind: what holds the plugin, and the checks. Where the first fails, the others are not tried.
CHECKS: dict[str, tuple[type, list[Any]]] = {
    "regularizer": (language.Subject, [language.trains, *language.MODEL_CHECKS, *language.REGULARIZER_CHECKS]),
    "adapter": (language.Subject, [language.trains, *language.ADAPTER_CHECKS]),
    "probe": (probes.Subject, [probes.trains, *probes.PROBE_CHECKS]),
    "task": (tasks.Subject, [tasks.trains, *tasks.TASK_CHECKS]),
    "data": (tasks.Subject, tasks.DATA_CHECKS),
    "encoder": (tasks.Subject, tasks.ENCODER_CHECKS),
    **dict.fromkeys(["backbone", "lexicon", "model"], (language.Subject, [language.trains, *language.MODEL_CHECKS])),
}


class Result(NamedTuple):
    check: str
    problem: str | None  # None if it passed


def check(plugin: type, width: int = 40, **settings: Any) -> list[Result]:
    """Run every check that applies to `plugin`, built with `settings`."""
    holder, (first, *checks) = CHECKS[kind(plugin)]
    with tempfile.TemporaryDirectory() as folder, torch.random.fork_rng(devices=[]), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.manual_seed(0)
        subject = holder(plugin, width, settings, Path(folder))
        results = [_run(first, subject)]
        if results[0].problem is None:
            results += [_run(function, subject) for function in checks]
    return results


def assert_conforms(plugin: type, width: int = 40, **settings: Any) -> None:
    problems = [f"{name}: {problem}" for name, problem in check(plugin, width, **settings) if problem]
    if problems:
        raise AssertionError(f"{plugin.__name__} breaks its contract.\n" + "\n".join(problems))


def _run(function: Callable[[Any], None], subject: Any) -> Result:
    name = function.__name__.replace("_", " ")
    try:
        with torch.no_grad():
            function(subject)
    except Exception as error:
        return Result(name, str(error) if isinstance(error, Broken) else f"{type(error).__name__}: {error}")
    return Result(name, None)
