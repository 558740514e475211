"""The contracts as executable checks. `nextword plugins --check NAME` runs them, and so can your tests:

    def test_my_backbone():
        nextword.testing.assert_conforms(MyBackbone, layers=2)

The plugin is put into a tiny model, which is trained for a few steps and then examined.
"""

import inspect
import tempfile
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from lightning.pytorch.utilities.seed import isolate_rng

from nextword.config.catalogue import kind
from nextword.errors import require
from nextword.language_model import MaskedModel
from nextword.testing import (
    adapters,
    encoders,
    exporters,
    importers,
    language,
    masked,
    optimizing,
    probes,
    regularizers,
    tasks,
    tokenizers,
)
from nextword.testing.assertions import CheckFailed
from nextword.testing.context import SEGMENT, CheckContext, trains

Check = Callable[[CheckContext], None]


class Suite(NamedTuple):
    """The checks for one kind of plugin. A check's name is shown to users, with spaces for its underscores."""

    gates: Sequence[Check]  # these run first, and if one fails, no further check is tried
    checks: Sequence[Check]
    length: int = 300  # of the longest text: over 256, and not a multiple of any usual chunk size


MODEL_SUITE = Suite([trains, language.reads_a_long_text], language.MODEL_CHECKS)
SUITES = {
    "backbone": MODEL_SUITE,
    "lexicon": MODEL_SUITE,
    "model": MODEL_SUITE,
    "masked": Suite([trains], masked.MASKED_CHECKS),
    # The backbone under a regularizer is not being checked, so a short text is enough.
    "regularizer": Suite([trains], [*language.MODEL_CHECKS, *regularizers.REGULARIZER_CHECKS], 24),
    "adapter": Suite([adapters.adapts_a_text], adapters.ADAPTER_CHECKS),
    "probe": Suite([trains], probes.PROBE_CHECKS),
    "task": Suite([trains], tasks.TASK_CHECKS),
    "data": Suite([tasks.reads_its_example], tasks.DATA_CHECKS),
    "corpus": Suite([tokenizers.makes_each_token_a_target_once], [tokenizers.reads_the_token_before_each_target]),
    "encoder": Suite([encoders.gives_its_output_width, encoders.reads_a_long_row], encoders.ENCODER_CHECKS),
    "tokenizer": Suite([tokenizers.learns_a_vocabulary], tokenizers.TOKENIZER_CHECKS),
    "exporter": Suite([exporters.writes_something], [exporters.leaves_the_model_that_it_writes]),
    "importer": Suite([importers.imports_its_example], [importers.knows_a_version_again]),
    "optimizer": Suite([optimizing.lowers_the_loss], optimizing.OPTIMIZER_CHECKS),
    "schedule": Suite([optimizing.gives_usable_rates], optimizing.SCHEDULE_CHECKS),
}


class Result(NamedTuple):
    """The outcome of one check."""

    check: str
    problem: str | None  # None if it passed


def check(plugin: type, width: int = 40, *, check_length: int | None = None, **settings: Any) -> list[Result]:
    """Run every check that applies to `plugin`, built with `settings`.

    `length=N` is the longest text to try. If the plugin itself has a setting `length`, that goes to the plugin,
    and `check_length=N` sets the longest text.
    """
    suite = SUITES["masked" if issubclass(plugin, MaskedModel) else kind(plugin)]
    if check_length is None and not _takes_setting(plugin, "length"):
        check_length = settings.pop("length", None)
    length = suite.length if check_length is None else check_length
    require(isinstance(length, int) and length >= SEGMENT, f"The length must be at least {SEGMENT}, not {length}.")
    results = []
    with (
        tempfile.TemporaryDirectory() as folder,
        isolate_rng(include_cuda=False),
        warnings.catch_warnings(action="ignore"),
    ):
        torch.manual_seed(0)
        context = CheckContext(plugin, settings, width, length, Path(folder))
        for function in *suite.gates, *suite.checks:
            result = _run(function, context)
            results.append(result)
            if result.problem and function in suite.gates:
                break
    return results


def assert_conforms(plugin: type, width: int = 40, **settings: Any) -> None:
    """Raise AssertionError if `check`, with the same arguments, finds a problem."""
    problems = [f"{name}: {problem}" for name, problem in check(plugin, width, **settings) if problem]
    if problems:
        raise AssertionError(f"{plugin.__name__} breaks its contract.\n" + "\n".join(problems))


def _takes_setting(plugin: type, name: str) -> bool:
    """Return whether the plugin's constructor takes this setting, itself or by passing `**kwargs` to a base class."""
    bases = [base for base in plugin.__mro__ if "__init__" in vars(base) and base not in torch.nn.Module.__mro__]
    for base in bases:
        parameters = inspect.signature(vars(base)["__init__"]).parameters
        if name in parameters:
            return True
        if all(parameter.kind != parameter.VAR_KEYWORD for parameter in parameters.values()):
            return False
    return bool(bases)  # every constructor takes `**kwargs`, so it may take anything


def _run(function: Check, context: CheckContext) -> Result:
    """Run one check. A crash in the plugin counts as a problem too."""
    name = function.__name__.replace("_", " ")
    try:
        with torch.no_grad():
            function(context)
    except CheckFailed as failure:
        return Result(name, str(failure))
    except Exception as error:
        return Result(name, f"{type(error).__name__}: {error}")
    return Result(name, None)
