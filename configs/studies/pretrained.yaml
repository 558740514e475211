# Our starters beside GPT-2 and SmolLM2, on one novel and on BLiMP.
base: {data.path: $DATA/prose-en/pride_and_prejudice.txt, data.tokenizer: bpe, trainer.max_epochs: 8}
arms:
  Kneser-Ney:
    config: kneser-ney
    probes: [&blimp {probe: MinimalPairs, probe.path: $DATA/blimp, probe.limit: 30}]
  LSTM: {config: lstm}
  Transformer-XL: {config: transformer-xl}
  GPT-2: {ckpt_path: "hf:openai-community/gpt2"}
  SmolLM2-135M: {ckpt_path: "hf:HuggingFaceTB/SmolLM2-135M"}
probes: [*blimp, {probe: Geometry, probe.tokens: 2000}]
