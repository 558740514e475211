"""An induced tree, drawn over the gate that it came from."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from torch import Tensor

from nextword_plugins.probes.trees import induce

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def draw_tree(
    words: Sequence[str], distances: Tensor, gate: Tensor | None, input_gate: Tensor | None = None
) -> "Figure":
    """Draw the tree of these `distances` [words] over the master forget `gate` [words,K], or else over their bars.

    The master `input_gate` is drawn between the two.
    """
    from nextword import plots

    rows = 2 if input_gate is None else 3
    figure, (top, *gates) = plots.canvas(max(4.5, 1.6 + 0.42 * len(words)), 1.8 + 1.2 * rows, nrows=rows, sharex=True)
    bottom = gates[-1]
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
    for axes, name, values in (gates[0], "input", input_gate), (bottom, "forget", gate):
        if values is not None:
            image = axes.imshow(
                values.T, "magma", aspect="auto", origin="lower", vmin=0, vmax=1, interpolation="nearest"
            )
            axes.set_ylabel("chunk")
            axes.yaxis.get_major_locator().set_params(integer=True)
            figure.colorbar(image, ax=axes, label=f"master {name} gate")
    rotation = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if max(map(len, words)) > 3 else {}
    bottom.set_xticks(range(len(words)), [plots.plain(word, 20) for word in words], **rotation)
    return figure
