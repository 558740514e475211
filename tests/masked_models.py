"""Tiny random masked models, and their pseudo-log-likelihood by the plainest use of transformers."""

import tokenizers
import torch
import transformers

from helpers import sentences

SIZES = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2}
TEXT = [*sentences(60, 0), "The Zebra's 1984, didn't [x] <y>!"]


def word_pieces():
    learner = tokenizers.BertWordPieceTokenizer(lowercase=False)
    learner.train_from_iterator(TEXT, 75, min_frequency=1, show_progress=False)
    return transformers.BertTokenizer(vocab=learner.get_vocab(), do_lower_case=False)


def byte_pairs():
    learner = tokenizers.ByteLevelBPETokenizer()
    learner.train_from_iterator(
        TEXT, 280, special_tokens=["<s>", "<pad>", "</s>", "<unk>", "<mask>"], show_progress=False
    )
    library = tokenizers.Tokenizer.from_str(learner.to_str())
    library.post_processor = tokenizers.processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    markers = {"bos_token": "<s>", "eos_token": "</s>", "pad_token": "<pad>", "mask_token": "<mask>"}
    return transformers.PreTrainedTokenizerFast(tokenizer_object=library, **markers)


def write_masked(folder, family="bert", head=True):
    """Write a model whose window is 32 tokens, and return it with its tokenizer."""
    torch.manual_seed(0)
    tokenizer = byte_pairs() if family == "roberta" else word_pieces()
    positions = 34 if family == "roberta" else 32
    config = transformers.AutoConfig.for_model(
        family, vocab_size=len(tokenizer), max_position_embeddings=positions, initializer_range=0.3, **SIZES
    )
    model = (transformers.AutoModelForMaskedLM if head else transformers.AutoModel).from_config(config).eval()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return model, tokenizer


@torch.no_grad()
def pseudo_nll(model, tokenizer, text, masking="word"):
    """Each token's loss in nats, from one masked copy at a time."""
    encoded = tokenizer(text, split_special_tokens=True)
    words = encoded.word_ids()
    losses = []
    for place, word in enumerate(words):
        if word is not None:
            ids = list(encoded.input_ids)
            for later in range(place, len(ids)):
                if later == place or (masking == "word" and words[later] == word):
                    ids[later] = tokenizer.mask_token_id
            log_probs = model(input_ids=torch.tensor([ids])).logits[0, place].log_softmax(0)
            losses.append(-log_probs[encoded.input_ids[place]].item())
    return losses
