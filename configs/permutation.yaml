# The order of five items after each swap, trained as recall is.
extends: recall
data:
  class_path: Permutation
