"""Draw docs/orders.png: the index of each pattern of an 8×8 block, in each Hadamard order."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from cskeras.sampling.hadamard import ORDERS, compute_sequencies

SIDE = 8


def draw_orders() -> Figure:
    figure = Figure((9, 6.4), layout="constrained")
    for axes, order in zip(figure.subplots(2, 3).flat, ORDERS, strict=True):
        indices = np.empty((SIDE, SIDE), int)
        indices[*compute_sequencies(SIDE, order).T] = range(SIDE**2)
        axes.imshow(indices, cmap="Blues_r")
        for (v, u), index in np.ndenumerate(indices):
            color = "white" if index < 26 else "black"
            axes.text(u, v, str(index), ha="center", va="center", fontsize=8, color=color)
        axes.set(title=order, xlabel="u", ylabel="v", xticks=range(SIDE), yticks=range(SIDE))
    return figure


if __name__ == "__main__":
    draw_orders().savefig(Path(__file__).parents[1] / "docs" / "orders.png", dpi=100)
