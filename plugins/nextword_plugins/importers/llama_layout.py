"""The names that `transformers` gives to the weights of our `Llama`, for both import and export."""


def layout(layers: int, tied: bool, qk_norm: bool = False) -> dict[str, list[str]]:
    """Return, for each of our parameters, the names of the library's parameters that it concatenates."""
    names = {"lexicon.embedding.weight": ["model.embed_tokens"], "backbone.norm.weight": ["model.norm"]}
    if not tied:
        names["lexicon.output"] = ["lm_head"]
    for index in range(layers):
        attention = 2 * index
        feed_forward = 2 * index + 1
        block = {
            f"norms.{attention}": ["input_layernorm"],
            f"layers.{attention}.project": ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
            f"layers.{attention}.merge": ["self_attn.o_proj"],
            f"norms.{feed_forward}": ["post_attention_layernorm"],
            f"layers.{feed_forward}.expand": ["mlp.gate_proj", "mlp.up_proj"],
            f"layers.{feed_forward}.contract": ["mlp.down_proj"],
        }
        if qk_norm:
            block[f"layers.{attention}.query_norm"] = ["self_attn.q_norm"]
            block[f"layers.{attention}.key_norm"] = ["self_attn.k_norm"]
        for our_name, hf_names in block.items():
            names[f"backbone.{our_name}.weight"] = [f"model.layers.{index}.{name}" for name in hf_names]
    return {our_name: [f"{name}.weight" for name in hf_names] for our_name, hf_names in names.items()}
