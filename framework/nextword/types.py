"""Names for the plain data that is read from and written to files."""

from typing import Any, TypeAlias

Config: TypeAlias = dict[str, Any]
"""Settings as a YAML file holds them: text, numbers, lists and mappings."""

Record: TypeAlias = dict[str, Any]
"""A table's row or a JSON object, such as `test.json`."""

StateDict: TypeAlias = dict[str, Any]
"""What a checkpoint stores for an object: tensors and plain values."""
