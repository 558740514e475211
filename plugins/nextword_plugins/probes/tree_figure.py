"""An induced tree, drawn over the gate that it came from."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from torch import Tensor

from nextword_plugins.probes.trees import induce

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def draw_tree(words: Sequence[str], distances: Tensor, gate: Tensor | None) -> "Figure":
    """Draw the tree of these `distances` [words] over the master forget `gate` [words,K], or else over their bars."""
    from nextword import plots

    figure, (top, bottom) = plots.canvas(max(4.5, 1.6 + 0.42 * len(words)), 4.2, nrows=2, sharex=True)
    # Bottom up, each span joins its two children. `nodes` has the highest node that begins at each word.
    nodes = {index: (float(index), 0.0, index + 1) for index in range(len(words))}  # x, height, end
    spans = induce(distances.tolist())
    if len(words) > 1:
        spans.add((0, len(words)))
    for start, end in sorted(spans, key=lambda span: span[1] - span[0]):
        left, left_height, middle = nodes[start]
        right, right_height, _ = nodes.pop(middle)
        height = max(left_height, right_height) + 1
        top.plot(
            [left, left, right, right], [left_height, height, height, right_height], color="#333333", linewidth=1.2
        )
        nodes[start] = (left + right) / 2, height, end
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
    rotation = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if max(map(len, words)) > 3 else {}
    bottom.set_xticks(range(len(words)), [plots.plain(word, 20) for word in words], **rotation)
    return figure
