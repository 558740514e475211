"""Settles the options of a new model that by default depend on --data.segment, such as an attention's window."""

from nextword import registry


def settle(config: object, segment: int | None) -> None:
    """Let each plugin in a resolved config fill in its own options, if it has the static method `settle_options`."""
    if isinstance(config, dict):
        name = config.get("class_path")
        if name in registry.installed() and (hook := getattr(registry.load(name), "settle_options", None)):
            hook(config.setdefault("init_args", {}), segment)
        config = list(config.values())
    if isinstance(config, list):
        for item in config:
            settle(item, segment)
