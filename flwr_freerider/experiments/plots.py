"""The experiments' plots. They need no display."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from flwr_freerider.experiments.estimates import Estimate
from flwr_freerider.storage import replacing

Series = Mapping[str, Sequence[Estimate]]


def sheet(rows: int, columns: int) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(6 * columns, 3.2 * rows), layout="constrained")
    return figure, list(figure.subplots(rows, columns, squeeze=False).flat)


def bars(
    axes: Axes,
    title: str,
    groups: Sequence[str],
    series: Series,
    paper: Mapping[str, Sequence[float]],
) -> None:
    width = 0.8 / len(series)
    for place, (name, estimates) in enumerate(series.items()):
        x = np.arange(len(groups)) + width * (place + 0.5) - 0.4
        value, low, high = np.array([one.bounds for one in estimates]).T
        errors = np.maximum([value - low, high - value], 0)
        axes.bar(x, value, width, yerr=errors, label=name, ecolor="grey")
        if name in paper:
            label = "paper" if name == next(iter(paper)) else None
            axes.plot(x, paper[name], "kD", markersize=4, label=label)
    axes.set_xticks(range(len(groups)), groups)
    _finish(axes, title)


def trend(axes: Axes, title: str, series: Series) -> None:
    for (name, estimates), marker in zip(series.items(), "osx+^v", strict=False):
        rounds = range(1, len(estimates) + 1)
        value, low, high = np.array([one.bounds for one in estimates]).T
        axes.plot(rounds, value, marker=marker, fillstyle="none", label=name)
        axes.fill_between(rounds, low, high, alpha=0.15)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    _finish(axes, title)


def curves(
    axes: Axes, title: str, series: Mapping[str, Sequence[float]], paper: Mapping[int, float]
) -> None:
    for name, values in series.items():
        axes.plot(range(1, len(values) + 1), values, label=name)
    axes.plot(list(paper), list(paper.values()), "kD", markersize=4, label="paper")
    _finish(axes, title)


def tradeoffs(
    curves: Mapping[str, Sequence[tuple[float, float, float]]],
    settings: Mapping[str, tuple[float, float]],
) -> Figure:
    """Each detector's curve, with a marker where its own threshold puts it."""
    figure = Figure(figsize=(8, 4.5), layout="constrained")
    axes = figure.subplots()
    handles = []
    for (name, curve), marker in zip(curves.items(), cycle("os^Dv<>PX")):
        _, accused, caught = np.array([(0, 0, 0), *curve]).T
        (line,) = axes.step(accused, caught, where="post")
        handles += axes.plot(*settings[name], f"-{marker}", color=line.get_color(), clip_on=False)
    axes.set_xscale("symlog", linthresh=1)  # what matters happens at few false accusations
    axes.set_xticks(ticks := [0, 0.5, 1, 3, 10, 30, 100], map(str, ticks))
    axes.set(xlabel="Honest clients convicted, %", ylabel="Riders convicted, %")
    axes.set(xlim=(-0.05, 105), ylim=(-2, 102), title="Each detector as its threshold moves")
    if handles:
        for text in figure.legend(handles, curves, loc="outside right upper").get_texts():
            text.set_parse_math(False)
    return figure


def save(figure: Figure, path: Path) -> None:
    with replacing(path) as file:
        figure.savefig(file, format=path.suffix[1:], dpi=90)


def _finish(axes: Axes, title: str) -> None:
    axes.set(title=title, ylabel="%", ylim=(0, 105))
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.1), ncols=5, frameon=False, fontsize=8)
