# The parity of each prefix of some bits, trained as recall is.
extends: recall
data:
  class_path: Parity
  init_args: {length: 24}
