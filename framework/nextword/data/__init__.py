"""From files to batches.

`text_data` is the datamodule for running text, and the place to start reading. `corpus` finds its splits, `source`
reads them, `tokenizers` and `cache` turn them into ids, and `batches` cuts those into batches. `example_data` and
`examples` do the same for supervised tasks.
"""
