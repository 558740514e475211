"""The text of imported models, held to transformers: start and end tokens, running text, and chat templates."""

import json
import math
import shutil
from itertools import chain
from pathlib import Path

import pytest
import tokenizers
import torch
import transformers

from helpers import measure, mentions, nextword, read_table, refusal, sentences
from nextword import UserError, load
from nextword.data.tokenizers import restore
from nextword_plugins.tokenizers.pretrained import HFTokenizer

CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
INST = (  # it writes its own BOS, and a space before the reply
    "{{ bos_token }}{% for m in messages %}{% if m.role == 'user' %}[INST] {{ m.content }} [/INST]"
    "{% else %} {{ m.content }}{{ eos_token }}{% endif %}{% endfor %}"
)
TURNS = (  # a turn ends with another token than the tokenizer's EOS
    "{{ bos_token }}{% for m in messages %}<turn>{{ m.role }}\n{{ m.content }}</turn>\n{% endfor %}"
    "{% if add_generation_prompt %}<turn>assistant\n{% endif %}"
)
PROMPT = "Name: an owl, #1"
REPLIES = ["a barn owl", "b", "a b:\n\n- a\u00a0owl", "我用 a 写字"]


def byte_level(**settings):
    library = tokenizers.ByteLevelBPETokenizer()
    special = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
    library.train_from_iterator(sentences(60, 0), 290, special_tokens=special, show_progress=False)
    library = tokenizers.Tokenizer.from_str(library.to_str())
    return transformers.PreTrainedTokenizerFast(tokenizer_object=library, **settings)


def sentencepiece(**settings):
    pieces = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), "▁", "a", "b", "▁a", "▁b"]
    vocabulary = {piece: number for number, piece in enumerate(pieces)}
    merges = [("▁", "a"), ("▁", "b")]
    return transformers.LlamaTokenizer(vocab=vocabulary, merges=merges, add_bos_token=True, **settings)


def save(folder, tokenizer, ends=(), size=None):
    """Write a tiny random model that stops at the tokens `ends`, and return it."""
    torch.manual_seed(0)
    sizes = {"vocab_size": size or len(tokenizer), "n_embd": 16, "n_layer": 1, "n_head": 2}
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(initializer_range=0.5, **sizes)).eval()
    if ends:
        model.generation_config.eos_token_id = tokenizer.convert_tokens_to_ids(list(ends))
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return model


@torch.no_grad()
def losses(model, ids):
    """The nats of each token but the first."""
    return (-model(torch.tensor([ids[:-1]])).logits[0].log_softmax(-1)[range(len(ids) - 1), ids[1:]]).tolist()


def token_losses(name, text, **options):
    return [row.surprisal for row in load(name).score(text, base=math.e, unit="token", **options)]


def chat_ids(tokenizer, *turns):
    messages = [{"role": role, "content": turn} for role, turn in zip(["user", "assistant"], turns, strict=False)]
    return tokenizer.apply_chat_template(messages, add_generation_prompt=len(turns) == 1)["input_ids"]


def reply_losses(model, tokenizer, prompt, reply, end):
    """The nats of the reply's tokens in the whole conversation, up to the token `end`."""
    start = len(chat_ids(tokenizer, prompt))
    ids = chat_ids(tokenizer, prompt, reply)
    last = ids.index(tokenizer.convert_tokens_to_ids(end), start)
    return losses(model, ids)[start - 1 : last]


@pytest.fixture(scope="module", params=["chatml", "inst", "turns"])
def chat(request, tmp_path_factory):
    """A chat model's run, whose source is gone. Also the original, its tokenizer, and the token that ends a turn."""
    if request.param == "chatml":
        tokenizer = byte_level(eos_token="<|im_end|>", chat_template=CHATML)
        ends = ["<|endoftext|>", "<|im_end|>"]
    elif request.param == "inst":
        tokenizer = sentencepiece(chat_template=INST)
        ends = ["</s>"]
    else:
        tokenizer = sentencepiece(chat_template={"default": TURNS, "other": INST})
        tokenizer.add_tokens(["<turn>", "</turn>"], special_tokens=True)
        ends = ["</s>", "</turn>"]
    folder = tmp_path_factory.mktemp("chat")
    model = save(folder / "source", tokenizer, ends)
    nextword("import", folder / "source", "--run_dir", folder / "run")
    shutil.rmtree(folder / "source")
    return folder / "run", model, tokenizer, ends[-1]


def test_a_greedy_reply_is_that_of_transformers(chat):
    run, model, tokenizer, _ = chat
    ids = torch.tensor([chat_ids(tokenizer, PROMPT)])
    reply = model.generate(ids, max_new_tokens=12, do_sample=False)[0, ids.size(1) :]
    expected = tokenizer.decode(reply, skip_special_tokens=True).replace("\ufffd", "")
    assert expected
    assert load(run).generate(PROMPT, chat=True, greedy=True, max_tokens=12, allow_unknown=True) == expected


def test_a_reply_costs_what_it_does_in_the_whole_conversation(chat):
    run, model, tokenizer, end = chat
    expected = [reply_losses(model, tokenizer, PROMPT, reply, end) for reply in REPLIES]
    assert token_losses(run, REPLIES, chat=True, prompt=PROMPT) == pytest.approx([*chain(*expected)], abs=1e-4)
    Path("replies.txt").write_text(REPLIES[0])
    options = ["--input=replies.txt", "--chat=true", "--prompt", PROMPT, "--base=e"]
    rows = read_table(nextword("score", "--ckpt_path", run, *options))
    assert [row["word"] for row in rows] == ["a", "barn", "owl", "<eos>"]
    assert sum(float(row["surprisal"]) for row in rows) == pytest.approx(sum(expected[0]), abs=1e-3)


def test_a_table_may_have_a_prompt_for_each_reply(chat):
    run, model, tokenizer, end = chat
    pairs = [("Name an owl", "barn"), ("b", "barn"), ("Name an owl", "b")]
    Path("pairs.csv").write_text("question,answer\nskipped,\n" + "".join(f"{one},{other}\n" for one, other in pairs))
    options = ["--input=pairs.csv", "--column=answer", "--chat=true", "--prompt_column=question"]
    _, *rows = read_table(nextword("score", "--ckpt_path", run, *options, "--totals=true", "--base=e"))
    expected = [sum(reply_losses(model, tokenizer, *pair, end)) for pair in pairs]
    assert [float(row["surprisal"]) for row in rows] == pytest.approx(expected, abs=1e-3)
    assert [row["question"] for row in rows] == [prompt for prompt, _ in pairs]
    for conflict in "--prompt=a", "--group=question", "--chat=false":
        assert mentions(refusal("score", "--ckpt_path", run, *options, conflict), conflict.partition("=")[0])
    Path("pairs.csv").write_text("question,answer\n,a barn owl\n")
    assert "--prompt_column" in refusal("score", "--ckpt_path", run, *options)


def test_an_export_keeps_the_template_the_end_tokens_and_the_start(chat):
    run, model, tokenizer, _ = chat
    nextword("export", "--ckpt_path", run, "--format=huggingface", "--output=back")
    exported = transformers.AutoTokenizer.from_pretrained("back")
    assert exported.chat_template == tokenizer.chat_template
    assert chat_ids(exported, PROMPT, "a b") == chat_ids(tokenizer, PROMPT, "a b")
    assert exported("a b").input_ids == tokenizer("a b").input_ids
    assert transformers.GenerationConfig.from_pretrained("back").eos_token_id == model.generation_config.eos_token_id


@pytest.mark.parametrize("end", ["<|endoftext|>", "<|im_end|>"])
def test_generation_stops_at_each_end_token(end):
    tokenizer = byte_level(eos_token="<|im_end|>", chat_template=CHATML)
    sizes = {"hidden_size": 16, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=len(tokenizer), eos_token_id=[0, 2], **sizes)
    model = transformers.LlamaForCausalLM(config).requires_grad_(False)
    script = tokenizer(f"\nXY{end}Z").input_ids
    for index, token in enumerate(script[:-1]):  # each token predicts the next
        model.model.embed_tokens.weight[token, index] = 1
        model.lm_head.weight[script[index + 1], index] = 9
    model.save_pretrained("model")
    tokenizer.save_pretrained("model")
    assert nextword("generate", "--ckpt_path=hf:model", "--chat=true", "--prompt=a", "--greedy=true") == "XY\n"
    ours = load("hf:model")
    assert ours.generate("X", greedy=True) == ours.generate("X", beams=2) == "XY"
    assert ours.generate_many(3, "a", chat=True, seed=0) == ["XY"] * 3


def test_chat_options_are_obeyed_or_refused():
    Path("lines.txt").write_text("a b\n")
    save("plain", byte_level(eos_token="<|endoftext|>"))
    save("unsafe", byte_level(eos_token="<|endoftext|>", chat_template="{{ messages.append(1) }}"))
    for name in "hf:plain", "hf:unsafe":
        score = ["score", "--ckpt_path", name, "--input=lines.txt"]
        assert nextword(*score)
        assert "--chat" in refusal(*score, "--chat=true", "--prompt=a")
        assert "--chat" in refusal("generate", "--ckpt_path", name, "--chat=true", "--prompt=a")
    assert "--prompt" in refusal(*score, "--chat=true")
    assert "--chat" in refusal(*score, "--prompt=a")
    assert "--carry" in refusal(*score, "--chat=true", "--prompt=a", "--carry=true")


@pytest.mark.parametrize("bos", [None, "<|im_start|>"])
def test_plain_text_does_not_start_from_a_turn_marker(bos):
    tokenizer = byte_level(bos_token=bos, eos_token="<|im_end|>", chat_template=CHATML)
    model = save("model", tokenizer)
    expected = losses(model, tokenizer("<|endoftext|>the owl<|im_end|>").input_ids)
    assert token_losses("hf:model", "the owl") == pytest.approx(expected, abs=1e-4)


def test_a_text_begins_and_ends_with_the_tokens_that_its_tokenizer_adds():
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"今天下雨"]
    tokenizer = transformers.BertTokenizer(vocab={piece: number for number, piece in enumerate(pieces)})
    model = save("model", tokenizer)
    expected = losses(model, tokenizer("今天下雨").input_ids)
    assert token_losses("hf:model", "今天下雨") == pytest.approx(expected, abs=1e-4)
    nextword("export", "--ckpt_path=hf:model", "--format=huggingface", "--output=back")
    assert token_losses("hf:back", "今天下雨") == pytest.approx(expected, abs=1e-4)


def test_several_start_tokens_are_refused():
    tokenizer = byte_level(eos_token="<|endoftext|>")
    starts = [("<|endoftext|>", 0), ("<|im_start|>", 1)]
    adding = tokenizers.processors.TemplateProcessing("<|endoftext|> <|im_start|> $A", special_tokens=starts)
    tokenizer.backend_tokenizer.post_processor = adding
    save("model", tokenizer)
    assert "2 tokens" in refusal("import", "model")


def test_only_a_text_that_needs_a_token_beyond_the_models_is_refused():
    tokenizer = byte_level(eos_token="<|endoftext|>")
    size = len(tokenizer)
    tokenizer.add_tokens(["<image>"])
    model = save("model", tokenizer, size=size)
    expected = losses(model, [0, *tokenizer("the owl").input_ids, 0])
    assert token_losses("hf:model", "the owl") == pytest.approx(expected, abs=1e-4)
    with pytest.raises(UserError, match="<image>"):
        load("hf:model").score("the <image>")
    save("short", tokenizer, size=size - 1)
    assert str(size) in refusal("import", "short")


def test_running_text_has_one_space_mark_at_its_start():
    tokenizer = sentencepiece()
    model = save("model", tokenizer)
    text = "a b\nb a\nab\n"
    expected = losses(model, tokenizer(text).input_ids)
    assert token_losses("hf:model", "\n" + text, carry=True) == pytest.approx(expected, abs=1e-4)
    Path("text.txt").write_text(text)
    assert measure("hf:model", "--data.path=text.txt")["nll"] == pytest.approx(sum(expected) / len(expected), abs=1e-4)
    ours = load("hf:model").task.tokenizer
    for long in text * 6000, "a b " * 15000:  # which are encoded in chunks
        assert ours.encode_raw(long).tolist() == tokenizer(long, add_special_tokens=False).input_ids


def test_the_likeliest_first_word_is_spelled_as_the_model_reads_it_there():
    tokenizer = sentencepiece(chat_template=TURNS)
    model = save("model", tokenizer)
    with torch.no_grad():  # whatever it has read, it expects a, ▁b, ▁a or the end, in this order
        model.transformer.ln_f.weight.zero_()
        model.transformer.ln_f.bias.copy_(torch.eye(16)[0])
        model.lm_head.weight[:, 0] = -30
        model.lm_head.weight[tokenizer.convert_tokens_to_ids(["a", "▁b", "▁a", "</s>"]), 0] = -torch.arange(4.0)
    model.save_pretrained("model")
    Path("lines.txt").write_text("b\nb\n")

    def likeliest(*options):
        table = nextword("score", "--ckpt_path=hf:model", "--input=lines.txt", "--measures=top", "--top=1", *options)
        return [row["top"].split()[0] for row in read_table(table) if row["word"] == "b"]

    assert likeliest() == ["b", "b"]
    assert likeliest("--carry=true") == ["b", "a"]
    assert likeliest("--chat=true", "--prompt=a") == ["a", "a"]


def test_settings_that_were_stored_without_conventions_keep_their_meaning():
    library = sentencepiece().backend_tokenizer
    stored = {"kind": HFTokenizer.kind, "lowercase": False, "definition": library.to_str()}
    stored |= {"eos_token": "</s>", "bos_token": "<s>"}
    tokenizer = restore([library.id_to_token(number) for number in range(library.get_vocab_size())], stored)
    assert json.dumps(tokenizer.settings()) == json.dumps(stored)
    assert tokenizer.in_stream().continuing().split("b") == ["▁b"]
    assert not tokenizer.end_ids


@pytest.mark.thorough
def test_a_real_chat_model():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    try:
        ours = load(f"hf:{name}")
    except UserError as error:
        if "hub" not in str(error):
            raise
        pytest.skip(f"needs the hub: {error}")
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32, use_kernels=False)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    prompt = "What is the capital of France?"
    ids = torch.tensor([chat_ids(tokenizer, prompt)])
    reply = model.generate(ids, max_new_tokens=50, do_sample=False)[0, ids.size(1) :]
    assert reply[-1] == tokenizer.eos_token_id
    text = ours.generate(prompt, chat=True, greedy=True)
    assert text == tokenizer.decode(reply, skip_special_tokens=True)
    total = sum(row.surprisal for row in ours.score([text], base=math.e, chat=True, prompt=prompt))
    assert total == pytest.approx(sum(reply_losses(model, tokenizer, prompt, text, "<|im_end|>")), abs=2e-3)
    assert ours.task.tokenizer.bos_token == "<|endoftext|>"


def test_carry_is_refused_where_a_token_would_hold_a_line_feed():
    vocabulary = {token: number for number, token in enumerate(["a", "b", ".", "\n", ".\n"])}
    library = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, [(".", "\n")]))
    library.decoder = tokenizers.decoders.Fuse()
    stream = HFTokenizer.of(library).in_stream()
    assert stream.continuing("ab") is stream
    with pytest.raises(UserError, match="carry"):
        stream.continuing("ab.")
