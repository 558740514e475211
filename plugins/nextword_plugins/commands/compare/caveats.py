"""Says when the figures of runs do not measure the same thing."""

from collections.abc import Iterator, Sequence
from typing import Any

from nextword import registry
from nextword.data import overlap
from nextword_plugins.commands.compare.comparison import Group

# Every other key of a protocol is a rule of counting, which the task or its data has put there.
NOT_RULES = {
    "split",
    "complete",
    "segment",
    "adapters",
    "text",
    "seen_in_training",
    "vocabulary",
    "vocabulary_size",
    "tokenizer",
}
SAME_BUDGET = 1.05  # equally many batches of uneven size do not hold equally many tokens


def caveats(groups: Sequence[Group], group: Group) -> list[str]:
    """Why the figures of `group` cannot simply be read against those of the rows above it."""
    above = groups[: [each is group for each in groups].index(True)]
    notes = [*_own(group), *_protocol(groups[0], group), *_sources(above, group)]
    # A model that is counted reads its text once, so it has no budget to compare, and segments are only its batches.
    if group.optimized and (first := next((each for each in above if each.optimized), None)):
        notes += [*_budget(first, group), *_segments(first, group)]
    return notes


def _own(group: Group) -> Iterator[str]:
    if not group.protocol["complete"]:
        yield "only part of the text was scored"
    if (seen := group.protocol.get("seen_in_training") or 0) >= overlap.NOTABLE:
        yield f"{seen:.0%} of the text was seen in training"
    for key, value in group.protocol.items():
        if key not in NOT_RULES and any(result.record["protocol"].get(key, value) != value for result in group):
            yield f"its seeds were tested by releases that record {key} differently, so test them again"
    changes = (change for result in group for change in _changes(result.record))
    yield from (change.removesuffix(".") for change in dict.fromkeys(changes))


def _protocol(first: Group, other: Group) -> Iterator[str]:
    a, b = first.protocol, other.protocol
    if a["text"] != b["text"]:
        yield f"another text than {first.name}, so no test figure is comparable"
    if a["vocabulary"] != b["vocabulary"] and not first.headline:
        own, base = b["vocabulary_size"], a["vocabulary_size"]
        sizes = "other tokens, but as many" if own == base else f"{own:,} against {base:,}"
        note = f"another vocabulary than {first.name} ({sizes}), so perplexity is not comparable"
        if first.record["unknown"] or other.record["unknown"]:
            note += "; unknown words are cheap, so bits per byte favours the run with more of them"
        yield note
    rules = [key for key in a if key not in NOT_RULES]
    changed = [f"{key} {b[key]} against {a[key]}" for key in rules if a.get(key) and b.get(key) and a[key] != b[key]]
    if _adapters(first) != _adapters(other):
        changed.append(f"{_adapters(other) or 'no adapter'} against {_adapters(first) or 'none'}")
    if changed:
        yield f"another protocol than {first.name} ({', '.join(changed)})"


def _adapters(group: Group) -> str:
    return " + ".join(adapter["name"] for adapter in group.protocol["adapters"])


def _changes(record: dict[str, Any]) -> list[str]:
    """In third_party' plugins: those that the test saw, or else those since."""
    return record.get("changed_plugins") or registry.changes(record.get("sources") or {})


def _sources(above: Sequence[Group], group: Group) -> Iterator[str]:
    for name, source in group.sources.items():
        if first := next((each for each in above if each.sources.get(name, source) != source), None):
            yield f"another source of the plugin {name} than {first.name} ({source} against {first.sources[name]})"


def _budget(first: Group, other: Group) -> Iterator[str]:
    """Whole runs are compared where their logs are at hand, since under one budget the best step varies."""
    a, b = ([result.run_tokens or 0 for result in group] for group in (first, other))
    what = "trained on"
    if not all(a + b):
        a, b = ([result.record["training"].get("tokens") or 0 for result in group] for group in (first, other))
        what = "the tested weights were trained on"
    if not all(a + b):
        return
    same_text = first.protocol["text"] == other.protocol["text"] and first.protocol["complete"]
    # Another tokenizer cuts the same amount of text into another number of tokens.
    finer = other.record["tokens"] / first.record["tokens"] if same_text and other.protocol["complete"] else 1
    if all(min(b) > max(a) * rate * SAME_BUDGET or max(b) * SAME_BUDGET < min(a) * rate for rate in (1, finer)):
        yield f"{what} {_span(b)} tokens, against {_span(a)} for {first.name}"


def _span(counts: list[int]) -> str:
    return " to ".join(f"{count:,}" for count in sorted({min(counts), max(counts)}))


def _segments(first: Group, other: Group) -> Iterator[str]:
    a, b = first.protocol.get("segment"), other.protocol.get("segment")
    if a and b and a != b:
        yield f"tested in segments of {b:,}, against {a:,} for {first.name} (some models forget between them)"
