"""Run lm-eval's benchmarks on a language model. Prints the results, and writes them to RUN/probes for `compare`."""

import argparse
import hashlib
import inspect
import json
import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from nextword import tables
from nextword.cli.loading import model_parser, parse_apart
from nextword.diagnostics import warn
from nextword.errors import UserError, is_out_of_memory, require, require_package
from nextword.runs import checkpoint, findings
from nextword.runs.importing import locate
from nextword.runs.model import from_checkpoint
from nextword_plugins.commands.compare.summary import BENCHMARK
from nextword_plugins.commands.harness.results import split_results

log = logging.getLogger(__name__)

OURS = re.compile(r"--(model\.|data\.|(ckpt_path|device|output)(=|$))")
MODEL_ARGS = ("max_length", "add_bos_token")
REFUSED = {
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
    from nextword_plugins.commands.harness.model import HarnessLM

    parser = model_parser("harness", __doc__)
    parser.add_argument("--output", type=str | None, help="The folder to write to. By default RUN/probes.")
    if {"-h", "--help"} & set(arguments):
        print(parser.format_help(), "These are lm-eval's own options:", _their_parser().format_help(), sep="\n")
        return
    ours, theirs = _divide(arguments)
    options, overrides = parse_apart(parser, ours)
    config = _config(theirs)

    path = locate(options.ckpt_path)
    saved = checkpoint.read(path)
    home = Path(options.output).expanduser() if options.output else path.parent / "probes"
    require(options.output or os.access(path.parent, os.W_OK), f"{path.parent} is read-only. Give --output a folder.")
    rows = int(config.batch_size) if str(config.batch_size).isdigit() else config.max_batch_size
    reading = {name: config.model_args.get(name) for name in MODEL_ARGS}
    model = HarnessLM(from_checkpoint(saved, overrides, options.device), rows, **reading)
    given = reading | {"options": list(map(str, overrides))}
    if config.use_cache:  # lm-eval files its answers under the request alone
        config.use_cache += "_" + hashlib.sha256(json.dumps([saved.sha256, given]).encode()).hexdigest()[:16]

    results = _evaluate(model, config, path)
    if config.predict_only:
        return
    for title, found, settings in split_results(results, None if model.original else model.vocabulary):
        name = BENCHMARK + title + f"-{path.stem}" * (path.stem != "best")
        facts = {
            "settings": settings | given | {"seed": config.seed},
            "step": saved.global_step,
            "sha256": saved.sha256,
        }
        findings.write(home, name, found, facts | {"lm_eval": results.get("lm_eval_version")})
        if found.tables["results"]:
            tables.terminal(found.tables["results"], out)
            print(file=out)
        for note in found.notes:
            warn(note)
        log.info(f"Written to {home / name}.json.")


def _divide(arguments: list[str]) -> tuple[list[str], list[str]]:
    """Our options and lm-eval's, each with the values that follow it."""
    ours: list[str] = []
    current = theirs = list[str]()
    for word in arguments:
        if re.match(r"--|-[A-Za-z]", word):
            current = ours if OURS.match(word) else theirs
        current.append(word)
    return ours, theirs


def _their_parser() -> argparse.ArgumentParser:
    from lm_eval._cli.run import Run

    def refuse(message: str) -> None:
        raise UserError(f"{message[:1].upper()}{message[1:]}. See `nextword harness --help`.")

    Run(commands := argparse.ArgumentParser().add_subparsers())
    parser: Any = commands.choices["run"]
    parser.usage, parser.description, parser.epilog, parser.error = argparse.SUPPRESS, None, None, refuse
    parser.set_defaults(batch_size="auto")
    return parser


def _config(arguments: list[str]) -> Any:
    from lm_eval.config.evaluate_config import EvaluatorConfig

    parsed = _their_parser().parse_args(arguments)
    require(parsed.tasks or parsed.config, "Name some --tasks. `lm-eval ls tasks` lists them.")
    with _explained("lm-eval refuses these options"):
        config = EvaluatorConfig.from_cli(parsed)
    for name, reason in REFUSED.items():
        require(getattr(config, name) == getattr(EvaluatorConfig(), name), f"--{name} cannot be used: {reason}.")
    require(not parsed.model, f"--model cannot be used: {REFUSED['model']}.")
    others = config.model_args.keys() - {*MODEL_ARGS, "trust_remote_code"}
    require(not others, f"--model_args takes {' and '.join(MODEL_ARGS)}, and not {', '.join(sorted(others))}.")
    require(config.limit is None or config.limit > 0, f"--limit must be greater than 0, not {config.limit}.")
    return config


def _evaluate(model: Any, config: Any, path: Path) -> dict[str, Any]:
    """What `lm-eval run` does, which does not hand its results back."""
    from lm_eval import simple_evaluate
    from lm_eval.loggers import EvaluationTracker

    manager = _tasks(config)
    accepted = inspect.signature(simple_evaluate).parameters
    options = {name: getattr(config, name) for name in accepted if hasattr(config, name)}
    seeds = ("random_seed", "numpy_random_seed", "torch_random_seed", "fewshot_random_seed")
    options |= (
        {"cache_requests": False} | config.cache_requests | dict(zip(seeds, config.seed or [None] * 4, strict=True))
    )
    options |= {"model": model, "model_args": config.model_args | {"path": str(path)}, "device": str(model.task.device)}
    tracker = EvaluationTracker(output_path=config.output_path)
    with _explained("lm-eval has stopped", ValueError):
        results = simple_evaluate(**options | {"log_samples": True}, task_manager=manager, evaluation_tracker=tracker)
    samples = results.pop("samples")
    if config.show_config:
        log.info(json.dumps(results["configs"], indent=1, default=str))
    copies = json.loads(json.dumps(samples, default=str)) if config.log_samples else None  # saving rewrites them
    tracker.save_results_aggregated(results, copies)
    for task, documents in (copies or {}).items():
        tracker.save_results_samples(task, documents)
    return results | {"samples": samples}


def _tasks(config: Any) -> Any:
    """lm-eval's task manager, with the tasks that were asked for found and their data read."""
    folder = config.include_path
    require(folder is None or Path(folder).is_dir(), f"--include_path must be a folder, and {folder} is none.")
    try:
        manager = config.process_tasks(config.metadata)
    except ValueError as error:
        raise UserError(f"{error}. `lm-eval ls tasks` lists them, and --include_path adds a folder of yours.") from None
    load = manager.load

    def load_or_explain(tasks: Any) -> Any:
        with _explained("A task or its data set cannot be had"):
            return load(tasks)

    manager.load = load_or_explain
    return manager


@contextmanager
def _explained(what: str, kind: type[Exception] = Exception) -> Iterator[None]:
    try:
        yield
    except kind as error:
        if isinstance(error, UserError) or is_out_of_memory(error):
            raise
        reason = (str(error).strip() or type(error).__name__).splitlines()[0][:300]
        raise UserError(f"{what}: {reason.rstrip('.')}.") from error
