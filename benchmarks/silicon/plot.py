"""The correlation plot, as a small SVG."""

import math
from collections.abc import Sequence

from benchmarks.silicon.runs import DURATION, Comparison

_SIDE, _LEFT, _TOP, _BOTTOM = 400, 64, 16, 48
_COLOURS = ("#0072b2", "#009e73", "#d55e00")


def _text(x: float, y: float, words: str, attributes: str = 'text-anchor="middle"') -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{words}</text>'


def _mark(x: float, y: float, colour: str, filled: bool) -> str:
    paint = f'fill="{colour}"' if filled else f'fill="none" stroke="{colour}"'
    return f'<circle cx="{x:.1f}" cy="{y:.1f}" r="3" {paint}/>'


def _decade(exponent: int) -> str:
    thousands = min(max(exponent // 3, 0), 2)
    return f"{10.0 ** (exponent - 3 * thousands):g} {('us', 'ms', 's')[thousands]}"


def correlation_svg(comparisons: Sequence[Comparison]) -> str:
    """Predicted against measured on logarithmic axes. A perfect model would put every mark on the diagonal."""
    times = [time for each in comparisons for time in (each.measured_us, each.predicted_us)]
    low, high = math.floor(math.log10(min(times))), math.floor(math.log10(max(times))) + 1
    right, bottom = _LEFT + _SIDE, _TOP + _SIDE
    width, height = right + 2 * _TOP, bottom + _BOTTOM

    def along(time: float) -> float:
        return (math.log10(time) - low) / (high - low) * _SIDE

    shapes = [f'<rect width="{width}" height="{height}" fill="white"/>']
    for exponent in range(low, high + 1):
        x, y = _LEFT + along(10**exponent), bottom - along(10**exponent)
        shapes += [
            f'<path d="M{x:.1f} {_TOP}V{bottom}M{_LEFT} {y:.1f}H{right}" stroke="#e4e4e4"/>',
            _text(x, bottom + 18, _decade(exponent)),
            _text(_LEFT - 6, y + 4, _decade(exponent), 'text-anchor="end"'),
        ]
    shapes += [
        f'<path d="M{_LEFT} {bottom}L{right} {_TOP}" stroke="#888"/>',
        _text(_LEFT + _SIDE / 2, height - 8, "Measured"),
        _text(-(_TOP + _SIDE / 2), 12, "Predicted", 'text-anchor="middle" transform="rotate(-90)"'),
    ]
    colours = dict(zip(sorted({each.run.chip for each in comparisons}), _COLOURS, strict=False))
    for each in comparisons:
        x, y = _LEFT + along(each.measured_us), bottom - along(each.predicted_us)
        shapes.append(_mark(x, y, colours[each.run.chip], each.metric == DURATION))
    legend = [(chip, colour, True) for chip, colour in colours.items()]
    legend += [("duration", "#444", True), ("pipe or loop time", "#444", False)]
    for line, (label, colour, filled) in enumerate(legend, 1):
        y = _TOP + 18 * line
        shapes += [_mark(_LEFT + 16, y, colour, filled), _text(_LEFT + 26, y + 4, label, 'text-anchor="start"')]
    size = f'width="{width}" height="{height}" viewBox="0 0 {width} {height}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    return "\n".join([opening, *shapes, "</svg>\n"])
