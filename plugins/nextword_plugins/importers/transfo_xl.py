"""A Transformer-XL in the layout of `transfo-xl/transfo-xl-wt103`, as our own TransformerXL and AdaptiveSoftmax.

A text begins with an empty memory, as in the authors' PyTorch program. transformers 4 began with one full of zeros.
"""

import json
import pickle
import zipfile
from collections import Counter, OrderedDict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from nextword import Imported, UserError
from nextword.data.tokenizers import EOS, UNK, Word
from nextword.errors import require, require_package

WEIGHTS = ("model.safetensors", "pytorch_model.bin")
VOCABULARIES = ("vocab.txt", "vocab.pkl", "vocab.bin")
# What transformers 4 takes where config.json is silent.
SIZES = {"d_model": 1024, "d_embed": 1024, "n_layer": 18, "n_head": 16, "d_head": 64, "d_inner": 4096, "div_val": 4}
CONTEXT = {"mem_len": 1600, "tgt_len": 128, "clamp_len": 1000, "same_length": True}
SHARING = {"untie_r": True, "tie_word_embeddings": True, "proj_share_all_but_first": True}
OTHERS = {"cutoffs": [20000, 40000, 200000], "pre_lnorm": False, "dropout": 0.1, "dropatt": 0.0}
FIXED = {"attn_type": 0, "layer_norm_epsilon": 1e-5, "ext_len": 0}  # ours has no other choice
BLOCK = {"norm1": "dec_attn.layer_norm", "norm2": "pos_ff.layer_norm"}
BLOCK |= {"expand": "pos_ff.CoreNet.0", "contract": "pos_ff.CoreNet.3"}


def read(folder: Path) -> Imported:
    theirs = SIZES | CONTEXT | SHARING | OTHERS | FIXED | json.loads((folder / "config.json").read_bytes())
    theirs.setdefault("tie_projs", [False] + [theirs["proj_share_all_but_first"]] * len(theirs["cutoffs"]))
    for name, value in FIXED.items():
        require(theirs[name] == value, f"This Transformer-XL has {name} {theirs[name]}, and ours only {value}.")
    require(theirs.get("sample_softmax", 0) <= 0, "This Transformer-XL has a sampled softmax, which ours has not.")

    tokenizer, weights = _tokenizer(_first(folder, VOCABULARIES)), Weights(_first(folder, WEIGHTS))
    state = _backbone(weights, theirs) | _lexicon(weights, theirs)
    require(not weights, f"This Transformer-XL has weights that ours has no place for: {', '.join(list(weights)[:3])}.")
    rows = sum(len(table) for name, table in state.items() if name.startswith("lexicon.tables."))
    require(rows == len(tokenizer), f"This Transformer-XL has {rows:,} vectors for {len(tokenizer):,} words.")
    return Imported(_config(theirs), tokenizer, state)


def _config(theirs: dict[str, Any]) -> dict[str, Any]:
    backbone = {
        "layers": theirs["n_layer"],
        "heads": theirs["n_head"],
        "head_width": theirs["d_head"],
        "inner": theirs["d_inner"],
        "memory": theirs["mem_len"],
        "same_length": theirs["same_length"],
        "clamp": theirs["clamp_len"] if theirs["clamp_len"] > 0 else None,
        "dropout": theirs["dropout"],
        "attention_dropout": theirs["dropatt"],
        "pre_norm": theirs["pre_lnorm"],
        "untied_biases": theirs["untie_r"],
    }
    lexicon = {
        "cutoffs": theirs["cutoffs"],
        "divisor": theirs["div_val"],
        "embedding_width": theirs["d_embed"],
        "tied": theirs["tie_word_embeddings"],
        "tied_projections": theirs["tie_projs"],
    }
    parts = {
        "width": theirs["d_model"],
        "backbone": {"class_path": "TransformerXL", "init_args": backbone},
        "lexicon": {"class_path": "AdaptiveSoftmax", "init_args": lexicon},
    }
    return {
        "model": {"class_path": "LanguageModel", "init_args": parts},
        "data": {"class_path": "TextData", "init_args": {"tokenizer": "word", "segment": theirs["tgt_len"]}},
    }


class Weights(dict[str, Tensor]):
    """Those that have not been given a place yet."""

    def __init__(self, path: Path) -> None:
        found = _load(path)
        whole = isinstance(found, dict) and all(isinstance(value, Tensor) for value in found.values())
        require(whole, f"{path} holds something other than weights.")
        super().__init__(found)
        self.pop("transformer.pos_emb.inv_freq", None)  # a constant

    def take(self, *names: str) -> Tensor:
        """A tied weight has several names, and a file may keep it under any of them."""
        found = [self.pop(name) for name in names if name in self]
        require(found, f"This Transformer-XL lacks the weight {names[0]}.")
        equal = all(torch.equal(found[0], other) for other in found[1:])
        require(equal, f"This Transformer-XL's config.json ties {' to '.join(names[:2])}, but their values differ.")
        return found[0].float()


def _backbone(weights: Weights, theirs: dict[str, Any]) -> dict[str, Tensor]:
    ours, layers = {}, [f"transformer.layers.{n}" for n in range(theirs["n_layer"])]
    for n, layer in enumerate(layers):
        query, key, value = weights.take(f"{layer}.dec_attn.qkv_net.weight").chunk(3)
        ours[f"blocks.{n}.query.weight"], ours[f"blocks.{n}.key_value.weight"] = query.clone(), torch.cat([key, value])
        ours[f"blocks.{n}.merge.weight"] = weights.take(f"{layer}.dec_attn.o_net.weight")
        ours[f"distance_keys.{n}.weight"] = weights.take(f"{layer}.dec_attn.r_net.weight")
        for part, name in BLOCK.items():
            ours |= {f"blocks.{n}.{part}.{k}": weights.take(f"{layer}.{name}.{k}") for k in ("weight", "bias")}
    for part, name in ("content_bias", "r_w_bias"), ("distance_bias", "r_r_bias"):
        names = [f"{layer}.dec_attn.{name}" for layer in layers]
        if theirs["untie_r"]:
            ours[part] = torch.stack([weights.take(each) for each in names])
        else:
            ours[part] = weights.take(f"transformer.{name}", *names)
    return {f"backbone.{name}": weight for name, weight in ours.items()}


def _lexicon(weights: Weights, theirs: dict[str, Any]) -> dict[str, Tensor]:
    cutoffs, tied, shared = theirs["cutoffs"], theirs["tie_word_embeddings"], theirs["div_val"] == 1
    clusters = range(len(cutoffs) + 1)

    def by_cluster(part: str, *names: str) -> dict[str, Tensor]:
        """Equally wide clusters have one table between them, which we cut."""
        found = [weights.take(*(name.format(c) for name in names)) for c in clusters[: 1 if shared else None]]
        cut = found[0].tensor_split(cutoffs) if shared else found
        return {part.format(c): table.clone() for c, table in enumerate(cut)}

    inputs, outputs = "transformer.word_emb.emb_layers.{}.weight", "crit.out_layers.{}.weight"
    ours = by_cluster("tables.{}.weight", inputs, *[outputs] * tied) | by_cluster(
        "biases.{}", "crit.out_layers.{}.bias"
    )
    if not tied:
        ours |= by_cluster("output_tables.{}", outputs)
    if cutoffs:
        ours |= {"gates": weights.take("crit.cluster_weight"), "gate_bias": weights.take("crit.cluster_bias")}
    if not shared or theirs["d_embed"] != theirs["d_model"]:
        ties = [c for c, tie in enumerate(theirs["tie_projs"]) if tie]
        for c in clusters[: 1 if shared else None]:
            aliases = (f"crit.out_projs.{other}" for other in ties if shared or other == c)
            ours[f"projections.{c}"] = weights.take(f"transformer.word_emb.emb_projs.{c}", *aliases)
        ours |= {f"output_projections.{c}": weights.take(f"crit.out_projs.{c}") for c in clusters if c not in ties}
    return {f"lexicon.{name}": weight for name, weight in ours.items()}


def _tokenizer(path: Path) -> Word:
    options = path.with_name("tokenizer_config.json")
    found = json.loads(options.read_bytes()) if options.exists() else {}
    if path.suffix == ".txt":
        lines = path.read_text("utf-8").split("\n")
        found["idx2sym"] = list(dict.fromkeys(line.split()[0] for line in lines if line.strip()))
    else:
        stored = _load(path)
        require(isinstance(stored, dict) and "idx2sym" in stored, f"{path} holds no list of words.")
        found |= stored
    require(found.get("delimiter") is None, "This Transformer-XL does not split its text at white space, as ours does.")
    words = [{"<eos>": EOS, "<UNK>": UNK}.get(word, word) for word in found["idx2sym"]]
    require(words.count(EOS) == words.count(UNK) == 1, f"{path} must have one <eos> and one <unk>.")
    return Word(words, lowercase=bool(found.get("lower_case")))


def _first(folder: Path, names: tuple[str, ...]) -> Path:
    found = [folder / name for name in names if (folder / name).is_file()]
    require(found, f"{folder} has no {' or '.join(names)}.")
    return found[0]


class DataUnpickler(pickle.Unpickler):
    """Imports nothing, so that a file can call nothing but these two containers."""

    def find_class(self, module: str, name: str) -> type:
        if module == "collections" and name in ("OrderedDict", "Counter"):
            return OrderedDict if name == "OrderedDict" else Counter
        raise pickle.UnpicklingError(f"{module}.{name} is not data")


def _load(path: Path) -> Any:
    if path.suffix == ".safetensors":
        require_package("safetensors", "huggingface")
    try:
        if path.suffix == ".safetensors":
            from safetensors.torch import load_file

            return load_file(path)
        if not zipfile.is_zipfile(path):
            with open(path, "rb") as file:
                if not isinstance(found := DataUnpickler(file).load(), int):  # torch's old format begins with a number
                    return found
        return torch.load(path, map_location="cpu", weights_only=True)
    except MemoryError:
        raise
    except Exception as error:  # whatever a reader met
        cure = " Put its words beside it in vocab.txt, one on each line." * (path.name in VOCABULARIES)
        raise UserError(f"{path} is damaged, or would run code, which nextword never lets it.{cure}") from error
