"""The folder for `transformers`, held to `nextword test`, `score` and `generate` and to our own tokenizers."""

import json
import math
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from helpers import mentions, nextword, refusal, sentences, slow
from nextword import UserError, load, registry
from nextword.data.text import normalize
from nextword.testing import assert_conforms

transformers = pytest.importorskip("transformers")

from nextword_plugins.exporters.huggingface import vocabulary  # noqa: E402

REMOTE = {"trust_remote_code": True}
LINES = ["the owl", " ".join(sentences(5, 7)), "a zebra sees the old red barn and the moon"]  # a segment has 8 tokens
ADAPTIVE = "--model.lexicon=AdaptiveSoftmax", "--model.lexicon.cutoffs=[4,8]"
RECALL = '--at_test={"model.backbone.memory": 3, "data.segment": 5}'


@pytest.fixture(scope="module", autouse=True)
def own_module_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(transformers.dynamic_module_utils, "HF_MODULES_CACHE", str(tmp_path_factory.mktemp("modules")))
        yield


def export(run, *arguments, output="out"):
    nextword("export", "--ckpt_path", run, "--format=huggingface", "--output", output, *arguments)
    return Path(output).absolute()


def refused(run, *arguments):
    message = refusal("export", "--ckpt_path", run, "--format=huggingface", "--output=new/out", *arguments)
    assert not [*Path("new").glob("*")]
    return message


def opened(folder, **options):
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, **REMOTE, **options)
    return model, transformers.AutoTokenizer.from_pretrained(folder, **REMOTE)


@pytest.fixture(scope="module")
def xl(trained, tmp_path_factory):
    run = trained("transformer-xl", RECALL, *ADAPTIVE)
    return run, export(run, output=tmp_path_factory.mktemp("xl") / "out")


def surprisals(model, ids, real, **options):
    """In nats, for the real tokens of each row but its first."""
    with torch.no_grad():
        nats = -model(ids, **options).logits[:, :-1].log_softmax(-1).gather(2, ids[:, 1:, None])[..., 0]
    return [row[kept] for row, kept in zip(nats, (real[:, 1:] * real[:, :-1]).bool(), strict=True)]


def scored(run, line):
    return torch.tensor([row.surprisal for row in load(run).score(line, base=torch.e)])


@pytest.mark.parametrize(
    "config",
    [
        ("lstm",),
        slow(("transformer",)),
        ("transformer-xl", RECALL, *ADAPTIVE),
        slow(("transformer", '--at_test={"model.backbone.stride": 2}', "--model.backbone.window=8")),
        *(slow((name,)) for name in ["rnn", "gru", "onlstm", "nplm"]),
    ],
    ids=lambda config: config[0],
)
def test_padded_rows_have_the_surprisals_that_score_gives(trained, config):
    run = trained(*config)
    model, tokenizer = opened(export(run))
    expected = [scored(run, line) for line in LINES]
    for side in "left", "right":
        batch = tokenizer([line + "\n" for line in LINES], padding=True, padding_side=side, return_tensors="pt")
        ids, real = batch.input_ids, batch.attention_mask
        other = ids.masked_fill(real == 0, 1)  # padding that only the mask tells from text
        for found in (
            surprisals(model, ids, real),
            surprisals(model, other, real, attention_mask=real),
            surprisals(model, other, real, attention_mask=real, use_cache=True),
        ):
            torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)
        assert model(**batch, labels=ids).loss.item() == pytest.approx(torch.cat(expected).mean().item(), abs=1e-4)


@pytest.mark.thorough
def test_the_loss_is_that_of_test_and_the_card_tells_when_it_is_not(xl, corpus):
    run = shutil.copytree(xl[0], "run")
    assert "not been tested" in (xl[1] / "README.md").read_text()
    record = json.loads(nextword("test", "--ckpt_path", run, "--data.streams=1"))
    model, tokenizer = opened(folder := export(run))
    ids = tokenizer((corpus / "test.txt").read_text("utf-8"), return_tensors="pt").input_ids
    assert model(ids, labels=ids).loss.item() == pytest.approx(record["nll"], abs=1e-5)

    card = (folder / "README.md").read_text()
    assert f'"perplexity": {record["perplexity"]}' in card and '"segment": 5' in card and "**" not in card
    assert not any(str(corpus).encode() in file.read_bytes() for file in folder.iterdir())
    assert "other settings" in (export(run, "--model.backbone.memory=9", output="longer") / "README.md").read_text()
    changed = load(run)
    next(changed.task.parameters()).data += 1
    changed.export("changed", "huggingface")
    assert "not been tested" in Path("changed/README.md").read_text()


def test_generate(xl):
    (model, tokenizer), ours = opened(xl[1]), load(xl[0])
    batch = tokenizer(LINES, padding=True, padding_side="left", return_tensors="pt")

    def generate(**options):
        torch.manual_seed(0)
        options |= {"max_new_tokens": 12, "eos_token_id": None, "return_dict_in_generate": True, "output_logits": True}
        return model.generate(**batch, **options)

    for options, same in ({}, {"greedy": True}), ({"num_beams": 3}, {"beams": 3}), ({"do_sample": True}, None):
        cached, uncached = generate(**options), generate(**options, use_cache=False)
        assert cached.sequences.equal(uncached.sequences)
        torch.testing.assert_close(cached.logits, uncached.logits, atol=1e-4, rtol=0)
        for line, row in zip(LINES, cached.sequences[:, -12:], strict=True):
            if same:
                expected = ours.generate(line, max_tokens=12, **same).removeprefix(line)
                assert tokenizer.decode(row).strip() == expected.strip()


def test_a_ragged_batch_goes_on_from_the_cache_that_it_returns(xl):
    model, tokenizer = opened(xl[1])
    ids = tokenizer(LINES, padding=True, return_tensors="pt").input_ids
    longer = torch.cat([ids, more := torch.ones(3, 7, dtype=torch.long)], 1)
    torch.testing.assert_close(model(more, cache=model(ids).cache).logits, model(longer).logits[:, -7:])
    with pytest.raises(UserError, match="position"):
        model(more, position_ids=torch.arange(7)[None] % 4)


def test_hidden_states_and_saving_again_after_training(xl):
    body = transformers.AutoModel.from_pretrained(xl[1], **REMOTE)
    batch = transformers.AutoProcessor.from_pretrained(xl[1], **REMOTE)("the owl sees", return_tensors="pt")
    hidden = body(**batch).last_hidden_state
    assert hidden.shape == (1, 4, body.config.hidden_size)
    torch.testing.assert_close(hidden, load(xl[0]).task.step(batch.input_ids).hidden)

    model, tokenizer = opened(xl[1])
    before = model(**batch).logits
    model.train()(**batch, labels=batch.input_ids).loss.backward()
    torch.optim.SGD(model.parameters(), 0.1).step()
    model.eval().save_pretrained("again")
    tokenizer.save_pretrained("again")
    again, tokenizer = opened("again", dtype=torch.float64)
    logits = again(**tokenizer("the owl sees", return_tensors="pt")).logits
    torch.testing.assert_close(logits, model(**batch).logits.double(), atol=1e-4, rtol=0)
    assert not torch.allclose(logits.float(), before, atol=1e-2)


HARD = "aAbΣσς.'’-_ \n\t\r\x1c\xa0é\u0301İ²1٣कि\u200d中😀<>&"


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("Word", {}),
        ("Word", {"lowercase": True, "split_punctuation": True}),
        ("Char", {"lowercase": True}),
        ("Byte", {}),
        ("BPE", {"marks": False}),
        ("BPE", {"marks": True, "lowercase": True}),
    ],
)
def test_the_tokenizer_gives_our_ids(kind, settings):
    text = "".join(HARD[number] for number in torch.randint(len(HARD), (5000,)))
    ours = registry.load(kind).learn(lambda: [normalize(text)], 600, 1, **settings)
    vocabulary.write(ours, Path(), own_padding=True)
    theirs = transformers.PreTrainedTokenizerFast.from_pretrained(Path.cwd())

    @given(st.lists(st.text(HARD) | st.text() | st.just("<unk>")).map("".join))
    def agree(text):
        ids = ours.encode(normalize(text)).tolist()
        assert theirs(text).input_ids == [ours.bos, *ids]
        assert theirs.decode(ids) == ours.decode(ids)

    agree()
    agree.hypothesis.inner_test(text)
    plain = "Ab é, 中a\n b"
    assert theirs(plain, add_special_tokens=False, return_offsets_mapping=True).offset_mapping == ours.offsets(plain)


@pytest.mark.thorough
def test_a_third_partys_tokenizer_needs_a_true_definition(third_party, trained, monkeypatch):
    from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers

    run, kind = trained("lstm", "--data.tokenizer=Syllables"), registry.load("Syllables")
    assert mentions(refused(run), "Syllables", "definition")

    def definition(self):
        index = {"\n" if token == self.eos_token else token: number for token, number in self.index.items()}
        theirs = Tokenizer(models.WordLevel(index, "<unk>"))
        theirs.normalizer = normalizers.NFC()
        theirs.pre_tokenizer = pre_tokenizers.Split(Regex(pattern), "isolated")
        return theirs.to_str()

    monkeypatch.setattr(kind, "definition", property(definition), raising=False)
    pattern = r"\s"
    assert mentions(refused(run), "tokenizer", " ids")
    pattern = r"[\s\x1c-\x1f]|[^\s\x1c-\x1faeiou]*[aeiou]|[^\s\x1c-\x1faeiou]+"
    model, tokenizer = opened(export(run))
    ids = tokenizer(LINES[2] + "\n", return_tensors="pt").input_ids
    assert tokenizer.convert_ids_to_tokens(ids[0, :2]) == ["<s>", "a"]
    total = model(ids, labels=ids).loss.item() * (ids.size(1) - 1)
    assert total == pytest.approx(scored(run, LINES[2]).sum().item(), abs=1e-3)


def test_an_imported_model_goes_back_without_our_code(corpus):
    Path("source").mkdir()
    source = registry.load("HF").example(Path("source").absolute())
    nextword("fit", "--init_from", f"hf:{source}", "--data.path", corpus, "--data.segment=16", "--run_dir=tuned")
    folder = export("tuned")
    assert not [*folder.glob("*.py")]
    model, tokenizer = transformers.AutoModelForCausalLM, transformers.AutoTokenizer.from_pretrained(folder)
    assert tokenizer(LINES[2]).input_ids == transformers.AutoTokenizer.from_pretrained(source)(LINES[2]).input_ids
    ids = tokenizer(tokenizer.eos_token + LINES[2] + tokenizer.eos_token, return_tensors="pt").input_ids
    tuned, original = (
        model.from_pretrained(each)(ids, labels=ids).loss * (ids.size(1) - 1) for each in (folder, source)
    )
    assert tuned.item() == pytest.approx(scored("tuned", LINES[2]).sum().item(), abs=1e-3)
    assert abs(tuned - original) > 0.01
    assert scored(f"hf:{folder}", LINES[2]).tolist() == pytest.approx(scored("tuned", LINES[2]).tolist(), abs=1e-4)


def test_an_imported_model_with_a_bos_of_its_own_begins_each_text_with_it():
    Path("source").mkdir()
    source = registry.load("HF").example(Path("source").absolute())
    original = transformers.AutoTokenizer.from_pretrained(source)
    original.bos_token = original.eos_token  # as in GPT-2
    original.save_pretrained(source)
    tokenizer = transformers.AutoTokenizer.from_pretrained(export(f"hf:{source}"))
    ids = tokenizer(LINES[2]).input_ids
    assert ids == [original.bos_token_id, *original(LINES[2], add_special_tokens=False).input_ids]
    assert tokenizer.pad_token_id < len(original)
    assert tokenizer.pad_token_id not in [*ids, *tokenizer("ÿ").input_ids]


def test_an_export_of_our_own_model_is_not_imported(xl):
    assert mentions(refusal("import", xl[1], "--trust_remote_code", "--run_dir=back"), str(xl[1]), "export")
    loader = transformers.AutoModelForCausalLM.from_pretrained
    assert loader(xl[1], trust_remote_code=True, output_loading_info=True)[1]["missing_keys"] == []


@pytest.mark.parametrize("kind", ["ByteLevelBPETokenizer", slow("BertWordPieceTokenizer")])
def test_our_model_on_a_ready_made_vocabulary(trained, kind):
    import tokenizers

    ready = getattr(tokenizers, kind)()
    ready.train_from_iterator(LINES, vocab_size=300, show_progress=False)
    ready.save(file := str(Path("tokenizer.json").absolute()))
    run = trained("lstm", "--data.tokenizer", file, "--data.lowercase=true")
    model, tokenizer = opened(export(run))
    ids = tokenizer(LINES[2].upper() + "\n", return_tensors="pt").input_ids
    total = model(ids, labels=ids).loss.item() * (ids.size(1) - 1)
    assert total == pytest.approx(scored(run, LINES[2]).sum().item(), abs=1e-3)


def test_tensors_that_are_tied_or_not_saved_come_back_or_the_export_is_refused(trained, monkeypatch):
    run, kind = trained("lstm"), registry.load("Softmax")
    build, embed = kind.__init__, kind.embed
    monkeypatch.setattr(kind, "embed", lambda self, tokens: embed(self, tokens) * self.gain)
    model = load(run)

    def with_gain(self, size: int, width: int, hidden: int, **settings):
        build(self, size, width, hidden, **settings)
        self.register_buffer("gain", torch.tensor(3.0), persistent=False)
        self.twin = self.embedding

    with_gain.__wrapped__ = build
    monkeypatch.setattr(kind, "__init__", with_gain)
    lexicon = model.task.lexicon
    lexicon.gain, lexicon.twin = torch.tensor(30.0), lexicon.embedding
    with pytest.raises(UserError, match="log-probabilities"):
        model.export("new/out", "huggingface")
    assert not [*Path("new").iterdir()]
    lexicon.gain = torch.tensor(3.0)
    model.export("out", "huggingface")
    again = opened(Path("out").absolute())[0].task.lexicon
    assert again.gain == 3 and again.twin.weight is again.embedding.weight


def test_the_stored_config_imports_only_plugins(xl):
    config = Path(shutil.copytree(xl[1], "copy"), "config.json")
    config.write_text(config.read_text().replace('"TransformerXL"', '"this.Backbone"'))
    with pytest.raises(UserError, match=r"this\.Backbone"):
        opened("copy")
    assert "this" not in sys.modules


@pytest.mark.thorough
def test_every_checkpoint_of_save_at_tokens(trained):
    assert "--save_at_tokens" in refused(trained("lstm"), "--at_tokens")
    run = trained("lstm", "--save_at_tokens=[50,150]")
    folder = export(run, "--at_tokens")
    assert sorted(each.name for each in folder.iterdir()) == ["tokens-150", "tokens-50"]
    for each in folder.iterdir():
        torch.testing.assert_close(opened(each)[0].task.state_dict(), load(run / f"{each.name}.ckpt").task.state_dict())


@pytest.mark.parametrize(
    ("config", "reason"),
    [
        ("kneser-ney", "n-gram"),
        slow("maxent", "n-gram"),
        ("tagger", "Tagger"),
        slow("translation", "Translator"),
    ],
)
def test_other_models_get_one_sentence(trained, config, reason):
    assert reason in refused(trained(config))


def test_without_transformers(trained, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    assert "pip install 'nextword[huggingface]'" in refused(trained("lstm"))


@pytest.mark.thorough
def test_naming_the_plugin_does_not_import_transformers():
    code = "import sys, nextword.registry as r, nextword.cli.startup as s; s.import_torchmetrics_alone()\n"
    code += "print(r.load('HuggingFace')()); assert 'transformers' not in sys.modules"
    assert b"HuggingFace" in subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout


def test_it_conforms():
    assert_conforms(registry.load("HuggingFace"))


@pytest.mark.parametrize(("options", "name"), [((), "Llama"), slow(("--model.backbone.qk_norm=true",), "Qwen3")])
def test_our_llama_leaves_as_the_librarys_own_class(options, name, trained):
    run = trained("llama", "--model.backbone.key_heads=2", *options)
    folder = export(run)
    assert not [*folder.glob("*.py")] and "auto_map" not in (folder / "config.json").read_text()
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, use_kernels=False)
    ids = transformers.AutoTokenizer.from_pretrained(folder)(LINES[1] + "\n", return_tensors="pt").input_ids
    assert type(model) is getattr(transformers, f"{name}ForCausalLM")
    expected = sum(row.surprisal for row in load(run).score(LINES[1], base=math.e))
    assert model(ids, labels=ids).loss.item() * (ids.size(1) - 1) == pytest.approx(expected, abs=1e-3)
