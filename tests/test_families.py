"""Every causal and masked family of transformers either gives that library's figures, or is refused."""

import math

import pytest
import torch
import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES, MODEL_FOR_MASKED_LM_MAPPING_NAMES

from families import POSITIONS, tiny_config, tiny_model
from helpers import quick
from masked_models import pseudo_nll, word_pieces
from nextword import UserError
from nextword.config.options import options_of
from nextword.decoding import Cursor
from nextword.runs.importing import convert
from nextword.runs.model import from_checkpoint
from nextword_plugins.importers.hf import HF

CAUSAL = transformers.AutoModelForCausalLM
# These read more than text, or need another package, or transformers cannot load their tiny model itself.
NOT_BUILT = {"blt", "dots3_note", "emu3", "gemma3n", "gemma4_assistant", "mllama", "musicgen", "musicgen_melody"}
REFUSED = {"cpmant", "gemma4_unified_assistant", "prophetnet", "xlnet"}
PADDING = 1


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    return transformers.AutoTokenizer.from_pretrained(HF.example(tmp_path_factory.mktemp("example")))


@pytest.mark.parametrize("family", quick(sorted(MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.keys() - NOT_BUILT), "gemma4_text"))
@torch.no_grad()
def test_a_family_stored_in_bfloat16(family, tokenizer):
    ids = {"bos_token_id": 0, "eos_token_id": 0, "pad_token_id": PADDING}
    config = tiny_config(family, len(tokenizer) + 3, is_decoder=True, **ids)
    tiny_model(CAUSAL, config).bfloat16().save_pretrained("model")
    tokenizer.save_pretrained("model")
    if family in REFUSED:
        with pytest.raises(UserError):
            convert(HF().read("model"))
        return
    saved = convert(HF().read("model"))
    task = from_checkpoint(saved, [], "cpu").task

    # No token comes twice, since models that attend to the best keys break a tie by the length of the call.
    length = min(task.window, POSITIONS)
    tokens = torch.stack([torch.randperm(len(tokenizer) - 3)[:length] + 3 for _ in range(2)])
    original = CAUSAL.from_pretrained("model", dtype=torch.float32)
    expected = torch.cat([original(row[None], use_cache=False).logits.log_softmax(-1) for row in tokens])
    for cuts in [], [7, 8, 70, 71]:
        cursor = Cursor.at_start(task, 1000, 2)
        hidden = torch.cat([cursor.read(piece) for piece in tokens.tensor_split(cuts, 1)], 1)
        torch.testing.assert_close(task.lexicon.log_probs(hidden), expected, atol=2e-3, rtol=0)

    if family == "xlstm":  # which transformers itself cannot run in bfloat16
        return
    task = from_checkpoint(saved, options_of({"model.dtype": "bfloat16"}), "cpu").task
    found = task.lexicon.log_probs(task.step(tokens[:1, :20]).hidden)
    expected = CAUSAL.from_pretrained("model", dtype=torch.bfloat16)(tokens[:1, :20], use_cache=False).logits
    torch.testing.assert_close(found, expected.float().log_softmax(-1), atol=0.05, rtol=0)


MASKED = transformers.AutoModelForMaskedLM
MASKED_NOT_BUILT = {"neomme", "perceiver"}  # their configs do not shrink by the general rules
MASKED_REFUSED = {"bart", "funnel", "ibert", "mbart", "mvp"}


@pytest.mark.parametrize(
    "family", quick(sorted(MODEL_FOR_MASKED_LM_MAPPING_NAMES.keys() - MASKED_NOT_BUILT), "distilbert")
)
def test_a_masked_family(family):
    tokenizer = word_pieces()
    ids = {"pad_token_id": tokenizer.pad_token_id, "mask_token_id": tokenizer.mask_token_id}
    ids |= {"bos_token_id": tokenizer.cls_token_id, "eos_token_id": tokenizer.sep_token_id}
    config = tiny_config(family, len(tokenizer), **ids)
    if family == "xlm":
        config.causal = False
    original = tiny_model(MASKED, config)
    original.save_pretrained("model")
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer.backend_tokenizer, **tokenizer.special_tokens_map
    ).save_pretrained("model")
    if family in MASKED_REFUSED:
        with pytest.raises(UserError):
            convert(HF().read("model"))
        return
    model = from_checkpoint(convert(HF().read("model")), [], "cpu")
    lines = ["The Zebra's hen sees a fox", "the old owl", "a red moon"]
    expected = [loss for line in lines for loss in pseudo_nll(original, tokenizer, line)]
    assert [row.surprisal for row in model.score(lines, base=math.e, unit="token")] == pytest.approx(expected, abs=2e-3)
    assert len(model.embed(lines)["vectors"]) == len(lines)
