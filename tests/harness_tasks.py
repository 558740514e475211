"""Tiny lm-eval tasks, one for each type of request, and a way to run them without a network."""

import json
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from unittest import mock

import yaml

DOCUMENTS = [
    {"context": "the owl", "good": "sees a hen", "bad": "a sees hen"},
    {"context": "a red old fox likes", "good": "the barn", "bad": "barn the"},
    {"context": "the hen finds\na moon", "good": "hunts", "bad": "hunts the red old café"},
    {"context": "a", "good": "fox sees", "bad": "sees fox"},
]
TASKS = {
    "pairs": {"output_type": "multiple_choice", "doc_to_choice": "{{[good, bad]}}", "doc_to_target": 0},
    "prose": {"output_type": "loglikelihood_rolling", "doc_to_text": "", "doc_to_target": "{{context}} {{good}}"},
    "finish": {"output_type": "generate_until", "generation_kwargs": {"until": ["\n"], "max_gen_toks": 3}},
}
METRICS = {"pairs": "acc", "prose": "word_perplexity", "finish": "exact_match"}


def write(folder, documents=DOCUMENTS, **changes):
    """The paths of the task files."""
    folder.mkdir(exist_ok=True)
    (data := folder.absolute() / "documents.jsonl").write_text("\n".join(map(json.dumps, documents)))
    source = {"dataset_path": "json", "dataset_kwargs": {"data_files": {"test": str(data)}}, "test_split": "test"}
    for name, own in TASKS.items():
        task = {
            "task": name,
            "doc_to_text": "context",
            "doc_to_target": "good",
            "metric_list": [{"metric": METRICS[name]}],
        }
        (folder / f"{name}.yaml").write_text(yaml.safe_dump(task | source | own | changes))
    return [folder / f"{name}.yaml" for name in TASKS]


@contextmanager
def local_only():
    """Offline, with a cache in this folder. lm-eval neither indexes its own tasks nor lists the packages: 15 s."""
    import datasets
    from lm_eval import tasks

    with (
        mock.patch.multiple(datasets.config, HF_HUB_OFFLINE=True, HF_DATASETS_CACHE=Path("datasets").absolute()),
        mock.patch("huggingface_hub.constants.HF_HUB_OFFLINE", True),
        mock.patch("lm_eval.evaluator.add_env_info"),
        mock.patch.object(tasks, "TaskManager", partial(tasks.TaskManager, include_defaults=False)),
    ):
        yield
