"""Where `transformers` keeps the weights of our `Llama`, for the way in and the way out."""


def layout(layers: int, tied: bool, qk_norm: bool = False) -> dict[str, list[str]]:
    """For each of our parameters, those of theirs that it stacks."""
    names = {"lexicon.embedding.weight": ["model.embed_tokens"], "backbone.norm.weight": ["model.norm"]}
    if not tied:
        names["lexicon.output"] = ["lm_head"]
    for index in range(layers):
        attention, feed_forward = 2 * index, 2 * index + 1
        block = {
            f"norms.{attention}": ["input_layernorm"],
            f"layers.{attention}.project": ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
            f"layers.{attention}.merge": ["self_attn.o_proj"],
            f"norms.{feed_forward}": ["post_attention_layernorm"],
            f"layers.{feed_forward}.expand": ["mlp.gate_proj", "mlp.up_proj"],
            f"layers.{feed_forward}.contract": ["mlp.down_proj"],
        }
        if qk_norm:
            block |= {f"layers.{attention}.{name}_norm": [f"self_attn.{name[0]}_norm"] for name in ("query", "key")}
        for ours, theirs in block.items():
            names[f"backbone.{ours}.weight"] = [f"model.layers.{index}.{name}" for name in theirs]
    return {ours: [f"{name}.weight" for name in theirs] for ours, theirs in names.items()}
