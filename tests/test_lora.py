"""LoRA runs and peft's folders, held to that library's own figures."""

import json
import math
from pathlib import Path

import peft
import pytest
import torch
import transformers

from helpers import TINY, assert_identical, measure, mentions, nextword, quick, refusal, slow, weights
from masked_models import pseudo_nll, write_masked
from nextword import load
from test_pretrained import LINE, ids_of, their_losses, write_model

CAUSAL = transformers.AutoModelForCausalLM


def our_loss(run, **options):
    return sum(row.surprisal for row in load(run, options).score(LINE, base=math.e))


def their_loss(model, tokenizer):
    return sum(their_losses(model.eval(), [*ids_of(tokenizer, LINE), tokenizer.eos_token_id]))


def tuning(start, corpus, *options):
    settings = ["--data.segment=16", "--model.optimizer.lr=0.02", "--trainer.limit_train_batches=4"]
    settings += ["--trainer.max_epochs=1", "--trainer.limit_val_batches=1"]
    return "fit", "--init_from", start, "--data.path", corpus, *settings, *options


@pytest.mark.parametrize("family", ["gpt2", slow("qwen3")])
def test_a_run_trains_only_its_adapters_and_exports_them_both_ways(family, corpus):
    base, tokenizer = write_model("base", family)
    before = their_loss(base, tokenizer)
    nextword(*tuning("hf:base", corpus, "--model.regularizers+=LoRA", "--model.regularizers.alpha=24", "--run_dir=run"))
    after = our_loss("run")
    assert abs(after - before) > 0.1

    nextword("export", "--ckpt_path=run", "--format=peft", "--output=adapter")
    assert their_loss(peft.PeftModel.from_pretrained(base, "adapter"), tokenizer) == pytest.approx(after, abs=1e-3)
    assert str(Path.cwd()) not in Path("adapter/adapter_config.json").read_text()
    assert our_loss("hf:adapter") == pytest.approx(after, abs=1e-3)

    model = load("run")
    model.export("merged", "huggingface")
    assert their_loss(CAUSAL.from_pretrained("merged"), tokenizer) == pytest.approx(after, abs=1e-3)
    assert_identical(model.task.state_dict(), weights("run/best.ckpt"))


@pytest.mark.thorough
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("lora", [[], ["--model.regularizers+=LoRA", "--model.regularizers.dropout=0.1"]])
def test_a_resume_is_exact_and_what_is_trained_is_float32(lora, dtype, corpus):
    write_model("base", "qwen3")
    fit = tuning("hf:base", corpus, "--model.dtype", dtype, *lora)
    nextword(*fit, "--run_dir=whole")
    nextword(*fit, "--run_dir=broken", "--trainer.max_steps=2")
    nextword("fit", "--ckpt_path=broken", "--trainer.max_steps=-1")
    assert_identical(weights("broken/last.ckpt"), weights("whole/last.ckpt"))
    for name, weight in weights("whole/last.ckpt").items():
        assert weight.dtype == (getattr(torch, dtype) if lora and "lora_" not in name else torch.float32)
    assert measure("whole")["protocol"]["weights"] == dtype
    export = ["export", "--ckpt_path=whole", "--format=huggingface", "--output=merged"]
    if lora and dtype == "bfloat16":
        assert "--model.dtype" in refusal(*export)
        export.append("--model.dtype=float32")
    nextword(*export)


@pytest.mark.thorough
def test_a_masked_model_trains_with_lora_in_bfloat16(corpus):
    base, tokenizer = write_masked("base")
    nextword(*tuning("hf:base", corpus, "--model.regularizers+=LoRA", "--model.dtype=bfloat16", "--run_dir=run"))
    nextword("export", "--ckpt_path=run", "--format=peft", "--output=adapter")
    for weight in base.parameters():
        weight.data = weight.data.bfloat16().float()
    before = sum(pseudo_nll(base, tokenizer, "the old owl"))
    after = sum(pseudo_nll(peft.PeftModel.from_pretrained(base, "adapter"), tokenizer, "the old owl"))
    rows = load("run", {"model.dtype": "float32"}).score("the old owl", base=math.e)
    assert sum(row.surprisal for row in rows) == pytest.approx(after, abs=1e-3)
    assert abs(after - before) > 0.01


@pytest.mark.thorough
def test_what_lora_cannot_do_is_refused(corpus):
    write_model("base", "llama")
    fit = tuning("hf:base", corpus, "--model.regularizers+=LoRA")
    assert mentions(refusal(*fit, "--model.regularizers.targets=[q_proj,nowhere]"), "targets", "nowhere")
    assert mentions(refusal(*fit, "--model.regularizers.targets=[lm_head]"), "targets")
    assert mentions(refusal(*fit, "--model.regularizers+=CosReg"), "CosReg", "LoRA")
    assert mentions(refusal("fit", *TINY["lstm"], "--data.path", corpus, "--model.regularizers+=LoRA"), "--init_from")

    nextword(*tuning("hf:base", corpus, "--run_dir=tuned"))
    assert "LoRA" in refusal("export", "--ckpt_path=tuned", "--format=peft", "--output=adapter")
    all_layers = "--model.regularizers.targets=[all-linear]"
    nextword(*tuning("tuned", corpus, "--model.regularizers+=LoRA", all_layers, "--run_dir=on-top"))
    assert "--format" in refusal("export", "--ckpt_path=on-top", "--format=peft", "--output=adapter")
    assert not Path("adapter").exists()


ADAPTERS = {
    "dora": peft.LoraConfig(use_dora=True),
    "rslora": peft.LoraConfig(use_rslora=True, rank_pattern={"v_proj": 2}, alpha_pattern={"q_proj": 3}),
    "saved head": peft.LoraConfig(modules_to_save=["lm_head", "norm"]),
    "tied head": peft.LoraConfig(target_modules=["lm_head"]),
    "tied embedding": peft.LoraConfig(target_modules=["embed_tokens"]),
    "tokens": peft.LoraConfig(trainable_token_indices=[0, 5, 70]),
    "pissa": peft.LoraConfig(init_lora_weights="pissa"),
    "ia3": peft.IA3Config(target_modules=["v_proj", "down_proj"], feedforward_modules=["down_proj"]),
}


def write_adapter(config):
    """Write an adapter for a bfloat16 model with a tied output layer. Return peft's model and the tokenizer."""
    base, tokenizer = write_model("base", "gemma2")
    base.bfloat16().save_pretrained("base")
    model = peft.get_peft_model(CAUSAL.from_pretrained("base", dtype=torch.float32), config)
    for weight in model.parameters():
        if weight.requires_grad:
            weight.detach().add_(0.1 * torch.randn_like(weight))
    model.save_pretrained("adapter", save_embedding_layers=False)
    return model, tokenizer


@pytest.mark.parametrize("kind", quick(ADAPTERS, "saved head"))
def test_an_adapter_imports_as_peft_runs_it(kind):
    expected = their_loss(*write_adapter(ADAPTERS[kind]))
    assert our_loss("hf:adapter") == pytest.approx(expected, abs=1e-3)
    assert abs(our_loss("hf:base") - expected) > 0.01


def test_an_adapter_that_cannot_be_merged_is_refused():
    write_adapter(peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2))
    assert "adapter" in refusal("import", "adapter")
    write_adapter(peft.LoraConfig(target_modules=["q_proj", "v_proj"]))
    file = Path("adapter/adapter_config.json")
    settings = json.loads(file.read_text())
    for change, named in [
        ({"target_modules": ["q_proj"]}, "v_proj"),
        ({"target_modules": ["q_proj", "v_proj", "k_proj"]}, "k_proj"),
        ({"base_model_name_or_path": "./gone"}, "base_model_name_or_path"),
    ]:
        file.write_text(json.dumps(settings | change))
        assert named in refusal("import", "adapter")
