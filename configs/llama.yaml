# A two-layer Llama. It alone has no output bias, so that it exports as a plain LlamaForCausalLM.
extends: lstm
model:
  init_args:
    width: 128
    backbone:
      class_path: Llama
      init_args: {layers: 2, dropout: 0.1}
    lexicon:
      init_args: {bias: false, zipf_bias: false}
    optimizer:
      init_args: {lr: 0.002}
