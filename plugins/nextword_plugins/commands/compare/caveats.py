"""Says when the figures of runs do not measure the same thing."""

from collections.abc import Iterator, Sequence
from itertools import takewhile

from nextword import registry
from nextword.data import overlap
from nextword_plugins.commands.compare.comparison import Group, charge_for_same_text, scored_same_text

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
    "tokenizer_loses",
    "unknown_words",
}
SAME_BUDGET = 1.05  # equally many batches of uneven size do not hold equally many tokens


def caveats(groups: Sequence[Group], group: Group) -> list[str]:
    """Return the reasons why the figures of `group` cannot simply be compared with those of the rows above it."""
    above = list(takewhile(lambda other: other is not group, groups))
    notes = [*_test_notes(group), *_protocol_notes(groups[0], group), *_tokenizer_notes(groups, group)]
    notes += _source_notes(above, group)
    # A model that is counted reads its text once, so it has no budget to compare, and segments are only its batches.
    first_trained = next(filter(_trains_in_steps, above), None)
    if first_trained and _trains_in_steps(group):
        notes += [*_budget_notes(first_trained, group), *_segment_notes(first_trained, group)]
    return notes


def _trains_in_steps(group: Group) -> bool:
    return "optimizer" in group.record["model"]["init_args"]


def _test_notes(group: Group) -> Iterator[str]:
    """Yield what is wrong with a group's test, whatever it is compared with."""
    if not group.protocol["complete"]:
        yield "only part of the text was scored"
    if not group.headline and not group.is_charged:
        yield "an earlier release charged nothing for spelling unknown words, so test it again for its bits per byte"
    seen = group.protocol.get("seen_in_training") or 0
    if seen >= overlap.NOTABLE:
        yield f"{seen:.0%} of the text was seen in training"
    for key, value in group.protocol.items():
        if key not in NOT_RULES and any(result.record["protocol"].get(key, value) != value for result in group):
            yield f"its seeds were tested by releases that record {key} differently, so test them again"
    changes: list[str] = []  # in third-party plugins: those that the test saw, or else those since
    for result in group:
        changes += result.record.get("changed_plugins") or registry.changes(result.sources)
    for change in dict.fromkeys(changes):
        yield change.removesuffix(".")


def _protocol_notes(baseline: Group, group: Group) -> Iterator[str]:
    base = baseline.protocol
    protocol = group.protocol
    if protocol["text"] != base["text"]:
        yield f"another text than {baseline.name}, so no test figure is comparable"
    if protocol["vocabulary"] != base["vocabulary"] and not baseline.headline:
        sizes = f"{protocol['vocabulary_size']:,} against {base['vocabulary_size']:,}"
        if protocol["vocabulary_size"] == base["vocabulary_size"]:
            sizes = "other tokens, but as many"
        yield f"another vocabulary than {baseline.name} ({sizes}), so perplexity is not comparable"
    changed = []
    for key, value in base.items():
        if key not in NOT_RULES and value and protocol.get(key) and protocol[key] != value:
            changed.append(f"{key} {protocol[key]} against {value}")
    if _adapters(baseline) != _adapters(group):
        changed.append(f"{_adapters(group) or 'no adapter'} against {_adapters(baseline) or 'none'}")
    if changed:
        yield f"another protocol than {baseline.name} ({', '.join(changed)})"


def _tokenizer_notes(groups: Sequence[Group], group: Group) -> Iterator[str]:
    """Say what a row's bits per byte leave out, if they stand beside those of another tokenizer."""
    others = [other for other in groups if other.protocol["vocabulary"] != group.protocol["vocabulary"]]
    if group.headline or not others:
        return
    if group.loses:
        yield f"its tokenizer loses {' and '.join(sorted(group.loses))}, for which its bits per byte do not pay"
    if any(other is groups[0] for other in others) and not charge_for_same_text(groups[0], group):
        yield f"its bits per byte pay for other characters than those of {groups[0].name}, so there is no difference"


def _adapters(group: Group) -> str:
    return " + ".join(adapter["name"] for adapter in group.protocol["adapters"])


def _sources(group: Group) -> dict[str, str]:
    return {name: source for result in group for name, source in result.sources.items()}


def _source_notes(above: Sequence[Group], group: Group) -> Iterator[str]:
    for name, source in _sources(group).items():
        for other in above:
            other_source = _sources(other).get(name, source)
            if other_source != source:
                yield f"another source of the plugin {name} than {other.name} ({source} against {other_source})"
                break


def _budget_notes(baseline: Group, group: Group) -> Iterator[str]:
    """Compare whole runs where their logs are at hand, since under one budget the best step varies."""
    what = "trained on"
    base, counts = ([result.run_tokens for result in side] for side in (baseline, group))
    if not all(base + counts):
        what = "the tested weights were trained on"
        base, counts = ([result.training.get("tokens", 0) for result in side] for side in (baseline, group))
    if not all(base + counts):
        return
    ratios = [1]
    if scored_same_text(baseline, group):
        # Another tokenizer cuts the same amount of text into another number of tokens.
        ratios.append(group.record["tokens"] / baseline.record["tokens"])
    for ratio in ratios:
        if min(counts) <= max(base) * ratio * SAME_BUDGET and min(base) * ratio <= max(counts) * SAME_BUDGET:
            return
    yield f"{what} {_span(counts)} tokens, against {_span(base)} for {baseline.name}"


def _span(counts: list[int]) -> str:
    return " to ".join(f"{count:,}" for count in sorted({min(counts), max(counts)}))


def _segment_notes(baseline: Group, group: Group) -> Iterator[str]:
    base = baseline.protocol.get("segment")
    segment = group.protocol.get("segment")
    if base and segment and base != segment:
        reason = "some models forget between them"
        yield f"tested in segments of {segment:,}, against {base:,} for {baseline.name} ({reason})"
