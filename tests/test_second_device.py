"""Every starter, plugin and command gives the CPU's figures on a second device. New ones are taken up unasked."""

import inspect
import json
import os
import re
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from lightning.pytorch import Callback

import harness_tasks
import nextword as library
import second_device
from helpers import (
    BACKBONES,
    COMMANDS,
    MASKED,
    MODERN,
    OVERLAYS,
    PUZZLES,
    SMALL,
    TASKS,
    TINY,
    adopt,
    fork_server,
    nextword,
    plugin,
    quick,
    read_table,
    skip_pictures,
    slow,
    trainer,
    write_corpus,
    write_examples,
)
from nextword import registry
from nextword.config import catalogue, configs
from nextword_plugins.kernels.cross_entropy import cross_entropy
from second_device import MixUp

NO_DEVICE = {"compare", "workspace", "plugins", "configs", "import", "study", "explore"}  # whose work other commands do
STARTERS = [name for name in configs.shipped() if "/" not in name and name not in OVERLAYS]
TEXT_ONLY = {"tokenizer", "data", "corpus"}  # these kinds of plugin never see a device
NUMBER = re.compile(r"(?<![\w.])(-?\d+\.?\d*(?:e[-+]?\d+)?)(?![\w.])")


def plugins(*kinds):
    return [name for kind in kinds for name in catalogue.names(kind)]


def _install(environment):
    adopt(environment)
    skip_pictures()
    second_device.install()


def _call(folder, kind, function, *arguments):
    second_device.imitate(kind)
    os.chdir(folder)
    return function(second_device.NAME, *arguments)


@pytest.fixture(scope="module")
def worker(sealed_environment):
    with ProcessPoolExecutor(1, fork_server(), _install, [dict(os.environ)]) as pool:
        yield pool


@pytest.fixture
def there(worker, tmp_path):
    """there(function, ...) is function("second", ...), called in the process that has the device."""
    (tmp_path / "there").mkdir()
    return lambda *call, kind="CUDA": worker.submit(_call, tmp_path / "there", kind, *call).result(300)


@pytest.fixture(params=["CUDA", slow("MPS")])
def agree(there, monkeypatch, request):
    """Holds the texts that a function gives on the device to those that it gives in this process, on the CPU."""
    monkeypatch.setattr("nextword.plots.render", lambda *_, **__: b"")

    def compare(function, *arguments):
        expected, found = function("cpu", *arguments), there(function, *arguments, kind=request.param)
        assert found.keys() == expected.keys()
        assert any(NUMBER.search(text) for text in expected.values())
        for name in expected:
            ours, theirs = NUMBER.split(found[name]), NUMBER.split(expected[name])
            assert ours[::2] == theirs[::2], name
            assert [*map(float, ours[1::2])] == pytest.approx([*map(float, theirs[1::2])], rel=1e-4, abs=1e-4), name

    return compare


def command(device, name, *arguments):
    before = second_device.installed.operations
    chosen = (
        [] if COMMANDS[name].module == "nextword.cli.training" else ["--device", device]
    )  # a Trainer finds it by itself
    output = nextword(name, *arguments, *chosen)
    assert device == "cpu" or second_device.installed.operations > before + 1, f"{name} did not use the device"
    return output


def found_by_probe(device, run, *options):
    command(device, "probe", "--ckpt_path", run, "--output=found", "--name=it", *options)
    return Path("found/it.json").read_text("utf-8")


def exported(device, run, *options):
    command(device, "export", "--ckpt_path", run, "--output=exported", *options)
    if Path("exported").is_dir():  # such an exporter holds the folder to the model, on the device
        return Path("exported/config.json").read_text("utf-8")
    return Path("exported").read_text("utf-8")


def embedded(device, *options):
    command(device, "embed", "--ckpt_path=run", "--input=data/test.txt", "--output=vectors.npz", *options)
    return str(np.load("vectors.npz")["vectors"].tolist())


def using(name, *options):
    return lambda device: command(device, name, "--ckpt_path=run", *options)


def predictions(device):
    return command(
        device, "predict", "--ckpt_path=run", "--input", min(library.load("run").data.location.glob("test.*"))
    )


def benchmarked(device):
    with harness_tasks.local_only():
        tasks = harness_tasks.write(Path("tasks"))
        command(device, "harness", "--ckpt_path=run", "--output=marks", "--limit=2", "--tasks", *tasks)
    return str([json.loads(path.read_bytes())["numbers"] for path in sorted(Path("marks").iterdir())])


# For each command: what a task must offer for it, and ways to use it on the folder "run".
USES = {
    "fit": ("more steps", [using("fit", "--trainer.max_epochs=2", "--trainer.max_steps=4")]),
    "validate": (None, [using("validate")]),
    "test": (None, [using("test")]),
    "predict": ("answers", [predictions]),
    "score": (
        "text",
        [using("score", "--input=data/test.txt"), using("score", "--input=data/test.txt", "--carry=true")],
    ),
    "embed": ("vectors", [embedded, lambda device: embedded(device, "--unit=word", "--layer=1", "--center=true")]),
    "generate": (
        "text",
        [
            using("generate", "--prompt=the", "--max_tokens=4", *options)
            for options in (["--seed=1", "--count=2", "--top_k=9", "--top_p=0.9"], ["--beams=2"])
        ],
    ),
    "probe": (
        "text",
        [lambda device: found_by_probe(device, "run", "--probe=ExposureBias", *BRIEF)],
    ),
    "harness": ("text", [benchmarked]),
    "export": ("default format", [lambda device: exported(device, "run")]),
}
BRIEF = ["--probe.lengths=[4]", "--probe.prompt=2", "--probe.samples=3", "--probe.continuation=2"]


def fitted(device, starter, *options):
    """Train "run" for two steps on "data", and give its losses and validation figures."""
    data = write_examples("data", starter) if starter in TASKS else write_corpus("data")
    for path in [*data.glob("valid.*"), *data.glob("test.*")]:  # the device is slow
        path.write_text("".join(path.read_text("utf-8").splitlines(True)[: 12 if starter == "tagger" else 2]), "utf-8")
    if starter == "ensemble":  # whose members would train in other processes, without the device
        for member in "lstm", "kneser-ney":
            nextword("fit", *TINY[member], "--data.path", data, "--run_dir", member, "--trainer.accelerator=cpu")
        options = "--config=ensemble", "--model.runs=[lstm, kneser-ney]"
    tiny = (TINY | TASKS | MODERN | MASKED | PUZZLES | {"ensemble": []}).get(starter, ["--config", starter, *SMALL])
    tiny = [*tiny, "--native_bf16=false", *([] if starter in PUZZLES else ["--data.path", data])]
    # These optimizers would make a whole step of a gradient that is only rounding.
    if re.search("Adam|Muon", str(configs.read(starter))) and '"SGD"' not in str(options):
        tiny = [*tiny, "--model.optimizer.eps=1e-4"]
    length = [] if starter in ("kneser-ney", "ensemble") else ["--trainer.max_steps=2"]
    command(device, "fit", *tiny, *length, "--run_dir=run", *options)
    rows = read_table(Path("run/metrics.csv").read_text(), ",")
    return {"metrics": json.dumps([row | {"train/tokens_per_second": ""} for row in rows])}


def in_use(device, starter):
    figures, model = fitted(device, starter), library.load("run", device=device)
    if starter in MASKED:
        return figures | {"scores": str(model.score("the owl sees\na hen"))}
    if "text" not in model.task.offers:
        asked = model.data.examples("valid")[0].source if starter in PUZZLES else "the owl"
        return figures | {"answers": str(model.predict([("a fox", "a hen") if starter == "logic" else asked]))}
    samples = [model.generate("the", max_tokens=3, **options) for options in ({"seed": 1}, {"beams": 2})]
    return figures | {"scores": str(model.score("the owl sees\na hen")), "samples": str(samples)}


def through_commands(device, starter, *options):
    """What each command that suits the model says of it."""
    figures, task = fitted(device, starter, *options), library.load("run").task
    offers = {None, "text" if "text" in task.offers else "answers"}
    if starter in MASKED:
        offers.remove("answers")
    if task.reads_lines and task.lexicon.word_vectors() is not None:
        offers.add("vectors")
    if task.automatic_optimization:
        offers.add("more steps")
    if any(not registry.load(name)().objection(task) for name in plugins("exporter")):
        offers.add("default format")
    chosen = {name: uses for name, (need, uses) in USES.items() if need in offers}
    return figures | {f"{name} {index}": use(device) for name, uses in chosen.items() for index, use in enumerate(uses)}


def test_every_command_and_kind_of_plugin_is_tried_or_needs_no_device():
    assert sorted(COMMANDS) == sorted([*USES, *NO_DEVICE])
    assert sorted(catalogue.KINDS.values()) == sorted(
        [*PARTS, *TEXT_ONLY, "model", "task", "adapter", "probe", "exporter", "importer"]
    )
    started = {part.get("model", {}).get("class_path") for name in STARTERS for part in configs.read(name)}
    started |= {"Pretrained", "PretrainedMasked"}  # which their importer makes
    assert started >= set(plugins("model", "task")), "a model or a task is tried through its starter, so give it one"


# The quick tests try their parts and their tasks in other ways.
ALIKE = {*MODERN, *PUZZLES, *TINY, "tagger", "translation-transformer"} - {"pointer", "recall", "kneser-ney", "maxent"}


@pytest.mark.parametrize("starter", [slow(name) if name in ALIKE else name for name in STARTERS])
def test_a_starter_trains_and_is_used(starter, agree):
    agree(in_use, starter)


@pytest.mark.parametrize("starter", quick(STARTERS, "lstm"))
def test_a_starter_under_every_command(starter, agree):
    agree(through_commands, starter)


PARTS = ["backbone", "lexicon", "regularizer", "optimizer", "schedule", "encoder"]
# LoRA is tried below. torch's checkpointing needs a device's autocast and random state, which the simulated one lacks.
NOT_PARTS = {"LoRA", "ActivationCheckpointing"}
EVERY_PART = [(kind, name) for kind in PARTS for name in plugins(kind) if name not in NOT_PARTS]
SETTINGS = BACKBONES | {  # with which a plugin acts within a few steps
    "LSTM": {"layers": 2, "hidden": 12},
    "Transformer": {"layers": 2, "heads": 2, "window": 8},
    "ScheduledSampling": {"schedule": "linear", "k": 0.5, "floor": 0.5},
    "NTASGD": {"finetune": True},
    "DAgger": {"decay": 0.1},
}


def with_part(device, kind, name):
    """From Python, which spares the time that a command takes to parse its options."""
    torch.manual_seed(0)
    part, before = plugin(name, **SETTINGS.get(name, {})), second_device.installed.operations
    if kind == "encoder":
        inner = {"backbone": plugin("GRU")} if "backbone" in inspect.signature(part).parameters else {}
        task = registry.load("Tagger")(plugin("GRU"), encoder=partial(part, **inner), width=8)
        data = task.data_class.example(Path())
    else:
        part = part.func.example if name == "Distillation" else part
        given = {"regularizers": [part()]} if kind == "regularizer" else {kind: part() if kind == "schedule" else part}
        task = library.LanguageModel(**{"backbone": plugin("LSTM"), "width": 8} | given)
        data = library.TextData(write_corpus("data"), batch_size=4, segment=8)
    trainer(max_epochs=2, limit_train_batches=2, limit_val_batches=1).fit(task, data)
    assert device == "cpu" or second_device.installed.operations > before
    return {"loss": str(task.meter.latest["loss"]), "validation": json.dumps(task.results)}


@pytest.mark.parametrize(("kind", "name"), [slow(*part) if part[1].endswith("Layer") else part for part in EVERY_PART])
def test_a_part_trains(kind, name, agree):
    agree(with_part, kind, name)


@pytest.mark.thorough
@pytest.mark.parametrize("agree", ["CUDA"], indirect=True)
@pytest.mark.parametrize(("kind", "name"), EVERY_PART)
def test_a_part_under_every_command(kind, name, agree, trained):
    settings = {"backbone": "GRU"} if name == "Bidirectional" else SETTINGS.get(name, {})
    if name == "Distillation":
        settings = {"teachers": [str(trained("lstm"))]}
    option = f"--model.{kind}{'s+' * (kind == 'regularizer')}={json.dumps({'class_path': name, 'init_args': settings})}"
    agree(through_commands, "tagger" if kind == "encoder" else "lstm", option)


def counted(device, name, settings):
    """The operations of a whole training step of 8 tokens, and its waits for the device."""

    class Count(Callback):
        def on_train_batch_end(self, *_):
            counts.append((second_device.installed.operations, second_device.installed.waits))

    counts, task = [], library.LanguageModel(plugin(name, **BACKBONES.get(name, {})), width=8, **settings)
    data = library.TextData(write_corpus("data"), batch_size=4, segment=8)
    with mock.patch.object(second_device.muon, "has_bfloat16", return_value=True):  # as a GPU has, whatever the host
        trainer(limit_train_batches=3, limit_val_batches=0, callbacks=[Count()]).fit(task, data)
    return np.subtract(counts[2], counts[1]).tolist()


MOST_OPERATIONS = {"LSTM": 320, "ONLSTM": 2000, "Transformer": 1050, "TransformerXL": 1280, "Llama": 1180}
MOST_OPERATIONS |= {"Mamba2": 1340, "GatedDeltaNet": 1930, "MLSTM": 1580, "XLSTM": 1700, "MinGRU": 940}


@pytest.mark.parametrize("name", MOST_OPERATIONS)
def test_a_step_never_waits_for_the_device_and_has_few_operations(name, there):
    operations, waits = there(
        counted, name, {"regularizers": [plugin("GradientClipping")()], "optimizer": plugin("Muon")}
    )
    assert waits == 0
    assert operations <= MOST_OPERATIONS[name]


def test_the_adaptive_softmax_waits_for_its_clusters_sizes(there):
    assert there(counted, "LSTM", {"lexicon": plugin("AdaptiveSoftmax")})[1] == 6


def of_a_large_loss(device):
    hidden, weight, bias = (torch.zeros(shape).to(device).requires_grad_() for shape in [(700, 2), (33_278, 2), 33_278])
    targets, before = torch.zeros(700, dtype=torch.long).to(device), second_device.installed.operations
    cross_entropy(hidden, weight, bias, targets)[1].backward()
    return second_device.installed.operations - before


def test_a_batch_of_wikitext_2s_size_is_one_block(there):
    assert there(of_a_large_loss) <= 46


def attended(device):
    widths, fused = [], torch.nn.functional.scaled_dot_product_attention
    with mock.patch(
        "torch.nn.functional.scaled_dot_product_attention",
        lambda q, *a, **k: widths.append(q.size(3)) or fused(q, *a, **k),
    ):
        for name in "TransformerXL", "Llama":
            plugin(name, layers=1, heads=1, head_width=42)(8).to(device)(torch.zeros(1, 3, 8).to(device))
    return widths


def test_heads_are_padded_for_fused_attention(there):
    assert there(attended) == [48, 48]


def adapted(device, run, name):
    options = {"Interpolation": [f"--model.adapters.runs=[{run}]"], "NeuralCache": ["--model.adapters.window=5"]}
    adapter = [f"--model.adapters+={name}", *options.get(name, [])]
    return {name: command(device, "test", "--ckpt_path", run, "--output=result.json", *adapter)}


@pytest.mark.parametrize("name", plugins("adapter"))
def test_an_adapter(name, trained, agree):
    agree(adapted, trained("lstm"), name)


def host_of(name, trained):
    """A run of the first starter that has the model which this probe or exporter asks for."""
    wanted = registry.load(name).example_model or registry.default("example_model").__name__
    return trained(next(each for each in STARTERS if f"class_path: {wanted}\n" in configs.shipped()[each].read_text()))


def examined(device, run, name):
    found = library.load(run, device=device).probe(registry.load(name).example(Path()))
    return {name: json.dumps([found.numbers, found.tables, [chart.lines for chart in found.charts.values()]])}


@pytest.mark.parametrize("name", plugins("probe"))
def test_a_probe(name, trained, agree):
    agree(examined, host_of(name, trained), name)


def written(device, run, name):
    return {name: exported(device, run, "--format", name)}


@pytest.mark.parametrize("name", [name for name in plugins("exporter") if name != "PEFT"])  # see below
def test_an_exporter(name, trained, agree):
    agree(written, host_of(name, trained), name)


def imported(device, run):
    Path("text.txt").write_text("the owl\nthe hen sees\n")
    uses = [("score", "--input=text.txt"), ("generate", "--max_tokens=3", "--greedy")]
    return {name: command(device, name, "--ckpt_path", run, *options) for name, *options in uses}


@pytest.mark.parametrize("name", plugins("importer"))
def test_an_imported_model(name, agree, tmp_path):
    (tmp_path / "model").mkdir()
    nextword("import", f"{name}:{registry.load(name).example(tmp_path / 'model')}", "--run_dir=run")
    agree(imported, tmp_path / "run")


def with_lora(device, source):
    options = ["--data.path", write_corpus("data"), "--data.segment=8", "--trainer.max_steps=2", "--run_dir=run"]
    command(device, "fit", "--init_from", source, "--model.regularizers+=LoRA", *options)
    command(device, "export", "--ckpt_path=run", "--format=peft", "--output=adapter")
    return imported(device, "run")


@pytest.mark.thorough
def test_lora_and_its_export(agree, tmp_path):
    agree(with_lora, f"hf:{registry.load('HF').example(tmp_path / 'model')}")


def measured(device, run):
    Path("text.txt").write_text("the owl\n猫 在\n", "utf-8")
    return {"score": command(device, "score", "--ckpt_path", run, "--input=text.txt", "--measures=rank,top", "--top=2")}


def test_a_subword_models_ranks_and_continuations(trained, agree):
    agree(measured, trained("lstm", "--data.tokenizer=char"))


def with_companions(device, run):
    judged = ["--probe=ExposureBias", *BRIEF, f"--probe.judge={run}"]
    grouped = ["--probe=Context", "--probe.step=2", "--probe.longest=4", f"--probe.group=[{run}]"]
    grouped += ["--probe.targets=4", "--probe.tokens=8"]
    in_fit = [option.replace("--probe=", "--probes+=").replace("--probe.", "--probes.") for option in judged + grouped]
    figures = fitted(device, "lstm", *in_fit)
    assert (
        "judged_loss" in figures["metrics"] and "context_gain" in figures["metrics"]
    )  # `fit` outlives a probe that fails
    return figures | {"probe": found_by_probe(device, run, *judged)}


@pytest.mark.thorough
def test_a_probes_other_runs_follow_the_device(trained, agree):
    agree(with_companions, trained("lstm"))


MIX_UPS = {
    "sum": lambda x: x + torch.ones(x.shape),
    "product": lambda x: x @ torch.eye(x.size(-1)),
    "gather": lambda x: x.gather(0, torch.zeros(x.shape, dtype=torch.long)),
    "embedding": lambda x: torch.nn.functional.embedding(torch.zeros(x.shape[:2], dtype=torch.long), x[0]),
    "index into the host": lambda x: torch.ones(x.shape)[x.new_zeros(len(x), dtype=torch.long)].to(x),
    "generator": lambda x: torch.empty_like(x).normal_(generator=torch.Generator()),
    "layer on the host": lambda x: torch.nn.Tanh().eval()(x.cpu()).to(x),
}


def with_mix_up(device, run, name):
    model = library.load(run, device=device)
    model.task.backbone.dropouts[0].register_forward_hook(lambda module, inputs, x: MIX_UPS[name](x))
    return model.score("the owl")


@pytest.mark.parametrize("name", quick(MIX_UPS, "sum", "generator", "layer on the host"))
def test_the_device_catches_a_mix_up_that_the_cpu_lets_pass(name, trained, there):
    assert len(with_mix_up("cpu", trained("lstm"), name)) == 3
    with pytest.raises(MixUp):
        there(with_mix_up, trained("lstm"), name)


def a_little_off(device):
    return {"figure": f"loss {1.0 if device == 'cpu' else 1.001}"}


def test_another_figure_is_noticed_and_this_process_has_no_such_device(agree):
    with pytest.raises(AssertionError, match="figure"):
        agree(a_little_off)
    with pytest.raises(RuntimeError):
        torch.device(second_device.NAME)


@pytest.mark.parametrize("agree", ["MPS"], indirect=True)
@pytest.mark.parametrize("starter", ["kneser-ney", "llama"])
def test_without_float64(starter, agree):
    agree(in_use, starter)


def _double(device):
    torch.ones(2, device=device).double()


def test_the_device_can_refuse_float64(there):
    there(_double)
    with pytest.raises(MixUp, match="float64"):
        there(_double, kind="MPS")
