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
from nextword.types import Config

WEIGHTS = ("model.safetensors", "pytorch_model.bin")
VOCABULARIES = ("vocab.txt", "vocab.pkl", "vocab.bin")
# What transformers 4 takes where config.json is silent.
DEFAULTS = {
    "d_model": 1024,
    "d_embed": 1024,
    "n_layer": 18,
    "n_head": 16,
    "d_head": 64,
    "d_inner": 4096,
    "div_val": 4,
    "mem_len": 1600,
    "tgt_len": 128,
    "clamp_len": 1000,
    "same_length": True,
    "untie_r": True,
    "tie_word_embeddings": True,
    "proj_share_all_but_first": True,
    "cutoffs": [20000, 40000, 200000],
    "pre_lnorm": False,
    "dropout": 0.1,
    "dropatt": 0.0,
}
FIXED = {"attn_type": 0, "layer_norm_epsilon": 1e-5, "ext_len": 0}  # our model supports only these values
BLOCK = {  # our names for a block's layers, and the file's
    "norm1": "dec_attn.layer_norm",
    "norm2": "pos_ff.layer_norm",
    "expand": "pos_ff.CoreNet.0",
    "contract": "pos_ff.CoreNet.3",
}


def read(folder: Path) -> Imported:
    """Convert the config, vocabulary and weights in this folder."""
    hf_config = DEFAULTS | FIXED | json.loads((folder / "config.json").read_bytes())
    hf_config.setdefault("tie_projs", [False] + [hf_config["proj_share_all_but_first"]] * len(hf_config["cutoffs"]))
    for name, value in FIXED.items():
        require(
            hf_config[name] == value,
            f"This Transformer-XL has {name} {hf_config[name]}, and nextword supports only {value}.",
        )
    require(
        hf_config.get("sample_softmax", 0) <= 0,
        "This Transformer-XL has a sampled softmax, which nextword does not support.",
    )

    tokenizer = _read_tokenizer(_first_existing(folder, VOCABULARIES))
    weights = Weights(_first_existing(folder, WEIGHTS))
    state = _backbone_weights(weights, hf_config) | _lexicon_weights(weights, hf_config)
    require(not weights, f"This Transformer-XL has weights that nextword does not use: {', '.join(list(weights)[:3])}.")
    rows = sum(len(table) for name, table in state.items() if name.startswith("lexicon.tables."))
    require(rows == len(tokenizer), f"This Transformer-XL has {rows:,} vectors for {len(tokenizer):,} words.")
    return Imported(_config(hf_config), tokenizer, state)


def _config(hf_config: Config) -> Config:
    backbone = {
        "layers": hf_config["n_layer"],
        "heads": hf_config["n_head"],
        "head_width": hf_config["d_head"],
        "inner": hf_config["d_inner"],
        "memory": hf_config["mem_len"],
        "same_length": hf_config["same_length"],
        "clamp": hf_config["clamp_len"] if hf_config["clamp_len"] > 0 else None,
        "dropout": hf_config["dropout"],
        "attention_dropout": hf_config["dropatt"],
        "pre_norm": hf_config["pre_lnorm"],
        "untied_biases": hf_config["untie_r"],
    }
    lexicon = {
        "cutoffs": hf_config["cutoffs"],
        "divisor": hf_config["div_val"],
        "embedding_width": hf_config["d_embed"],
        "tied": hf_config["tie_word_embeddings"],
        "tied_projections": hf_config["tie_projs"],
    }
    model = {
        "width": hf_config["d_model"],
        "backbone": {"class_path": "TransformerXL", "init_args": backbone},
        "lexicon": {"class_path": "AdaptiveSoftmax", "init_args": lexicon},
    }
    return {
        "model": {"class_path": "LanguageModel", "init_args": model},
        "data": {"class_path": "TextData", "init_args": {"tokenizer": "word", "segment": hf_config["tgt_len"]}},
    }


class Weights(dict[str, Tensor]):
    """A file's weights. `take` removes each one that is converted, so any that remain have no place in our model."""

    def __init__(self, path: Path) -> None:
        stored = _load(path)
        only_tensors = isinstance(stored, dict) and all(isinstance(value, Tensor) for value in stored.values())
        require(only_tensors, f"{path} holds something other than weights.")
        super().__init__(stored)
        self.pop("transformer.pos_emb.inv_freq", None)  # a constant

    def take(self, *names: str) -> Tensor:
        """Remove and return a weight. A tied one has several names, and a file may keep it under any of them."""
        copies = [self.pop(name) for name in names if name in self]
        require(copies, f"This Transformer-XL lacks the weight {names[0]}.")
        equal = all(torch.equal(copies[0], other) for other in copies[1:])
        require(equal, f"This Transformer-XL's config.json ties {' to '.join(names[:2])}, but their values differ.")
        return copies[0].float()


def _backbone_weights(weights: Weights, hf_config: Config) -> dict[str, Tensor]:
    state = {}
    layers = [f"transformer.layers.{n}" for n in range(hf_config["n_layer"])]
    for n, layer in enumerate(layers):
        query, key, value = weights.take(f"{layer}.dec_attn.qkv_net.weight").chunk(3)
        state[f"blocks.{n}.query.weight"] = query.clone()
        state[f"blocks.{n}.key_value.weight"] = torch.cat([key, value])
        state[f"blocks.{n}.merge.weight"] = weights.take(f"{layer}.dec_attn.o_net.weight")
        state[f"distance_keys.{n}.weight"] = weights.take(f"{layer}.dec_attn.r_net.weight")
        for part, name in BLOCK.items():
            for kind in "weight", "bias":
                state[f"blocks.{n}.{part}.{kind}"] = weights.take(f"{layer}.{name}.{kind}")
    for part, name in ("content_bias", "r_w_bias"), ("distance_bias", "r_r_bias"):
        names = [f"{layer}.dec_attn.{name}" for layer in layers]
        if hf_config["untie_r"]:
            state[part] = torch.stack(list(map(weights.take, names)))
        else:
            state[part] = weights.take(f"transformer.{name}", *names)
    return {f"backbone.{name}": weight for name, weight in state.items()}


def _lexicon_weights(weights: Weights, hf_config: Config) -> dict[str, Tensor]:
    cutoffs = hf_config["cutoffs"]
    clusters = range(len(cutoffs) + 1)
    shared = hf_config["div_val"] == 1  # equally wide clusters are stored as one
    stored_clusters = range(1) if shared else clusters

    def by_cluster(our_name: str, *names: str) -> dict[str, Tensor]:
        """Return a table for each cluster. In the names, {} stands for the cluster's number."""
        stored = [weights.take(*(name.format(c) for name in names)) for c in stored_clusters]
        tables = stored[0].tensor_split(cutoffs) if shared else stored
        return {our_name.format(c): table.clone() for c, table in enumerate(tables)}

    inputs = "transformer.word_emb.emb_layers.{}.weight"
    outputs = "crit.out_layers.{}.weight"
    if hf_config["tie_word_embeddings"]:
        state = by_cluster("tables.{}.weight", inputs, outputs)
    else:
        state = by_cluster("tables.{}.weight", inputs) | by_cluster("output_tables.{}", outputs)
    state |= by_cluster("biases.{}", "crit.out_layers.{}.bias")
    if cutoffs:
        state |= {"gates": weights.take("crit.cluster_weight"), "gate_bias": weights.take("crit.cluster_bias")}
    if not shared or hf_config["d_embed"] != hf_config["d_model"]:
        ties = [c for c, tie in enumerate(hf_config["tie_projs"]) if tie]
        for c in stored_clusters:
            aliases = (f"crit.out_projs.{other}" for other in ties if shared or other == c)
            state[f"projections.{c}"] = weights.take(f"transformer.word_emb.emb_projs.{c}", *aliases)
        state |= {f"output_projections.{c}": weights.take(f"crit.out_projs.{c}") for c in clusters if c not in ties}
    return {f"lexicon.{name}": weight for name, weight in state.items()}


def _read_tokenizer(path: Path) -> Word:
    options = path.with_name("tokenizer_config.json")
    settings = json.loads(options.read_bytes()) if options.exists() else {}
    if path.suffix == ".txt":
        lines = path.read_text("utf-8").split("\n")
        settings["idx2sym"] = list(dict.fromkeys(line.split()[0] for line in lines if line.strip()))
    else:
        stored = _load(path)
        require(isinstance(stored, dict) and "idx2sym" in stored, f"{path} holds no list of words.")
        settings |= stored
    require(
        settings.get("delimiter") is None,
        "This Transformer-XL splits its text at a delimiter, and nextword only at white space.",
    )
    words = [{"<eos>": EOS, "<UNK>": UNK}.get(word, word) for word in settings["idx2sym"]]
    require(words.count(EOS) == words.count(UNK) == 1, f"{path} must have one <eos> and one <unk>.")
    return Word(words, lowercase=bool(settings.get("lower_case")))


def _first_existing(folder: Path, names: tuple[str, ...]) -> Path:
    for name in names:
        if (folder / name).is_file():
            return folder / name
    raise UserError(f"{folder} has no {' or '.join(names)}.")


class DataUnpickler(pickle.Unpickler):
    """An unpickler that imports nothing, so that a file can call only OrderedDict and Counter."""

    def find_class(self, module: str, name: str) -> type:
        if module == "collections" and name in ("OrderedDict", "Counter"):
            return OrderedDict if name == "OrderedDict" else Counter
        raise pickle.UnpicklingError(f"{module}.{name} is not data")


def _load(path: Path) -> Any:
    """Load a safetensors file, a pickle or a torch file, without running any code in it."""
    if path.suffix == ".safetensors":
        require_package("safetensors", "huggingface")
    try:
        if path.suffix == ".safetensors":
            from safetensors.torch import load_file

            return load_file(path)
        if not zipfile.is_zipfile(path):
            with open(path, "rb") as file:
                stored = DataUnpickler(file).load()
            if not isinstance(stored, int):  # torch's old format begins with a number
                return stored
        return torch.load(path, map_location="cpu", weights_only=True)
    except MemoryError:
        raise
    except Exception as error:  # each reader has its own errors
        advice = " Put its words beside it in vocab.txt, one on each line." if path.name in VOCABULARIES else ""
        raise UserError(f"{path} is damaged, or would run code, which nextword does not allow.{advice}") from error
