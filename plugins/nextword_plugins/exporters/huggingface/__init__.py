"""A folder for Hugging Face's `transformers`. Importing `exporter` does not import that library."""
