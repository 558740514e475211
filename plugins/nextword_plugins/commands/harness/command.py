"""Run lm-eval's benchmarks on a language model. Prints the results, and writes them to RUN/probes for `compare`."""

import argparse
import hashlib
import inspect
import json
import logging
import re
import sqlite3
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING

from nextword import UserError, tables
from nextword.diagnostics import inform, warn
from nextword.errors import is_out_of_memory, require, require_package
from nextword.files import name_for
from nextword.language_model import is_masked
from nextword.privacy import names_only
from nextword.runs import checkpoint, findings
from nextword.runs.importing import locate, results_folder
from nextword.runs.model import from_checkpoint
from nextword.types import Record
from nextword_plugins.commands.compare.summary import BENCHMARK_PREFIX
from nextword_plugins.commands.harness import ties
from nextword_plugins.commands.harness.results import split_results
from nextword_plugins.commands.loading import model_parser, parse_apart

if TYPE_CHECKING:  # lm-eval is optional, and slow to import
    from lm_eval.config.evaluate_config import EvaluatorConfig

    from nextword_plugins.commands.harness.masked import MaskedHarnessLM
    from nextword_plugins.commands.harness.model import HarnessLM

NEXTWORD_OPTION = re.compile(r"--(model\.|data\.|(ckpt_path|device|output)(=|$))")
MODEL_ARGS = ("max_length", "add_bos_token")
SEED_ARGS = ("random_seed", "numpy_random_seed", "torch_random_seed", "fewshot_random_seed")
REFUSED = {  # lm-eval's options, each with the reason
    "model": "the model is the one at --ckpt_path",
    "apply_chat_template": "nextword has no chat templates",
    **dict.fromkeys(
        ["wandb_args", "wandb_config_args", "trackio_args", "hf_hub_log_args"],
        "the results go to the run and to --output_path",
    ),
}


def harness(arguments: list[str], out: IO[str]) -> None:
    """Run lm-eval's benchmarks on a language model."""
    require_package("lm_eval", "harness")
    from nextword_plugins.commands.harness.masked import MaskedHarnessLM
    from nextword_plugins.commands.harness.model import HarnessLM

    parser = model_parser("harness", __doc__)
    parser.add_argument("--output", type=str | None, help="The folder to write to. By default RUN/probes.")
    if "-h" in arguments or "--help" in arguments:
        print(parser.format_help(), "These are lm-eval's own options:", _lm_eval_parser().format_help(), sep="\n")
        return
    nextword_arguments, lm_eval_arguments = _split_arguments(arguments)
    options, overrides = parse_apart(parser, nextword_arguments)
    config = _lm_eval_config(lm_eval_arguments)

    path = locate(options.ckpt_path)
    saved = checkpoint.read(path)
    folder = findings.output_folder(options.output, results_folder(options.ckpt_path, path))
    max_batch_size = int(config.batch_size) if str(config.batch_size).isdigit() else config.max_batch_size
    model_settings = {name: config.model_args.get(name) for name in MODEL_ARGS}
    loaded = from_checkpoint(saved, overrides, options.device)
    model: HarnessLM | MaskedHarnessLM
    if is_masked(loaded.task):
        model = MaskedHarnessLM(loaded.task, **model_settings)
        model_settings["scored_by"] = loaded.task.method
        inform(f"The answers are scored by {loaded.task.method}, which is no probability.")
    else:
        model = HarnessLM(loaded, max_batch_size, **model_settings)
    model_settings["options"] = [*map(str, overrides)]
    if config.use_cache:  # lm-eval's cache knows an answer by its request alone, and not by the model
        config.use_cache += "_" + hashlib.sha256(json.dumps([saved.sha256, model_settings]).encode()).hexdigest()[:16]

    results = _evaluate(model, config, path)
    if config.predict_only:
        return
    for title, result, settings in split_results(results, None if model.original else model.task.tokenizer):
        name = name_for(path, BENCHMARK_PREFIX + title)
        facts = {
            "settings": settings | model_settings | {"seed": config.seed},
            "step": saved.global_step,
            "sha256": saved.sha256,
            "lm_eval": results.get("lm_eval_version"),
        }
        findings.write(folder, name, result, facts)
        if rows := result.tables["results"]:
            tables.terminal(rows, out)
            print(file=out)
        for note in result.notes:
            warn(note)
        inform(f"Written to {folder / name}.json.")


def _split_arguments(arguments: list[str]) -> tuple[list[str], list[str]]:
    """Return nextword's options and lm-eval's, each with the values that follow it."""
    for_nextword: list[str] = []
    for_lm_eval: list[str] = []
    current = for_lm_eval
    for word in arguments:
        if re.match(r"--|-[A-Za-z]", word):
            current = for_nextword if NEXTWORD_OPTION.match(word) else for_lm_eval
        current.append(word)
    return for_nextword, for_lm_eval


def _lm_eval_parser() -> argparse.ArgumentParser:
    """Return the parser of `lm-eval run`, changed to raise `UserError` and to list only its options."""
    from lm_eval._cli.run import Run

    def refuse(message: str) -> None:
        raise UserError(f"{message[:1].upper()}{message[1:]}. See `nextword harness --help`.")

    commands = argparse.ArgumentParser().add_subparsers()
    Run(commands)
    parser = commands.choices["run"]
    vars(parser).update(usage=argparse.SUPPRESS, description=None, epilog=None, error=refuse)
    parser.set_defaults(batch_size="auto")
    return parser


def _lm_eval_config(arguments: list[str]) -> "EvaluatorConfig":
    from lm_eval.config.evaluate_config import EvaluatorConfig

    parsed = _lm_eval_parser().parse_args(arguments)
    require(parsed.tasks or parsed.config, "Name some --tasks. `lm-eval ls tasks` lists them.")
    with _as_user_error("lm-eval refuses these options"):
        config = EvaluatorConfig.from_cli(parsed)
    for name, reason in REFUSED.items():
        require(getattr(config, name) == getattr(EvaluatorConfig(), name), f"--{name} cannot be used: {reason}.")
    require(not parsed.model, f"--model cannot be used: {REFUSED['model']}.")  # even with lm-eval's default value
    unknown = config.model_args.keys() - {*MODEL_ARGS, "trust_remote_code"}
    require(not unknown, f"--model_args takes {' and '.join(MODEL_ARGS)}, and not {', '.join(sorted(unknown))}.")
    require(config.limit is None or config.limit > 0, f"--limit must be greater than 0, not {config.limit}.")
    folder = config.include_path
    require(folder is None or Path(folder).is_dir(), f"--include_path must be a folder, and {folder} is not.")
    return config


def _evaluate(model: "HarnessLM | MaskedHarnessLM", config: "EvaluatorConfig", path: Path) -> Record:
    """Do what `lm-eval run` does, and return the results, which that command does not."""
    from lm_eval import simple_evaluate
    from lm_eval.loggers import EvaluationTracker

    try:
        manager = config.process_tasks(config.metadata)
    except ValueError as error:
        raise UserError(f"{error}. `lm-eval ls tasks` lists them, and --include_path adds a folder of yours.") from None
    load = manager.load

    def load_tasks(names: object) -> Record:
        with _as_user_error("A task or its data set cannot be loaded"):
            loaded = load(names)
        for task in loaded["tasks"].values():
            ties.count_as_wrong(task)
        return loaded

    manager.load = load_tasks
    tracker = EvaluationTracker(output_path=config.output_path)

    accepted = inspect.signature(simple_evaluate).parameters
    options = {name: getattr(config, name) for name in accepted if hasattr(config, name)}
    options |= {"cache_requests": False} | config.cache_requests
    options |= zip(SEED_ARGS, config.seed or [None] * len(SEED_ARGS), strict=True)
    options.update(
        model=model,
        model_args=config.model_args | {"path": names_only(str(path))},
        device=str(model.task.device),
        log_samples=True,
    )
    with _as_user_error("lm-eval has stopped", (ValueError, sqlite3.Error)):
        results = simple_evaluate(**options, task_manager=manager, evaluation_tracker=tracker)

    samples = results.pop("samples")
    if config.show_config:
        inform(json.dumps(results["configs"], indent=1, default=str))
    copies = json.loads(json.dumps(samples, default=str)) if config.log_samples else {}  # saving rewrites them
    with _requiring_saves(config.output_path):
        tracker.save_results_aggregated(results, copies or None)
        for task, documents in copies.items():
            tracker.save_results_samples(task, documents)
    return results | {"samples": samples}


@contextmanager
def _requiring_saves(output_path: str | None) -> Iterator[None]:
    """Raise where lm-eval cannot write its files, as on a full disk. It would only log that."""

    def refuse(record: logging.LogRecord) -> bool:
        if record.getMessage().startswith("Could not save"):
            raise UserError(f"Cannot write --output_path {output_path}: {sys.exception()}.")
        return True

    logger = logging.getLogger("lm_eval.loggers.evaluation_tracker")
    logger.addFilter(refuse)
    try:
        yield
    finally:
        logger.removeFilter(refuse)


@contextmanager
def _as_user_error(prefix: str, kinds: tuple[type[Exception], ...] = (Exception,)) -> Iterator[None]:
    """Turn lm-eval's errors into a message of one line."""
    try:
        yield
    except kinds as error:
        if isinstance(error, UserError) or is_out_of_memory(error):
            raise
        reason = (str(error).strip() or type(error).__name__).splitlines()[0][:300]
        raise UserError(f"{prefix}: {reason.rstrip('.')}.") from error
