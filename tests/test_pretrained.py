"""Models of the transformers library, imported and held to that library's own figures."""

import json
import math
import re
import sys
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
import tokenizers
import torch
import transformers

from helpers import (
    TASKS,
    TINY,
    finish,
    measure,
    mentions,
    nextword,
    probe,
    quick,
    read_table,
    refusal,
    sentences,
    shared,
    start,
    weights,
    write_examples,
)
from nextword import UserError, load
from nextword.scoring.scorer import Scorer

ATTENTION = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "max_position_embeddings": 32}
GROUPED = ATTENTION | {"intermediate_size": 24, "num_key_value_heads": 1}
FAMILIES = {
    "gpt2": {"n_embd": 16, "n_layer": 2, "n_head": 2, "n_positions": 32},
    "gpt_neox": ATTENTION | {"intermediate_size": 24},
    "opt": ATTENTION | {"ffn_dim": 24, "word_embed_proj_dim": 8},
    "qwen3": GROUPED | {"head_dim": 8},
    "gemma2": GROUPED | {"head_dim": 8, "final_logit_softcapping": 1.5, "sliding_window": 6},
    "cohere": GROUPED,
    "mamba2": {
        "hidden_size": 16,
        "num_hidden_layers": 1,
        "num_heads": 4,
        "head_dim": 8,
        "n_groups": 1,
        "chunk_size": 8,
        "state_size": 4,
    },
    "llama": GROUPED,  # with SentencePiece's way of marking words
}
LINE = "the old café sees a  Zebra, <|end|> 1984"


def write_model(folder, family="gpt2"):
    text = [*sentences(60, 0), LINE.replace("<|end|>", "<|>"), "dk'.W"]
    if family == "llama":
        library = tokenizers.SentencePieceBPETokenizer()
        library.train_from_iterator([*text, "a\n"], 70, special_tokens=["<unk>", "<s>", "<|end|>"], show_progress=False)
    else:
        library = tokenizers.ByteLevelBPETokenizer()
        library.train_from_iterator(text, 290, special_tokens=["<s>", "<|end|>"], show_progress=False)
    markers = {"eos_token": "<|end|>", "bos_token": "<|end|>" if family == "gpt2" else "<s>"}
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer.from_str(library.to_str()), **markers
    )
    ids = {"bos_token_id": tokenizer.bos_token_id, "eos_token_id": tokenizer.eos_token_id, "pad_token_id": None}
    config = transformers.AutoConfig.for_model(family, vocab_size=len(tokenizer) + 3, **FAMILIES[family], **ids)
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    for parameter in model.parameters():
        parameter.detach().add_(0.15 * torch.randn_like(parameter))
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return model, transformers.AutoTokenizer.from_pretrained(folder)


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """The name of a tiny GPT-2, the model itself, and its tokenizer."""
    folder = tmp_path_factory.mktemp("gpt2")
    return f"hf:{folder}", *write_model(folder)


def ids_of(tokenizer, text):
    return [tokenizer.bos_token_id, *tokenizer(text, add_special_tokens=False, split_special_tokens=True).input_ids]


@torch.no_grad()
def their_losses(model, ids, window=32, stride=16):
    """Each token by itself, from the window in which it is first predicted."""
    losses = []
    for end in range(1, len(ids)):
        start = max(0, -(-(end - window) // stride)) * stride
        losses.append(-model(torch.tensor([ids[start:end]])).logits[0, -1].log_softmax(0)[ids[end]].item())
    return losses


@pytest.mark.parametrize("family", quick(FAMILIES, "gpt2", "gemma2", "mamba2", "llama"))
def test_each_family_scores_and_generates_as_the_original(family):
    model, tokenizer = write_model("original", family)
    assert nextword("import", "original", "--run_dir=run", "--model.window=32") == "run\n"
    ours = load("run")
    assert ours.task.inventory["cached"] == (family != "mamba2")
    text = f"{LINE} {sentences(1, 5)[0]} {LINE}"
    ids = [*ids_of(tokenizer, text), tokenizer.eos_token_id]
    assert len(ids) > 40
    total = sum(row.surprisal for row in ours.score(text, base=math.e))
    assert total == pytest.approx(sum(their_losses(model, ids)), rel=1e-5)

    ids = ids_of(tokenizer, "the owl")
    for _ in range(5):
        ids.append(int(model(torch.tensor([ids])).logits[0, -1].argmax()))
    expected = tokenizer.decode(ids[1:], skip_special_tokens=True).replace("\ufffd", "")
    assert ours.generate("the owl", greedy=True, max_tokens=5).split() == expected.split()


def test_every_window_begins_with_bos_if_the_tokenizer_adds_it(corpus):
    model, tokenizer = write_model("original", "llama")
    tokenizer.add_bos_token = True
    tokenizer.save_pretrained("original")
    ours = load("hf:original", {"model.window": 8, "model.stride": 3})
    ids = [*ids_of(tokenizer, LINE), tokenizer.eos_token_id]
    starts = {end: max(0, -(-(end - 8) // 3)) * 3 for end in range(1, len(ids))}
    expected = [their_losses(model, [ids[0], *ids[start + 1 : end + 1]])[-1] for end, start in starts.items()]
    assert sum(row.surprisal for row in ours.score(LINE, base=math.e)) == pytest.approx(sum(expected), rel=1e-5)

    # Training reads each segment by itself, after BOS.
    task, tokens = ours.task.train(), torch.tensor([ids])
    carried = task.carry(task.step(tokens[:, :5]).state)
    found = task.lexicon.log_probs(task.step(tokens[:, 5:9], carried).hidden)
    torch.testing.assert_close(found, model(tokens[:, [0, 5, 6, 7, 8]]).logits[:, 1:].log_softmax(-1))


def test_longrope_gives_each_token_what_the_original_gives_after_its_prefix(monkeypatch):
    rope = {"rope_type": "longrope", "rope_theta": 1e4, "short_factor": [1.0] * 4, "long_factor": [8.0] * 4}
    monkeypatch.setitem(FAMILIES, "phi3", GROUPED | {"rope_parameters": rope, "original_max_position_embeddings": 9})
    model, tokenizer = write_model("original", "phi3")
    expected = sum(their_losses(model, [*ids_of(tokenizer, LINE), tokenizer.eos_token_id]))
    for segment in 4, 100:
        rows = load("hf:original", {"data.segment": segment}).score(LINE, base=math.e)
        assert sum(row.surprisal for row in rows) == pytest.approx(expected, rel=1e-5)


@torch.no_grad()
def test_a_whole_window_is_one_call_without_a_cache(tiny):
    task, calls = load(tiny[0]).task, []
    task.backbone.model.register_forward_pre_hook(lambda _, __, given: calls.append(given), with_kwargs=True)
    task.step(torch.zeros(2, task.window, dtype=torch.long))
    assert [(call["input_ids"].size(1), call["use_cache"]) for call in calls] == [(task.window, False)]


def test_mixed_types_are_kept_as_stored_and_a_mapped_checkpoint_is_verified(monkeypatch):
    monkeypatch.setattr("nextword.runs.checkpoint.LARGE", 0)
    model, tokenizer = write_model("original", "llama")
    for parameter in model.parameters():
        parameter.data = parameter.data.bfloat16() if parameter.dim() > 1 else parameter.data
    model.save_pretrained("original")
    nextword("import", "original", "--run_dir=run")
    assert {(each.dim(), each.dtype) for each in weights("run/best.ckpt").values()} == {
        (1, torch.float32),
        (2, torch.bfloat16),
    }
    expected = sum(their_losses(model.float(), [*ids_of(tokenizer, LINE), tokenizer.eos_token_id]))
    assert sum(row.surprisal for row in load("run").score(LINE, base=math.e)) == pytest.approx(expected, rel=1e-6)

    stored = Path("run/best.ckpt").read_bytes()
    weight = model.lm_head.weight.detach().bfloat16().view(torch.uint8).numpy().tobytes()
    Path("damaged.ckpt").write_bytes(stored.replace(weight, weight[::-1]))
    assert "damaged.ckpt" in refusal("generate", "--ckpt_path=damaged.ckpt")


@pytest.mark.parametrize("family", ["gpt2", "llama"])
@torch.no_grad()
def test_words_have_the_boundary_correction(family):
    model, tokenizer = write_model("original", family)
    words = ["the", "old", "Zebra,", "sees"]
    spaced = torch.tensor(
        [token[0] in "Ġ▁" for token in tokenizer.convert_ids_to_tokens(range(len(tokenizer)))] + [False] * 3
    )
    end = torch.arange(len(spaced)) == tokenizer.eos_token_id

    def after(count):
        """log p of the first words' tokens, and of a boundary after them."""
        ids = ids_of(tokenizer, " ".join(words[:count]))
        allowed = spaced | end if count or family == "llama" else ~spaced
        return -sum(their_losses(model, ids)) + model(torch.tensor([ids])).logits[0, -1].softmax(0)[allowed].sum().log()

    expected = [float(after(n) - after(n + 1)) for n in range(len(words))]
    assert [row.surprisal for row in load("hf:original").score(" ".join(words), base=math.e)[:-1]] == pytest.approx(
        expected, abs=1e-4
    )


def test_a_new_file_is_read_whole_through_a_sliding_window_with_its_own_line_feeds(tiny):
    name, model, tokenizer = tiny
    Path("new.txt").write_text(text := "\n".join(sentences(9, 3)) + "\n", encoding="utf-8")
    for options, window, stride in ([], 32, 16), (["--model.window=9", "--model.stride=2", "--data.segment=7"], 9, 2):
        tested = measure(name, "--data.path=new.txt", *options)
        losses = their_losses(model, ids_of(tokenizer, text), window, stride)
        assert (tested["protocol"]["window"], tested["protocol"]["stride"], tested["tokens"]) == (
            window,
            stride,
            len(losses),
        )
        assert tested["bits_per_byte"] == pytest.approx(sum(losses) / math.log(2) / len(text.encode()), rel=1e-5)
        assert tested["perplexity_per_word"] == pytest.approx(math.exp(sum(losses) / (len(text.split()) + 9)), rel=1e-4)
    for context in "stream", "sentence":
        tested = measure(name, "--data.path=new.txt", "--data.context", context)
        rows = load(name).score(text, carry=context == "stream", base=math.e)
        assert sum(row.surprisal for row in rows) == pytest.approx(tested["nll"] * tested["tokens"], rel=1e-5)


def test_it_stands_beside_a_model_of_ours_on_the_same_held_out_text(tiny):
    Path("book.txt").write_text("\n".join(sentences(300, 0)), encoding="utf-8")
    nextword("import", tiny[0], "--run_dir=gpt2", "--data.path=book.txt")
    nextword("fit", *TINY["kneser-ney"], "--data.path=book.txt", "--run_dir=kn")
    tested = [json.loads(nextword("test", "--ckpt_path", run)) for run in ("kn", "gpt2")]
    assert tested[0]["perplexity_per_word"] == pytest.approx(tested[0]["perplexity"])
    ours, theirs = read_table(nextword("compare", "kn", "gpt2", "--format=csv"), ",")
    assert float(theirs["difference"]) == pytest.approx(tested[1]["bits_per_byte"] - tested[0]["bits_per_byte"])
    assert float(theirs["perplexity_per_word"]) > float(ours["perplexity_per_word"])
    assert not re.search("(another|different) text", theirs["note"])
    nextword("test", "--ckpt_path", tiny[0], "--data.path=book.txt")
    assert Path(tiny[0]).name in nextword("compare", "kn", tiny[0], "--html=page.html")
    assert mentions(refusal("import", tiny[0], "--run_dir=gpt2"), "gpt2", "--run_dir")


@pytest.mark.thorough
def test_it_needs_no_special_case(tiny, corpus):
    name, data = tiny[0], ["--data.path", corpus]
    before = measure(name, *data)["nll"]
    kit = [
        f"--model.regularizers+={each}"
        for each in ("CosReg", "EmbeddingDropout", "LabelSmoothing", "ScheduledSampling")
    ]
    tuning = ["fit", "--init_from", name, *data, *kit, "--data.segment=20", "--model.optimizer.lr=0.01"]
    nextword(*tuning, "--run_dir=tuned")
    nextword(*tuning, "--run_dir=broken", "--trainer.max_epochs=1", "--trainer.max_steps=3")
    nextword("fit", "--ckpt_path=broken", "--trainer.max_steps=-1")
    torch.testing.assert_close(weights("broken/last.ckpt"), weights("tuned/last.ckpt"), rtol=0, atol=0)
    assert measure("tuned")["nll"] < before - 0.5
    assert measure(name, *data)["nll"] == before

    nextword("fit", *TINY["kneser-ney"], *data, "--data.tokenizer", name, "--run_dir=kn")
    assert measure("kn")["protocol"]["vocabulary_size"] == len(tiny[2])
    for adapter in ["DynamicEvaluation", "--data.segment=8"], ["NeuralCache", "--model.adapters.wait=false"]:
        assert measure(name, *data, f"--model.adapters+={adapter[0]}", adapter[1])["nll"] < before
    assert measure(name, *data, "--model.adapters+=Interpolation", "--model.adapters.runs=[tuned]")["nll"] < before

    Path("pairs.tsv").write_text("good\tbad\nthe owl\towl the\n")
    for each in (
        ["Geometry"],
        ["GradientFlow", "--probe.distance=3", "--data.segment=4"],
        ["MinimalPairs", "--probe.path=pairs.tsv"],
    ):
        assert probe(name, *each, *data)["numbers"]
    examples = write_examples("tags", "tagger")
    nextword("fit", *TASKS["tagger"], "--data.path", examples, "--model.language_model", name, "--run_dir=tagger")
    assert len(load("tagger").predict(["the owl sees"])[0]) == 3


@pytest.mark.parametrize("given", ["hf", "file"])
def test_our_own_model_on_a_pretrained_vocabulary(given, tiny, corpus):
    name, _, tokenizer = tiny
    Path("tokenizer.json").write_text(tokenizer.backend_tokenizer.to_str(), encoding="utf-8")
    source = name if given == "hf" else "tokenizer.json"
    nextword("fit", *TINY["lstm"], "--data.path", corpus, "--data.tokenizer", source, "--run_dir=run")
    Path("tokenizer.json").unlink()
    text = (corpus / "test.txt").read_text("utf-8")
    assert load("run").task.tokenizer.encode(text).tolist() == ids_of(tokenizer, text)[1:]
    assert measure("run")["tokens"] == len(ids_of(tokenizer, text)) - 1


@pytest.mark.parametrize("config", ["kneser-ney", "lstm", "transformer", "transformer-xl", "char", "pretrained"])
def test_sharing_prefixes_changes_no_figure(config, trained, tiny, monkeypatch):
    others = {"char": lambda: trained("lstm", "--data.tokenizer=char"), "pretrained": lambda: tiny[0]}
    model, lines = load(others.get(config, lambda: trained(config))()), sentences(40, 1)
    lines += [lines[0], "the", " ".join(lines[:4]), " ".join(lines[:5])]
    read, step = [], model.task.step
    monkeypatch.setattr(model.task, "step", lambda tokens, state: read.append(tokens.numel()) or step(tokens, state))
    together = list(Scorer(model.task, model.segment)(lines))
    work = sum(read)
    for line, rows in zip(lines, together, strict=True):
        figures = [torch.tensor([row[4:6] for row in each]) for each in (rows, model.score(line))]
        torch.testing.assert_close(*figures, atol=1e-4, rtol=1e-5)
    assert work < 0.8 * (sum(read) - work)


def test_what_cannot_be_imported_gets_one_sentence():
    for name, config in {"encoder": transformers.BertForMaskedLM, "disguised": transformers.BertLMHeadModel}.items():
        _, tokenizer = write_model(name)
        config(transformers.BertConfig(vocab_size=len(tokenizer), initializer_range=0.5, **ATTENTION)).save_pretrained(
            name
        )
    assert "tokenizer" in refusal("import", "encoder")  # which is that of a causal model
    assert "log-probabilities" in refusal("import", "disguised")
    Path("empty").mkdir()
    assert "config.json" in refusal("score", "--ckpt_path=hf:empty")
    assert mentions(refusal("import", "./nowhere"), "nowhere", "folder")
    assert not Path("runs").exists()


def test_remote_code_runs_only_when_asked_for(monkeypatch, tmp_path):
    write_model("own")
    Path("own/code.py").write_text(
        "import pathlib, transformers\npathlib.Path('ran').touch()\n"
        "class Config(transformers.GPT2Config):\n    model_type = 'own'\n"
        "class Model(transformers.GPT2LMHeadModel):\n    config_class = Config\n"
    )
    config = json.loads(Path("own/config.json").read_text())
    config |= {"model_type": "own", "auto_map": {"AutoConfig": "code.Config", "AutoModelForCausalLM": "code.Model"}}
    Path("own/config.json").write_text(json.dumps(config))
    assert "--trust_remote_code" in refusal("import", "own")
    assert not Path("ran").exists()
    monkeypatch.setenv("HF_MODULES_CACHE", str(tmp_path / "modules"))
    importing = partial(nextword, "import", "own", "--run_dir=run", "--trust_remote_code")
    finish(start("generate", "--ckpt_path=run", "--trust_remote_code", prepare=importing))
    Path("ran").unlink()
    with pytest.raises(UserError, match="trust=True"):
        load("run")
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("status", "code", "expected"),
    [(404, "RepoNotFound", "folder"), (403, "GatedRepo", "hf auth login"), (None, "", "cache")],
)
def test_the_hubs_refusals_get_one_sentence(status, code, expected, monkeypatch, tmp_path):
    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(status)
            self.send_header("X-Error-Code", code)
            self.end_headers()

    from huggingface_hub import constants

    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", status is None)
        try:
            assert mentions(refusal("import", "someone/model"), "someone/model", expected)
        finally:
            server.shutdown()


def test_other_commands_never_import_the_extras_and_without_them_import_says_what_to_install(trained, monkeypatch):
    script = "import sys, nextword.cli.main as m\n"
    script += f"m.main(['export', '--ckpt_path={trained('lstm')}', '--output=x'])\n"
    script += "m.main(['workspace', '--print']); assert not {'transformers', 'lm_eval'} & {*sys.modules}"
    finish(start("--version", prepare=partial(exec, script, {})))
    monkeypatch.setitem(sys.modules, "transformers", None)
    assert "pip install 'nextword[huggingface]'" in refusal("import", "someone/model")


def from_the_hub(name, scheme="hf"):
    try:
        return load(f"{scheme}:{name}")
    except UserError as error:
        if "hub" not in str(error):
            raise
        pytest.skip(f"needs the hub: {error}")


@pytest.mark.parametrize(
    ("scheme", "name"),
    [("hf", "distilbert/distilgpt2"), *((each, "HuggingFaceTB/SmolLM2-135M") for each in ("hf", "hfllama"))],
)
@pytest.mark.thorough
def test_a_real_model(scheme, name):
    ours, text = from_the_hub(name, scheme), "It was 1984, and the café's keys were lost."
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32, use_kernels=False)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    expected = sum(their_losses(model, [*ids_of(tokenizer, text), tokenizer.eos_token_id]))
    assert sum(row.surprisal for row in ours.score(text, base=math.e)) == pytest.approx(expected, abs=2e-3)
    assert len(ours.task.revision) == 40 if scheme == "hf" else type(ours.task.backbone).__name__ == "Llama"


@pytest.mark.thorough
def test_gpt2_on_natural_stories():
    rows = read_table((shared("naturalstories") / "gpt2_surprisal.tsv").read_text("utf-8"))
    model = from_the_hub("openai-community/gpt2")
    for item in range(1, 11):
        story = [row for row in rows if row["item"] == str(item)]
        found = [row.surprisal for row in model.score(" ".join(row["word"] for row in story))[1:-1]]
        assert found == pytest.approx([float(row["gpt2_corrected"]) for row in story[1:]], abs=0.01)
