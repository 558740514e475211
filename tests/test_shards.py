"""Corpora as they are stored for pretraining: shards, token files, the ends of documents, and tokenizing."""

import gzip
import json
import pickle
import random
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow
import pytest
import tokenizers
import torch
from pyarrow import feather, ipc, parquet

from helpers import (
    MASKED,
    MODERN,
    TINY,
    alternating,
    assert_identical,
    ending,
    measure,
    mentions,
    nextword,
    quick,
    refusal,
    sentences,
    weights,
)
from nextword import TextData, UserError, load, registry
from nextword.data import cache, corpus, formats, source, text
from nextword.data.tokenizers import EOD, tokenizer_class
from nextword_plugins.formats import token_files
from nextword_plugins.tokenizers import bpe, pretrained

SPLITS = ("train", "valid", "test")
DOCUMENTS = [f"number {n}\n" + "\n".join(sentences(n % 3 + 1, n)) for n in range(60)]
END = "<|endoftext|>"


def write(name, documents):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    table = pyarrow.table({"id": range(len(documents)), "text": documents})
    lines = "".join(json.dumps(record) + "\n" for record in table.to_pylist()).encode()
    if path.suffix == ".parquet":
        parquet.write_table(table, path, row_group_size=7)
    elif path.suffix == ".feather":
        feather.write_feather(table, path, chunksize=7)
    elif path.suffix == ".arrow":
        with ipc.new_stream(path, table.schema) as stream:
            stream.write_table(table, 7)
    else:
        path.write_bytes(gzip.compress(lines) if path.suffix == ".gz" else lines)
    return name


def documents_of(data, name):
    return ["".join([first, *rest]).removesuffix("\n") for first, rest in _documents(data.source(name))]


def _documents(own):
    blocks = list(own.blocks())
    starts = [index for index, block in enumerate(blocks) if isinstance(block, source.Opening)]
    return [(blocks[start], blocks[start + 1 : end]) for start, end in zip(starts, [*starts[1:], None], strict=True)]


@pytest.mark.parametrize("suffix", ["parquet", "arrow", "feather", "jsonl", "json.gz"])
def test_shards_under_any_names_are_one_corpus(suffix):
    write(f"hub/sample/10BT/000_00000.{suffix}", DOCUMENTS[:25])
    write(f"hub/sample/10BT/crawl.{suffix}", DOCUMENTS[25:])
    Path("hub/README.md").write_text("The card")
    whole = TextData(write("whole.jsonl", DOCUMENTS))
    found = [documents_of(TextData("hub"), name) for name in SPLITS]
    assert found == [documents_of(whole, name) for name in SPLITS]
    assert sorted(sum(found, [])) == sorted(DOCUMENTS) and len(found[1]) == 3  # noqa: RUF017


@pytest.mark.parametrize("suffix", ["parquet", "arrow", "feather"])
def test_a_shard_that_is_cut_short_is_named(suffix):
    path = Path(write(f"shard.{suffix}", DOCUMENTS))
    path.write_bytes(path.read_bytes()[:-300])
    with pytest.raises(UserError, match=path.name):
        TextData(path).split("train")


def test_a_saved_dataset_is_read_without_its_caches():
    datasets = pytest.importorskip("datasets")
    parts = {"train": DOCUMENTS[:40], "validation": DOCUMENTS[40:50], "test": DOCUMENTS[50:], "unsupervised": ["no"]}
    saved = datasets.DatasetDict({name: datasets.Dataset.from_dict({"text": own}) for name, own in parts.items()})
    saved.save_to_disk("saved", num_shards={name: 2 if name == "train" else 1 for name in parts})
    datasets.load_from_disk("saved").map(lambda record: {"text": "mapped"})
    assert list(Path("saved/train").glob("cache-*.arrow"))
    assert [documents_of(TextData("saved"), name) for name in SPLITS] == list(parts.values())[:3]
    assert len(documents_of(TextData("saved/train"), "train")) == 36
    Path("saved/train/state.json").write_text("{")
    with pytest.raises(UserError, match=r"state\.json"):
        TextData("saved").split("train")


def test_babylms_folders():
    for folder in "train_10M", "train_100M", "dev", "test":
        Path("babylm", folder).mkdir(parents=True)
        for name in "childes", "gutenberg":
            Path("babylm", folder, f"{name}.{folder.partition('_')[0]}").write_text(f"{name} of {folder}\n")
    data = TextData("babylm/train_10M")
    expected = [f"childes of {folder}\ngutenberg of {folder}\n" for folder in ("train_10M", "dev", "test")]
    assert ["".join(data.source(name).blocks()) for name in SPLITS] == expected
    with pytest.raises(UserError, match="train_100M and train_10M"):
        TextData("babylm").split("train")


def test_a_third_partys_format_is_a_table_everywhere(monkeypatch):
    class Verses(formats.RecordFormat):
        suffixes = (".verses",)

        def records(self, path, encoding, option, fields):
            return enumerate(({"text": verse} for verse in path.read_text().split("|")), 1)

    known = formats.installed()
    monkeypatch.setattr(formats, "installed", lambda: [*known, Verses()])
    Path("poem.verses").write_text("|".join(DOCUMENTS))
    assert documents_of(TextData("poem.verses"), "test") == documents_of(TextData(write("a.jsonl", DOCUMENTS)), "test")


@pytest.mark.parametrize("name", ["text.txt", "text.jsonl"])
def test_a_large_text_holds_out_only_so_much(name, monkeypatch):
    monkeypatch.setattr(corpus, "MOST_HELD_OUT", 500)
    lines = [f"line {number:05} of a text that has fifty characters" for number in range(2000)]
    write(name, lines) if name == "text.jsonl" else Path(name).write_text("\n".join(lines))
    found = [sum(block.count("\n") for block in TextData(name).source(split).blocks()) for split in SPLITS]
    assert found == [1980, 10, 10]


# The ends of documents


def write_tokenizer(name="tokenizer.json", texts=DOCUMENTS, special=(END,), metaspace=False):
    library = tokenizers.SentencePieceBPETokenizer() if metaspace else tokenizers.ByteLevelBPETokenizer()
    library.train_from_iterator(texts, 90 if metaspace else 330, special_tokens=list(special), show_progress=False)
    library.save(name)
    return tokenizers.Tokenizer.from_file(name)


@pytest.mark.parametrize("context", ["document", "stream"])
@pytest.mark.parametrize("tokenizer", ["word", "char", "byte", "bpe", "tokenizer.json", "plain.json"])
def test_each_record_ends_with_a_token_of_its_own(tokenizer, context, monkeypatch):
    monkeypatch.setattr(cache, "BLOCK", 300)
    write_tokenizer()
    write_tokenizer("plain.json", special=())
    data = TextData(write("shard.parquet", DOCUMENTS), tokenizer, context)
    split, reader = data.split("train"), data.tokenizer.in_stream()
    assert reader.tokens[split.eod] == (END if tokenizer == "tokenizer.json" else EOD)
    expected = [[*reader.encode(document + "\n"), split.eod] for document in documents_of(data, "train")]
    assert [own.tolist() for own in np.split(split.tokens, split.documents[1:])] == expected
    plain = TextData("shard.parquet", tokenizer, "document", end_documents=False).split("train")
    assert (plain.bytes, len(plain), plain.eod) == (split.bytes, len(split) - 54, None)
    assert len(plain.line_starts()) == len(split.line_starts())


def test_a_stream_of_documents_has_a_new_order_in_each_epoch():
    data = TextData(write("shard.parquet", DOCUMENTS), "word", "stream", batch_size=3, segment=7)
    split, batches = data.split("train"), data.training_batches(0, 1, 5)
    orders = []
    for epoch in 0, 1, 0:
        loaded = list(map(batches.load, batches.plan(epoch)))
        inputs, targets, mask = (
            torch.cat([vars(each)[key] for each in loaded], 1) for key in ("inputs", "targets", "mask")
        )
        assert torch.equal(inputs[:, 1:][mask[:, 1:]], targets[:, :-1][mask[:, 1:]])
        stream = targets[mask].numpy()
        orders.append([own.tolist() for own in np.split(stream, np.flatnonzero(stream == split.eod)[:-1] + 1)])
        assert sorted(orders[-1]) == sorted(own.tolist() for own in np.split(split.tokens, split.documents[1:]))
    assert orders[0] == orders[2] != orders[1]


@pytest.mark.parametrize("context", ["stream", "document"])
def test_a_run_on_shards_resumes_exactly(context):
    options = [*TINY["lstm"], "--data.path", write("shard.arrow", DOCUMENTS), "--data.context", context]
    nextword("fit", *options, "--trainer.max_epochs=2", "--run_dir=whole", "--save_at_tokens=[900]")
    nextword("fit", "--ckpt_path=whole/tokens-900.ckpt", "--run_dir=resumed")
    assert_identical(ending("resumed"), ending("whole"))
    assert measure("whole")["protocol"]["end_of_document"]


def test_a_model_learns_to_end_a_document_and_generation_stops_there():
    for name in SPLITS:
        write(f"data/{name}.jsonl", ["owls hunt\nat night"] * 30)
    run = nextword(
        "fit", *TINY["lstm"], "--data.path=data", "--trainer.max_epochs=12", "--model.backbone.dropout=0"
    ).strip()
    assert load(run).generate(greedy=True).split() == ["owls", "hunt", "at", "night"]


@pytest.mark.parametrize(("config", "tokenizer"), alternating(["lstm", "llama"], ["word", "tokenizer.json", "bpe"]))
def test_an_export_ends_at_the_end_of_a_document(config, tokenizer):
    transformers = pytest.importorskip("transformers")
    write_tokenizer()
    options = [*(TINY | MODERN)[config], "--data.tokenizer", tokenizer, "--trainer.max_steps=1"]
    nextword("fit", *options, "--data.path", write("shard.jsonl", DOCUMENTS), "--run_dir=run")
    nextword("export", "--ckpt_path=run", "--format=huggingface", "--output=out")
    end = load("run").task.tokenizer.eod
    assert json.loads(Path("out/config.json").read_text())["eos_token_id"] == end
    assert transformers.PreTrainedTokenizerFast.from_pretrained("out").eos_token_id == end


def test_an_imported_model_ends_documents_with_its_own_token(tmp_path):
    pytest.importorskip("transformers")
    name = "hf:" + registry.load("HF").example(tmp_path)
    path = write("shard.jsonl", DOCUMENTS[:5])
    ended, plain = (measure(name, "--data.path", path, "--data.end_documents", ends) for ends in ("true", "false"))
    assert ended["tokens"] == plain["tokens"] + 5


@pytest.mark.parametrize("config", quick(["masked", "kneser-ney", "maxent"], "masked", "kneser-ney"))
def test_other_models_train_on_records(config):
    run = nextword("fit", *(TINY | MASKED)[config], "--data.path", write("shard.jsonl", DOCUMENTS)).strip()
    assert measure(run)["protocol"]["end_of_document"] == (config != "masked")


def test_a_stored_run_keeps_its_documents_unended():
    options = [*TINY["lstm"], "--data.path", write("shard.jsonl", DOCUMENTS), "--data.context=stream"]
    options += ["--data.end_documents=false", "--trainer.max_epochs=2"]
    nextword("fit", *options, "--run_dir=run", "--save_at_tokens=[300]")
    saved = torch.load("run/tokens-300.ckpt", weights_only=True)
    del saved["config"]["data"]["init_args"]["end_documents"], saved["config"]["save_at_words"]
    torch.save(saved, "run/tokens-300.ckpt")
    nextword("fit", "--ckpt_path=run/tokens-300.ckpt", "--run_dir=resumed")
    assert_identical(weights("resumed/last.ckpt"), weights("run/last.ckpt"))


# Token files


def write_ids(name, ids, magic=None):
    Path(name).parent.mkdir(exist_ok=True)
    header = np.array([magic, 1, len(ids)] + [0] * 253, "<i4").tobytes() if magic else b""
    Path(name).write_bytes(header + np.array(ids, token_files.LLM_C.get(magic, "<u2")).tobytes())


def ids_of(documents, end_first=False):
    library = write_tokenizer()
    end = [library.token_to_id(END)]
    rows = [library.encode(document).ids for document in documents]
    return [number for row in rows for number in (end + row if end_first else row + end)]


@pytest.mark.parametrize("magic", [None, *token_files.LLM_C])
@pytest.mark.parametrize("context", ["stream", "document"])
def test_token_files_are_read_as_they_are(magic, context, monkeypatch):
    monkeypatch.setattr(token_files, "CHUNK", 50)
    train, valid = ids_of(DOCUMENTS[:50], bool(magic)), ids_of(DOCUMENTS[50:], bool(magic))
    write_ids("tokens/fineweb_train_000001.bin", train[:333], magic)
    write_ids("tokens/fineweb_train_000002.bin", train[333:], magic)
    write_ids("tokens/fineweb_val_000000.bin", valid, magic)
    data = TextData("tokens", "tokenizer.json", context)
    assert [data.split(name).tokens.tolist() for name in SPLITS[:2]] == [train, valid]
    assert data.split("train").documents.tolist() == [0, *(np.flatnonzero(np.array(train[:-1]) == 0) + 1)]
    assert data.split("valid").bytes == pytest.approx(len("".join(DOCUMENTS[50:]).encode()), abs=4)


def test_a_run_on_token_files():
    write_ids("tokens/train.bin", ids_of(DOCUMENTS))
    options = ["fit", *TINY["lstm"], "--data.path=tokens"]
    assert mentions(refusal(*options), "train.bin", "--data.tokenizer")
    assert mentions(refusal("fit", "--data.path=tokens"), "train.bin", "--data.tokenizer")
    write_tokenizer("other.json", [document[::-1] for document in DOCUMENTS] + sentences(900, 0))
    assert mentions(refusal(*options, "--data.tokenizer=other.json"), "train.bin", "--data.tokenizer")
    nextword(*options, "--data.tokenizer=tokenizer.json", "--run_dir=run")
    held_out = documents_of(TextData("tokens", "tokenizer.json"), "test")
    assert len(held_out) == 3 and measure("run")["tokens"] == len(ids_of(held_out))


@pytest.mark.parametrize(
    ("magic", "ids", "cut", "message"),
    [(20240520, [5] * 9, 2, "header"), (None, [5] * 9, 1, "16-bit"), (None, [5, 999], 0, "999")],
)
def test_a_bad_token_file_is_named(magic, ids, cut, message):
    write_tokenizer()
    write_ids("tokens/train.bin", ids, magic)
    Path("tokens/train.bin").write_bytes(Path("tokens/train.bin").read_bytes()[: -cut or None])
    with pytest.raises(UserError, match=message):
        TextData("tokens", "tokenizer.json").split("train")


def test_nanogpts_characters_are_read_without_running_their_pickle():
    play = "First:\nSpeak.\n\nAll:\nNo more."
    characters = sorted(set(play))
    for name in "train", "val":
        write_ids(f"bard/{name}.bin", list(map(characters.index, play)))
    Path("bard/meta.pkl").write_bytes(pickle.dumps({"vocab_size": 9, "itos": dict(enumerate(characters))}))
    data = TextData("bard", "char", min_count=1)
    assert data.tokenizer.decode(data.split("valid").tokens) == play
    Path("bard/meta.pkl").write_bytes(b"cos\nmkdir\n(S'ran'\ntR.")
    with pytest.raises(UserError, match=r"meta\.pkl"):
        TextData("bard", "char").split("train")
    assert not Path("ran").exists()


# Tokenizing


@pytest.mark.parametrize("kind", ["bpe", "tokenizer.json", "marked.json"])
def test_many_texts_are_encoded_as_each_is_alone(kind, monkeypatch):
    monkeypatch.setattr(bpe, "LONG_TEXT", 0)
    monkeypatch.setattr(pretrained, "CHUNK", pretrained.re.compile(pretrained.CHUNK.pattern.replace("50000", "12")))
    write_tokenizer()
    write_tokenizer("marked.json", special=("<unk>", "</s>"), metaspace=True)
    draw = random.Random(0)
    texts = [
        "",
        " ",
        *DOCUMENTS,
        *("".join(draw.choices(["  ", " ", "\n", "owl", "Café", ",", "12"], k=30)) for _ in range(50)),
    ]
    learned = tokenizer_class(kind).learn(lambda: DOCUMENTS, None, None, lowercase=True)
    for tokenizer in learned, learned.in_stream(), learned.in_stream().continuing():
        assert [ids.tolist() for ids in tokenizer.encode_many(texts)] == [tokenizer.encode(t).tolist() for t in texts]


def test_bpe_learns_from_all_over_a_large_text(monkeypatch):
    monkeypatch.setattr(bpe, "MOST_TO_LEARN_FROM", 1000)
    seen = Counter()
    monkeypatch.setattr(bpe, "_has_marks", lambda passage: seen.update([passage]))
    tokenizer = bpe.BPE.learn(lambda: ["owls hunt\n"] * 500 + ["cats naps\n"] * 500, None, None)
    assert seen == pytest.approx({"owls hunt\n": 50, "cats naps\n": 50}, abs=1)
    assert {" hunt", " naps"} < set(tokenizer.tokens)


def test_tokenizing_goes_on_where_it_was_stopped_and_threads_change_nothing(monkeypatch):
    write("shard.jsonl", DOCUMENTS)
    expected = TextData("shard.jsonl", "word").split("train")
    monkeypatch.setenv("NEXTWORD_CACHE", "cache")
    for module in cache, text:
        monkeypatch.setattr(module, "BLOCK", 400)
    encode, encoded = source.Source.encode, []

    def stopping(self, blocks, tokenizer):
        if len(encoded) == 5:
            raise KeyboardInterrupt
        encoded.append(blocks)
        return encode(self, blocks, tokenizer)

    monkeypatch.setattr(source.Source, "encode", stopping)
    with pytest.raises(KeyboardInterrupt):
        TextData("shard.jsonl", "word").split("train")
    encoded.append([])
    monkeypatch.setattr(pyarrow, "cpu_count", lambda: 4)
    found = TextData("shard.jsonl", "word").split("train")
    assert sum(map(len, encoded)) == 54  # no document twice
    assert {**vars(found), "tokens": 0, "documents": 0, "sketch": 0} == {
        **vars(expected),
        "tokens": 0,
        "documents": 0,
        "sketch": 0,
    }
    assert (found.tokens.tolist(), found.documents.tolist()) == (expected.tokens.tolist(), expected.documents.tolist())


# Checkpoints by words


def test_checkpoints_are_kept_by_words_and_exported_under_babylms_names():
    Path("data").mkdir()
    for name in SPLITS:
        Path(f"data/{name}.txt").write_text("owls hunt\n" * 48)  # 5 characters a word
    options = [*TINY["lstm"], "--data.path=data", "--data.tokenizer=char", "--trainer.max_epochs=11"]
    assert mentions(refusal("fit", *options, "--save_at_words=[2k]"), "--save_at_words", 2000)
    assert mentions(refusal("fit", *options, "--save_at_words=[many]"), "--save_at_words", "many")
    nextword("fit", *options, "--save_at_words=[96, 1k]", "--run_dir=run")
    tokens = [torch.load(f"run/words-{n}.ckpt")["callbacks"]["Meter"]["tokens"] for n in (96, 1000)]
    assert tokens == [480, 5024]  # the first update of 32 tokens that reaches each
    nextword("fit", "--ckpt_path=run/words-96.ckpt", "--run_dir=resumed")
    assert_identical(weights("resumed/words-1000.ckpt"), weights("run/words-1000.ckpt"))
    Path("run/words-96.ckpt").rename("run/words-10000000.ckpt")
    nextword("export", "--ckpt_path=run", "--at_words", "--output=out")
    assert sorted(path.name for path in Path("out").iterdir()) == ["chck_0.001M", "chck_10M"]
