"""The report's charts. Each is an SVG image in a data URL."""

import base64
import io
from collections.abc import Mapping, Sequence
from datetime import datetime

from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from ..runtime.comparisons import ModelRow

_BLUE = "#1f6feb"
_GREY = "#aab4c0"
_ORANGE = "#d9822b"
_SHARES = (0, 1.02)  # a little over 100%, so that a line along the top shows whole

Series = dict[str, list[tuple[int, float]]]  # run ids and values, by the line's label
Dated = dict[str, list[tuple[datetime, float]]]


def comparison(rows: Sequence[ModelRow]) -> str:
    figure, axes = _figure(height=0.9 + 0.35 * len(rows))
    below = [row["value"] - row["ci_low"] for row in rows]
    above = [row["ci_high"] - row["value"] for row in rows]
    colours = [_BLUE if row["chosen"] else _GREY for row in rows]
    axes.barh(range(len(rows)), [row["value"] for row in rows], xerr=[below, above], color=colours, capsize=3)
    axes.set_yticks(range(len(rows)), [row["model"] for row in rows], parse_math=False)
    axes.invert_yaxis()
    axes.set_xlim(left=0)
    axes.set_xlabel(f"{rows[0]['label']}, with 95% intervals")
    return _data_url(figure)


def coverage(by_list_length: Sequence[float]) -> str:
    figure, axes = _figure()
    axes.plot(range(1, len(by_list_length) + 1), by_list_length, color=_BLUE, marker=".")
    axes.set(xlabel="list length", ylabel="catalogue shown to anyone", ylim=_SHARES)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return _data_url(figure)


def popularity(share_of_places: Sequence[float], share_of_likes: Sequence[float]) -> str:
    """Each curve has a point for each percent of the catalogue."""
    figure, axes = _figure()
    axes.plot(share_of_places, color=_BLUE, label="places in lists")
    axes.plot(share_of_likes, color=_ORANGE, label="what people chose")
    axes.set(xlabel="most popular share of the catalogue", ylabel="its share of", ylim=_SHARES)
    axes.xaxis.set_major_formatter(PercentFormatter(100))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(frameon=False)
    return _data_url(figure)


def history(series: Series) -> str:
    figure, axes = _figure()
    for label, points in series.items():
        run_ids, values = zip(*points, strict=True)
        axes.plot(run_ids, values, marker="o", label=label)
    highest = max(value for points in series.values() for _, value in points)
    axes.set(xlabel="run", ylim=(0, 1.3 * highest or 1))  # with room for the legend
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.legend(frameon=False)
    return _data_url(figure)


def over_time(series: Dated, measure: str) -> str:
    figure, axes = _figure()
    for label, points in series.items():
        dates, values = zip(*points, strict=True)
        colour = _GREY if "best sellers" in label else _BLUE
        axes.plot(dates, values, color=colour, marker="o" if "live" in label else ".", label=label)
    highest = max(value for points in series.values() for _, value in points)
    axes.set(title=measure, ylim=(0, 1.5 * highest if highest > 0 else 1))  # with room for the legend
    axes.xaxis.set_major_formatter(ConciseDateFormatter(AutoDateLocator()))
    axes.legend(frameon=False, fontsize="small", ncols=2)
    return _data_url(figure)


def stages(seconds: Mapping[str, float]) -> str:
    figure, axes = _figure()
    axes.barh(list(seconds), list(seconds.values()), color=_GREY)
    axes.invert_yaxis()
    axes.set_xlabel("seconds")
    return _data_url(figure)


def _figure(height: float = 2.8) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(5.2, height), layout="constrained")
    axes = figure.add_subplot()
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _data_url(figure: Figure) -> str:
    image = io.BytesIO()
    figure.savefig(image, format="svg", metadata={"Date": None, "Creator": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"
