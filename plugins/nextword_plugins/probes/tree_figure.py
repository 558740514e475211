"""An induced tree, drawn over the gate that it came from."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from nextword_plugins.probes.trees import Span


def draw_tree(words: Sequence[str], spans: set[Span], distances: Tensor, gate: Tensor | None) -> Any:
    """`gate` [words,K] is the master forget gate. A backbone without one gets its `distances` [words] as bars."""
    from nextword import plots

    figure, (top, bottom) = plots.canvas(max(4.5, 1.6 + 0.42 * len(words)), 4.2, nrows=2, sharex=True)
    # Bottom up, each span joins its two children. `tops` has the highest node that begins at each word.
    tops = {index: (float(index), 0.0, index + 1) for index in range(len(words))}  # x, height, end
    for start, end in sorted({*spans, (0, len(words))} - {(0, 1)}, key=lambda span: span[1] - span[0]):
        (left, low, middle), (right, high, _) = tops[start], tops[tops[start][2]]
        height = max(low, high) + 1
        top.plot([left, left, right, right], [low, height, height, high], color="#333333", linewidth=1.2)
        tops[start] = (left + right) / 2, height, end
        del tops[middle]
    top.set_axis_off()
    top.set_ymargin(0.02)
    if gate is None:
        bottom.bar(range(len(words)), distances, color=plots.COLOURS[0])
        bottom.set_ylabel("distance")
    else:
        image = bottom.imshow(gate.T, "magma", aspect="auto", origin="lower", vmin=0, vmax=1, interpolation="nearest")
        bottom.set_ylabel("chunk")
        bottom.yaxis.get_major_locator().set_params(integer=True)
        figure.colorbar(image, ax=bottom, label="master forget gate")
    turned = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if max(map(len, words)) > 3 else {}
    bottom.set_xticks(range(len(words)), [plots.plain(word, 20) for word in words], **turned)
    return figure
