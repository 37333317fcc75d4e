"""Line plots, as coordinates from 0 to 1 that the page draws in SVG."""

import math
from dataclasses import dataclass

from jevact_dsl.evaluation.replay.comparison import Compared
from jevact_dsl.evaluation.scores import Scores

_SHARES = [(quarter / 4, f"{quarter / 4:.0%}") for quarter in range(5)]
_SHORTEST_SECONDS = 1e-4


@dataclass(frozen=True, slots=True)
class Series:
    """One line of a plot."""

    name: str
    colour: int
    points: list[tuple[float, float]]
    note: str = ""


@dataclass(frozen=True, slots=True)
class Plot:
    """A line chart, ready for the template to draw."""

    title: str
    x_name: str
    y_name: str
    x_ticks: list[tuple[float, str]]
    series: list[Series]
    diagonal: bool = False
    dots: bool = False

    @property
    def y_ticks(self) -> list[tuple[float, str]]:
        return _SHARES


def comparison_plots(compared: Compared) -> list[Plot]:
    plots = [_roc(compared, part, title) for part, title in compared.parts.items()]
    return [plot for plot in (*plots, _latency(compared)) if plot.series]


def _roc(compared: Compared, part: str, title: str) -> Plot:
    series = [
        Series(engine.name, colour, quality.roc, f"{quality.auroc:.2f}")
        for colour, engine in enumerate(compared.engines)
        if (quality := engine.quality[part]).auroc is not None
    ]
    return Plot(f"ROC: {title}", "correct ones flagged", "bad ones flagged", _SHARES, series, diagonal=True)


def _latency(compared: Compared) -> Plot:
    powers = [[math.log10(max(s, _SHORTEST_SECONDS)) for s in engine.seconds] for engine in compared.engines]
    low = math.floor(min((min(curve) for curve in powers if curve), default=0))
    span = math.floor(max((max(curve) for curve in powers if curve), default=0)) + 1 - low
    series = [
        Series(engine.name, colour, [((power - low) / span, percent / 100) for percent, power in enumerate(curve)])
        for colour, (engine, curve) in enumerate(zip(compared.engines, powers, strict=True))
        if curve
    ]
    ticks = [(step / span, f"{10.0 ** (low + step):g}") for step in range(span + 1)]
    return Plot("Latency", "seconds", "checks answered", ticks, series)


def scores_plot(scores: Scores) -> Plot:
    ks = list(next(iter(scores.values())))
    across = {k: (place + 0.5) / len(ks) for place, k in enumerate(ks)}
    series = [
        Series(metric, colour, [(across[k], value) for k, value in row.items()])
        for colour, (metric, row) in enumerate(scores.items())
    ]
    return Plot("Tasks solved", "k", "share of tasks", [(across[k], str(k)) for k in ks], series, dots=True)
