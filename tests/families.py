"""Tiny random models of any family in transformers, made by shrinking the family's default config."""

import torch
import transformers

LAYERS = 4
WIDTH = 32
POSITIONS = 128
MOST_PARAMETERS = 3_000_000

# Each size, and what the families call it.
SIZES = [
    (LAYERS, "num_hidden_layers n_layer n_layers num_layers decoder_layers encoder_layers num_decoder_layers"),
    (WIDTH, "hidden_size n_embd d_model dim emb_dim embed_dim embedding_size embedding_dim word_embed_proj_dim"),
    (WIDTH, "attention_hidden_size lru_width input_embedding_size output_embedding_size pooler_hidden_size"),
    (4, "num_attention_heads n_head n_heads num_heads decoder_attention_heads encoder_attention_heads"),
    (4, "num_key_value_heads num_kv_heads num_decoder_attention_heads num_encoder_attention_heads"),
    (4, "linear_num_key_heads linear_num_value_heads linear_num_heads swa_num_key_value_heads"),
    (4, "swa_num_attention_heads"),
    (8, "head_dim d_head dim_head global_head_dim kv_channels v_head_dim linear_key_head_dim linear_value_head_dim"),
    (8, "qk_rope_head_dim qk_nope_head_dim linear_head_dim hidden_size_per_layer_input laurel_rank swa_head_dim"),
    (16, "kv_lora_rank q_lora_rank o_lora_rank index_head_dim"),
    (24, "intermediate_size ffn_dim n_inner d_inner dff dim_ff hidden_dim ffn_hidden_size decoder_ffn_dim"),
    (24, "encoder_ffn_dim moe_intermediate_size shared_expert_intermediate_size shared_intermediate_size"),
    (24, "intermediate_size_mlp expert_ffn_hidden_size dense_intermediate_size moe_shared_expert_intermediate_size"),
    (24, "first_dense_intermediate_size shared_experts_intermediate_size shape_embed_dim pronunciation_embed_dim"),
    (4, "num_experts num_local_experts n_routed_experts moe_num_experts zero_expert_num rotary_dim"),
    (2, "num_experts_per_tok num_experts_per_token moe_topk moe_top_k moe_k top_k_experts"),
    (
        1,
        "n_group topk_group n_groups mamba_n_groups first_k_dense_replace num_expert_group n_shared_experts num_blocks",
    ),
    (0, "num_kv_shared_layers"),
    (8, "mamba_n_heads mamba_num_heads mamba_d_head mamba_head_dim mamba_d_state state_size ssm_state_size"),
    (8, "chunk_size mamba_chunk_size"),
    (2 * WIDTH, "mamba_d_ssm"),
    (32, "index_n_heads"),  # with few, many keys get a score of 0, and the length of a call decides among them
    (POSITIONS, "max_position_embeddings n_positions max_seq_len max_target_positions context_length"),
    # Longer than the sample on which an import is checked, so that only a long text reaches them.
    (48, "sliding_window window_size attention_window_size attention_chunk_size index_topk keep_window_size"),
    (48, "sliding_window_size rel_extent"),
]
SMALL = {name: size for size, names in SIZES for name in names.split()}
NEEDED = ("num_", "moe_", "n_", "head_dim")  # sizes that some families leave open, and cannot do without

ROPE = {"rope_type": "default", "rope_theta": 1e4}
INDEXER = {f"indexer_{name}": size for name, size in {"n_heads": 32, "kv_heads": 1, "head_dim": 8}.items()}
INDEXER |= {"indexer_budget": 48, "indexer_compress_ratio": 4}

# What the general rules get wrong.
EXCEPTIONS = {
    "gpt_neo": {"attention_types": [[["global", "local"], 2]], "attention_layers": None},
    "luke": {"entity_vocab_size": 4, "entity_emb_size": WIDTH},
    "mamba2": {"num_heads": 8},
    "axk2": {"topk_group": 1},
    "cohere_compass_text": {"rope_parameters": {"full_attention": ROPE | {"mrope_section": [2, 1, 1]}}},
    "dbrx": {"attn_config": {"kv_n_heads": 4, "rope_theta": 1e4, "clip_qkv": 8.0}},
    "dots3_note_text": {"per_layer_config": {}, "head_dim": 16},
    "kolibri1_1": {"head_dim": 16, "index_num_heads": 1},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"] * 2},
    "mimo_v2_flash": {"num_key_value_heads": 2, "head_dim": 12},
    "qwen4_exp_text": INDEXER,
    "reformer": {"axial_pos_embds": False, "attn_layers": ["local"] * LAYERS, "attention_head_size": 8},
    "xlm": {"causal": True},
    "xmod": {"default_language": "en_XX"},
    "zamba": {"attention_hidden_size": 2 * WIDTH, "attention_head_dim": 16},
    "zamba2": {"attention_hidden_size": 2 * WIDTH, "attention_head_dim": 16, "mamba_headdim": 8, "kv_channels": 8},
    "zaya": {"num_experts_per_tok": 1},
}


def tiny_config(family, vocabulary_size, **settings):
    """A small config of this model_type. `settings`, such as the special tokens' ids, also reach its text part."""
    config_class = transformers.CONFIG_MAPPING[family]
    shrunk = _shrunk(config_class(), {"vocab_size": vocabulary_size} | settings)
    return config_class(**{name: value for name, value in shrunk.items() if value is not None or name in settings})


def _shrunk(config, settings):
    default = config.to_dict()
    depth = getattr(config, "num_hidden_layers", None)
    shrunk = {name: value for name, value in settings.items() if name in default}
    for name, value in default.items():
        part = vars(config).get(name)
        if isinstance(part, transformers.PreTrainedConfig):
            shrunk[name] = _shrunk(part, settings) | ({"model_type": part.model_type} if part.model_type else {})
        elif name in shrunk:
            continue
        elif name in SMALL and (type(value) is int or (value is None and name.startswith(NEEDED))):
            shrunk[name] = SMALL[name]
        elif name.startswith(("vocab_size", "unpadded_vocab_size")) and value:
            shrunk[name] = settings["vocab_size"]
        elif isinstance(value, list) and len(value) == depth:  # one for each layer: keep every kind
            kinds = [kind for index, kind in enumerate(value) if kind not in value[:index]]
            shrunk[name] = [SMALL[name]] * LAYERS if name in SMALL else (kinds * LAYERS)[:LAYERS]
    return shrunk | EXCEPTIONS.get(config.model_type, {})


def tiny_model(auto_class, config):
    """A random model in evaluation mode, with weights large enough that a mistake shows."""
    with torch.device("meta"):
        size = sum(weight.numel() for weight in auto_class.from_config(config).parameters())
    if size > MOST_PARAMETERS:
        raise ValueError(f"This config still has {size:,} parameters.")
    torch.manual_seed(0)
    model = auto_class.from_config(config, dtype=torch.float32)
    for weight in model.parameters():
        if weight.is_floating_point():
            weight.detach().add_(0.1 * torch.randn_like(weight))
    return model.eval()
