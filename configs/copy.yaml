# Selective copying, trained as recall is.
extends: recall
data:
  class_path: Copy
