"""`nextword harness`, against lm-eval's own back end, `score`, `generate` and `test`."""

import json
import math
import shutil
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import harness_tasks
import nextword as library
from harness_tasks import DOCUMENTS
from helpers import TINY, measure, mentions, nextword, read_table, refusal, sentences, slow
from nextword.runs import checkpoint
from nextword_plugins.commands.harness.model import HarnessLM
from nextword_plugins.commands.harness.ties import judge_strictly

TEXT = "\n".join(sentences(12, 5))
PAIRS = [
    ("the owl", " sees a hen"),
    ("the owl ", "sees"),
    ("", "a fox likes the café"),
    ("the ow", "l hunts\n\nthe old moon"),
    ("a hen\n", "the barn"),
    (TEXT, " the hen"),
]
PROMPTS = ["the owl", "a", "a red fox sees the", "the hen\n", TEXT]
MODELS = [name if name in ("kneser-ney", "lstm", "transformer-xl") else slow(name) for name in TINY]


def asked(*arguments):
    return [SimpleNamespace(args=each) for each in arguments]


@pytest.fixture
def harness():
    """harness(run, more arguments) runs the command with the tiny tasks at hand."""
    harness_tasks.write(Path("tasks"))
    with harness_tasks.local_only():
        yield lambda run, *more, call=nextword: call("harness", "--ckpt_path", run, "--include_path=tasks", *more)


@pytest.fixture
def run(trained):
    return Path(shutil.copytree(trained("kneser-ney"), "run"))


def stored(run, name):
    return json.loads(Path(run, "probes", f"harness-{name}.json").read_bytes())


def tiny_gpt2(folder, adds_bos):
    import tokenizers
    from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast

    learner = tokenizers.ByteLevelBPETokenizer()
    learner.train_from_iterator([TEXT], vocab_size=285, special_tokens=["<s>", "</s>"], show_progress=False)
    backend = tokenizers.Tokenizer.from_str(learner.to_str())
    if adds_bos:
        backend.post_processor = tokenizers.processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, bos_token="<s>", eos_token="</s>")
    tokenizer.save_pretrained(folder)
    sizes = {"vocab_size": len(tokenizer), "n_positions": 32, "n_embd": 16, "n_layer": 2, "n_head": 2}
    model = GPT2LMHeadModel(GPT2Config(**sizes, bos_token_id=0, eos_token_id=1, initializer_range=0.4))
    with torch.no_grad():  # it often ends its text, and seldom gives half a character
        whole = ["\ufffd" not in tokenizer.decode([n]) for n in range(len(tokenizer))]
        model.transformer.wte.weight[~torch.tensor(whole)] *= 0.1
        model.transformer.wte.weight[1] *= 2
    model.save_pretrained(folder)
    return folder


@pytest.mark.parametrize(
    "source", ["tiny", "adds BOS", slow("distilbert/distilgpt2"), slow("HuggingFaceTB/SmolLM2-135M")]
)
def test_an_imported_model_answers_as_lm_evals_own_back_end(source):
    from huggingface_hub import hf_hub_download
    from lm_eval.models.huggingface import HFLM

    if "/" not in source:
        source = str(tiny_gpt2(Path("tiny").absolute(), source == "adds BOS"))
    else:
        try:
            hf_hub_download(source, "config.json")
        except OSError:
            pytest.skip("needs the hub")
    ours, theirs = HarnessLM(library.load(f"hf:{source}")), HFLM(source, device="cpu", dtype="float32")
    assert ours.max_length == theirs.max_length

    (likeliest,) = theirs.generate_until(asked(("a red fox", {"max_gen_toks": 1})))
    pairs = asked(*PAIRS, ("a red fox", likeliest or " a"))
    found, expected = ours.loglikelihood(pairs), theirs.loglikelihood(pairs)
    assert [value for value, _ in found] == pytest.approx([value for value, _ in expected], abs=5e-4)
    assert [greedy for _, greedy in found] == [greedy for _, greedy in expected] == [False] * 6 + [True]

    documents = asked(("the owl",), (TEXT * (20 if ours.max_length == 1024 else 1),), ("",))
    assert ours.loglikelihood_rolling(documents) == pytest.approx(theirs.loglikelihood_rolling(documents), rel=1e-5)

    free = asked(*((prompt, {"max_gen_toks": 10}) for prompt in PROMPTS))
    texts = theirs.generate_until(free)
    assert ours.generate_until(free) == texts
    stops = [text[3:5] for text in texts if text[5:]][:2]
    stopped = asked(*((prompt, {"until": stops, "max_new_tokens": 10}) for prompt in PROMPTS))
    assert ours.generate_until(stopped) == theirs.generate_until(stopped) != texts


def test_an_imported_model_stops_at_the_end_of_its_text():
    model = library.load(f"hf:{tiny_gpt2(Path('tiny'), False)}")
    script = iter([*model.task.tokenizer.encode_raw(" a\nhen").tolist(), model.task.tokenizer.eos])
    model.task.lexicon.log_probs = lambda hidden: torch.eye(len(model.task.tokenizer))[next(script)][None].log()
    assert HarnessLM(model).generate_until(asked(("the", {"max_gen_toks": 20}))) == [" a\nhen"]


@pytest.mark.parametrize("name", MODELS)
def test_our_own_models_answer_as_score_generate_and_test_do(name, trained):
    model = library.load(trained(name))
    ours = HarnessLM(model)

    def log_probability(text, skipped):
        return -sum(row.surprisal for row in model.score(text, carry=True, base=math.e)[skipped:-1])

    pairs = [("the owl", " sees a hen", 2), ("", "a fox", 0), ("a red ", "fox\nthe", 2), ("a hen sees\n", "the owl", 3)]
    expected = [log_probability(context + rest, skipped) for context, rest, skipped in pairs]
    found = ours.loglikelihood(asked(*(pair[:2] for pair in pairs)))
    assert [value for value, _ in found] == pytest.approx(expected, abs=1e-4)

    Path("text.txt").write_text(TEXT + "\n", "utf-8")
    record = measure(trained(name), "--data.path=text.txt")
    (whole,) = ours.loglikelihood_rolling(asked((TEXT + "\n",)))
    assert math.exp(-whole / record["tokens"]) == pytest.approx(record["perplexity"], rel=1e-4)

    prompts = PROMPTS[:3]
    texts = ours.generate_until(asked(*((prompt, {"max_gen_toks": 7}) for prompt in prompts)))
    greedy = [model.generate(prompt, max_tokens=7, greedy=True, single_line=False) for prompt in prompts]
    assert [(prompt + text).removesuffix("\n") for prompt, text in zip(prompts, texts, strict=True)] == greedy
    judged = ours.loglikelihood(asked(*zip(prompts, texts, strict=True), ("the", " the the")))
    assert [is_greedy for _, is_greedy in judged] == [True, True, True, False]


def test_a_text_longer_than_a_block_is_read_to_its_end(trained, monkeypatch):
    ours, pairs = HarnessLM(library.load(trained("lstm"))), asked((TEXT, " the hen"), ("the", " " + TEXT))
    expected = [value for value, _ in ours.loglikelihood(pairs)]
    monkeypatch.setattr("nextword_plugins.commands.harness.model.BATCH", 7)
    assert [value for value, _ in ours.loglikelihood(pairs)] == pytest.approx(expected, rel=1e-5)


def test_samples_follow_the_models_distribution_and_the_options(trained):
    model = library.load(trained("kneser-ney"))
    words = [word for word in model.task.tokenizer.tokens if word != "\n"]
    chances = {f" {word}": 2 ** -model.score(f"the {word}")[1].surprisal for word in words}
    best = sorted(chances, key=chances.get)[-2:]
    options = {"do_sample": True, "temperature": 0.5, "top_k": 2, "max_gen_toks": 1}
    drawn = Counter(HarnessLM(model).generate_until(asked(("the", options)) * 2000))
    assert set(drawn) == set(best)
    assert drawn[best[1]] / 2000 == pytest.approx(chances[best[1]] ** 2 / sum(chances[w] ** 2 for w in best), abs=0.03)
    with pytest.raises(library.UserError, match="repetition_penalty"):
        HarnessLM(model).generate_until(asked(("the", {"repetition_penalty": 2})))


def test_a_word_model_gets_nothing_for_free(trained, caplog):
    model = library.load(trained("lstm"))
    ours, unknown = HarnessLM(model), model.task.tokenizer.unk
    assert ours.loglikelihood(asked(("the owl", ".")))[0][0] < -1  # "owl." is one word
    model.task.lexicon.log_probs = lambda hidden: torch.eye(len(model.task.tokenizer))[[unknown]].log()
    assert ours.loglikelihood(asked(("the", " zebra"))) == [(0, False)]
    model.task.lexicon.log_probs = lambda hidden: torch.full((1, len(model.task.tokenizer)), math.nan)
    with pytest.raises(library.UserError, match="diverged"):
        ours.loglikelihood(asked(("the", " owl")))


def test_results_are_stored_kept_and_compared(run, harness):
    model = library.load(run)

    def bits(document, answer):
        return sum(row.surprisal for row in model.score(f"{document['context']} {document[answer]}", carry=True)[:-1])

    accuracy = sum(bits(each, "good") < bits(each, "bad") for each in DOCUMENTS) / 4
    words = sum(len(f"{each['context']} {each['good']}".split()) for each in DOCUMENTS)
    perplexity = 2 ** (sum(bits(each, "good") for each in DOCUMENTS) / words)

    assert "acc" in harness(
        run, "--tasks", "pairs", "prose", "finish", "--log_samples", "--output_path=logs", "-b", "3"
    )
    harness(run, "--tasks=prose", "--limit=2", "--num_fewshot=0")
    assert len(next(Path("logs").rglob("samples_finish*")).read_text().splitlines()) == 4
    nextword("test", "--ckpt_path", run)
    (row,) = read_table(nextword("compare", run, "--format=csv"), ",")
    assert float(row["harness-pairs/acc"]) == accuracy
    assert float(row["harness-prose/word_perplexity"]) == pytest.approx(perplexity, rel=1e-5)
    assert float(row["harness-prose-2-of-4/word_perplexity"]) != pytest.approx(perplexity)
    assert "harness-finish/exact_match" in row and "*" not in nextword("compare", run)


def test_other_weights_and_other_questions_do_not_pass_for_the_same(run, harness):
    other = Path(shutil.copytree(run, "other"))
    harness(run, "--tasks=pairs")
    harness_tasks.write(Path("tasks"), DOCUMENTS[::-1][:3])
    harness(other, "--tasks=pairs")
    checkpoint.write(run / "best.ckpt", replace(checkpoint.read(run / "best.ckpt"), training_seconds=9.0))
    for each in run, other:
        nextword("test", "--ckpt_path", each)
    weights, settings = (line for line in nextword("compare", run, other).splitlines() if line.startswith("* harness"))
    assert mentions(weights, "weights", "run") and mentions(settings, "settings", "requests")


def test_a_group_is_one_result_and_unknown_words_are_told(run, harness, capsys):
    harness_tasks.write(Path("tasks"), [{"context": "the zebra", "good": "sees", "bad": "the"}] * 2)
    group = {"group": "both", "task": ["pairs", "prose"], "aggregate_metric_list": [{"metric": "acc"}]}
    Path("tasks/both.yaml").write_text(json.dumps(group))
    harness(run, "--tasks=both", "--seed=3")
    assert mentions(capsys.readouterr().err, "Warning", "33.3%", "<unk>")
    found = stored(run, "both")
    assert [row["task"] for row in found["tables"]["results"]] == ["both", "pairs", "prose"]
    good, bad = (library.load(run).score(f"the zebra {word}")[2].surprisal for word in ("sees", "the"))
    assert good == bad
    assert found["numbers"] == {
        "acc": 0,
        "unknown": pytest.approx(1 / 3),
        "ties": 1,
    }
    harness(run, "--tasks=pairs", "--num_fewshot=1")
    assert sorted(path.stem for path in run.glob("probes/*")) == ["harness-both", "harness-pairs-1-shot"]


@pytest.mark.parametrize("right", [0, 1])
def test_a_tie_is_wrong_wherever_the_right_answer_stands(right):
    def judge(document, responses):
        chosen = max(range(3), key=lambda index: responses[index][0])
        return {"acc": float(chosen == right), "f1": (right, chosen), "likelihood": responses[0][0]}

    tied = [(-2.0, False), (-2.0 + 1e-7, False), (-9.0, False)]
    assert judge_strictly(judge, None, tied) == {"acc": 0, "f1": (right, 1 - right), "likelihood": -2.0}
    wrong_ones_tied = [(-1.0 if index == right else -2.0, False) for index in range(3)]
    assert judge_strictly(judge, None, wrong_ones_tied)["acc"] == 1


def test_it_computes_in_full_float32(trained):
    ours = HarnessLM(library.load(trained("lstm")))
    allowed = []
    ours.task.backbone.register_forward_hook(lambda *_: allowed.append(torch.backends.cudnn.allow_tf32))
    ours.loglikelihood(asked(("the", " owl")))
    ours.generate_until(asked(("the", {"max_gen_toks": 1})))
    assert allowed == [False, False]


def test_overrides_take_effect_and_share_no_cached_answers(trained, harness):
    run, figures = Path(shutil.copytree(trained("transformer-xl"), "run")), []
    for override in [], ["--model.backbone.memory", "0", "--data.segment=2"], ["--model_args", "max_length=3"]:
        harness(run, "--tasks", "prose", *override, "--use_cache", "answers")
        figures.append(stored(run, "prose")["numbers"]["word_perplexity"])
    assert len(set(figures)) == 3


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        (["--tasks=pears"], "pears"),
        ([], "--tasks"),
        (["--tasks=pairs", "--model=hf"], "--ckpt_path"),
        (["--tasks=pairs", "--model_args=dtype=float16"], "dtype"),
        (["--tasks=pairs", "--limt=3"], "--limt"),
        (["--tasks=pairs", "--log_samples"], "--output_path"),
        (["--tasks=pairs", "--apply_chat_template"], "--apply_chat_template"),
        (["--tasks=far/pairs.yaml"], "nobody/nothing"),
    ],
)
def test_a_mistake_gets_one_sentence(arguments, name, run, harness):
    harness_tasks.write(Path("far"), dataset_path="nobody/nothing", dataset_kwargs=None)
    assert name in harness(run, *arguments, call=refusal)
    assert not (run / "probes").exists()


def test_without_lm_eval_it_says_what_to_install(monkeypatch):
    monkeypatch.setattr("nextword.errors.find_spec", lambda name: None)
    assert "nextword[harness]" in refusal("harness", "--ckpt_path=run", "--tasks=pairs")


@pytest.mark.thorough
def test_no_other_command_imports_lm_eval():
    program = "import sys; from nextword.cli import commands; [*map(commands.load, commands.summaries())]\n"
    program += "print('lm_eval' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "False\n"


@pytest.mark.thorough
@pytest.mark.parametrize("context", ["stream", "sentence"])
def test_a_pretrained_vocabulary_is_read_as_in_training(context, corpus):
    source = f"hf:{tiny_gpt2(Path('tiny').absolute(), False)}"
    options = ["--data.path", corpus, f"--data.context={context}", "--trainer.max_steps=2"]
    nextword("fit", *TINY["lstm"], f"--data.tokenizer={source}", "--run_dir=own", *options)
    Path("text.txt").write_text(text := TEXT + "\n" if context == "stream" else "the owl sees\n", "utf-8")
    record = measure("own", "--data.path=text.txt")
    (whole,) = HarnessLM(library.load("own")).loglikelihood_rolling(asked((text,)))
    assert math.exp(-whole / record["tokens"]) == pytest.approx(record["perplexity"], rel=1e-4)

    nextword("fit", "--init_from", source, "--run_dir=tuned", "--data.segment=16", *options)
    tuned, original = HarnessLM(library.load("tuned")), HarnessLM(library.load(source))
    assert (tuned.max_length, tuned.eot_token_id) == (32, original.eot_token_id)
    assert tuned.tok_encode(TEXT) == original.tok_encode(TEXT)


@pytest.mark.parametrize("model", ["lstm", "transformer-xl"])
def test_a_shared_context_is_read_once(trained, model, monkeypatch):
    harness = HarnessLM(library.load(trained(model)))
    contexts = [TEXT, "the owl sees", "a red fox", "the old hen sees a"]
    requests = asked(*((context, choice) for context in contexts for choice in (" a", " the hen", " the old barn")))
    one_by_one = [harness.loglikelihood([request])[0] for request in requests]
    tokens_read = []
    step = harness.task.step
    monkeypatch.setattr(harness.task, "step", lambda ids, state: tokens_read.append(ids.numel()) or step(ids, state))
    together = harness.loglikelihood(requests)
    assert [value for value, _ in together] == pytest.approx([value for value, _ in one_by_one], abs=1e-4)
    assert [greedy for _, greedy in together] == [greedy for _, greedy in one_by_one]
    assert sum(tokens_read) <= sum(len(harness.tok_encode(context)) for context in contexts) + 3 * len(requests)
