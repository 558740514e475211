"""Two CPU processes against one: on one node, on two, and with sharded weights."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from lightning.pytorch import Callback

from helpers import (
    MODERN,
    TASKS,
    TINY,
    assert_identical,
    ending,
    free_port,
    measure,
    nextword,
    on_two,
    process,
    sentences,
    skip_pictures,
    slow,
    weights,
    write_examples,
)

DDP = "--trainer.strategy=ddp"
SHARDED = "--trainer.strategy=ModelParallelStrategy"
PLAIN = ["--model.backbone.dropout=0", "--model.optimizer=SGD", "--model.optimizer.lr=1"]


def assert_same_weights(one, other):
    torch.testing.assert_close(weights(f"{one}/last.ckpt"), weights(f"{other}/last.ckpt"), atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("strategy", "launcher"), [(DDP, "external"), slow(DDP, "lightning"), slow(SHARDED, "external")]
)
def test_training_equals_one_process_on_the_same_global_batch(strategy, launcher, corpus):
    # The last cluster holds one rare word, so most batches never use it.
    lexicon = "--model.lexicon={class_path: AdaptiveSoftmax, init_args: {cutoffs: [5, 15]}}"
    options = [*TINY["lstm"], lexicon, *PLAIN, "--data.path", corpus, "--trainer.accumulate_grad_batches=2"]
    nextword("fit", *options, "--data.batch_size=6", "--run_dir=one")
    options += ["--data.batch_size=3", strategy]
    if launcher == "external":
        two = on_two("fit", *options)[0].strip()
    else:  # Lightning starts the second process itself
        two = process("fit", *options, "--trainer.devices=2", "--trainer.accelerator=cpu").stdout.strip()
    if strategy == SHARDED:
        on_two("fit", "--ckpt_path", two, "--trainer.max_epochs=2", "--run_dir=longer")
        assert ending("longer")[0] == 2 * ending(two)[0]
    assert list(Path("runs").iterdir()) == [Path(two)]
    assert_same_weights(two, "one")
    assert measure(two)["nll"] == pytest.approx(measure("one")["nll"], abs=1e-5)


@pytest.mark.thorough
@pytest.mark.usefixtures("no_pictures")
def test_a_stack_is_sharded_layer_by_layer_and_trains_as_one_process_does(corpus):
    watch = "--trainer.callbacks+=test_distributed.OneLayerAtATime"
    options = [*MODERN["hybrid"], "--model.backbone.dropout=0", "--model.optimizer=SGD", "--model.optimizer.lr=0.1"]
    options += [
        "--data.path",
        corpus,
        "--trainer.max_epochs=2",
        "--trainer.num_sanity_val_steps=1",
        "--probes+=Geometry",
    ]
    nextword("fit", *options, "--data.batch_size=6", "--run_dir=one")
    on_two("fit", *options, "--data.batch_size=3", SHARDED, watch, "--run_dir=two", prepare=skip_pictures)
    assert_same_weights("two", "one")
    assert set(Path("whole-layers").read_text().split()) == {"1"}
    assert Path("two/probes/Geometry.json").exists()


class OneLayerAtATime(Callback):
    def on_train_start(self, trainer, task):
        def note(module, *_):
            if module.training and trainer.is_global_zero:
                whole = [
                    layer for layer in task.backbone.layers if type(next(layer.parameters())) is torch.nn.Parameter
                ]
                with open("whole-layers", "a") as file:
                    print(len(whole), file=file)

        task.backbone.layers[1].expand.register_forward_hook(note)


@pytest.mark.thorough
@pytest.mark.parametrize("strategy", [DDP, SHARDED])
def test_two_nodes_under_torchrun_agree_with_one_process_and_resume_exactly(strategy, corpus):
    def on_nodes(*arguments):
        launch = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=1"]
        launch += ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
        command = ["-m", "nextword", *map(str, arguments), "--trainer.num_nodes=2", "--trainer.accelerator=cpu"]
        nodes = []
        for node in 0, 1:  # each has a cache of its own, as it would have on its own disk
            environment = os.environ | {"NEXTWORD_CACHE": f"cache{node}"}
            arguments = [*launch, f"--node-rank={node}", *command, strategy]
            nodes.append(subprocess.Popen(arguments, stdout=subprocess.PIPE, env=environment))
        outputs = [node.communicate(timeout=200)[0] for node in nodes]
        assert [node.returncode for node in nodes] == [0, 0]
        return outputs[0]

    Path("shard.jsonl").write_text("".join(json.dumps({"text": line}) + "\n" for line in sentences(60, 5)))
    options = [*MODERN["llama"], *PLAIN[:2], "--model.optimizer.lr=0.1", "--trainer.max_epochs=2"]
    options += [f"--data.mixture={{{corpus}: 1, shard.jsonl: 2}}", "--model.regularizers+=ActivationCheckpointing"]
    nextword("fit", *options, "--data.batch_size=6", "--run_dir=one")
    on_nodes("fit", *options, "--data.batch_size=3", "--run_dir=two", "--save_at_tokens=[300]")
    assert_same_weights("two", "one")
    on_nodes("fit", "--ckpt_path=two/tokens-300.ckpt", "--run_dir=resumed")
    assert_identical(ending("resumed"), ending("two"))
    two, one = json.loads(on_nodes("test", "--ckpt_path=two", "--data.streams=2")), measure("one", "--data.streams=2")
    assert (two["tokens"], two["nll"]) == (one["tokens"], pytest.approx(one["nll"], abs=1e-5))


@pytest.mark.parametrize("config", ["transformer-xl", "translation", "tagger"])
@pytest.mark.thorough
def test_a_sharded_run_resumes_exactly_and_leaves_an_ordinary_checkpoint(config, corpus):
    data = write_examples("data", config) if config in TASKS else corpus
    options = [*(TINY | TASKS)[config], "--data.path", data, SHARDED, "--trainer.max_epochs=2"]
    options += [
        "--model.regularizers+=EmbeddingDropout",
        "--model.regularizers+=NTASGD",
        "--model.regularizers.finetune=true",
    ]
    options += ["--model.regularizers+=CosReg"] * (config != "tagger")
    on_two("fit", *options, "--run_dir=whole", "--save_at_tokens=[100]")
    on_two("fit", "--ckpt_path=whole/tokens-100.ckpt", "--run_dir=resumed")
    assert_identical(ending("resumed"), ending("whole"))
    assert all(type(tensor) is torch.Tensor for tensor in weights("whole/best.ckpt").values())
    sharded = json.loads(on_two("test", "--ckpt_path=whole", SHARDED)[0])
    assert sharded["nll"] == pytest.approx(measure("whole")["nll"], abs=1e-5)
    nextword("fit", "--ckpt_path=whole", "--trainer.strategy=auto", "--trainer.devices=1", "--trainer.max_epochs=3")
    assert ending("whole")[0] > ending("resumed")[0]


@pytest.mark.parametrize(("lines", "context"), [slow(5, "sentence"), (1, "sentence"), slow(5, "stream")])
def test_testing_repeats_no_sentence(lines, context, trained):
    Path("text.txt").write_text("".join(f"the {'old ' * number}owl\n" for number in range(lines)))
    options = ["--data.path=text.txt", "--data.context", context]
    one = measure(trained("lstm"), *options)
    two = json.loads(on_two("test", "--ckpt_path", trained("lstm"), "--output=two.json", *options)[0])
    assert two["tokens"] == one["tokens"] == sum(range(3, lines + 3))
    assert two["nll"] == pytest.approx(one["nll"], abs=1e-6)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("config", "file"), [("tagger", "test.txt"), slow("translation", "test.de"), slow("logic", "test.tsv")]
)
def test_two_processes_give_the_answers_of_one(config, file, trained):
    run = trained(config)
    two, one = (
        json.loads(on_two("test", "--ckpt_path", run, "--output=two.json", "--data.batch_size=1")[0]),
        measure(run),
    )
    assert two == pytest.approx({name: one[name] for name in two})
    predict = ["predict", "--ckpt_path", run, "--input", run.with_name("data") / file, "--data.batch_size=1"]
    assert on_two(*predict)[0] == nextword(*predict)
