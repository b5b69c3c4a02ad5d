# SPDX-License-Identifier: BSD-2-Clause
"""Draws time per connection against the number of connections, as SVG."""

import math

WIDTH, HEIGHT = 680, 380
LEFT, RIGHT, TOP, BOTTOM = 60, 560, 20, 325
COLOURS = {"ucm": "#0072b2", "verbs": "#d55e00", "bare": "#767676"}


def text(x, y, words, anchor="middle", extra=""):
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" {extra}>{words}</text>'


def draw(curves):
    """`curves` maps a provider to its points, each (connections, microseconds for one)."""
    counts = sorted({count for points in curves.values() for count, _ in points})
    highest = max(time for points in curves.values() for _, time in points)
    decade = 10 ** math.floor(math.log10(highest / 6))
    step = next(decade * n for n in (1, 2, 5, 10) if highest / (decade * n) <= 6)
    steps = math.ceil(highest / step)

    def x(count):
        span = math.log(counts[-1] / counts[0]) or 1
        return LEFT + (RIGHT - LEFT) * math.log(count / counts[0]) / span

    def y(time):
        return BOTTOM - (BOTTOM - TOP) * time / (steps * step)

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{HEIGHT}" '
        'font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        text((LEFT + RIGHT) / 2, HEIGHT - 12, "Connections made at once"),
        text(-(TOP + BOTTOM) / 2, 18, "Milliseconds per connection",
             extra='transform="rotate(-90)"'),
    ]
    parts += [text(x(count), BOTTOM + 20, f"{count:,}") for count in counts]
    for time in (step * n for n in range(steps + 1)):
        parts += [f'<path d="M{LEFT} {y(time):.1f}H{RIGHT}" stroke="#ddd"/>',
                  text(LEFT - 8, y(time) + 4, f"{time / 1000:g}", "end")]
    for provider, points in curves.items():
        colour = COLOURS[provider]
        places = [(round(x(count), 1), round(y(time), 1)) for count, time in points]
        path = " ".join(f"{px},{py}" for px, py in places)
        parts.append(f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="2"/>')
        parts += [f'<circle cx="{px}" cy="{py}" r="3" fill="{colour}"/>' for px, py in places]
    # A legend, because labels on the curves would collide where the curves meet.
    for place, provider in enumerate(curves):
        label = "bare verbs" if provider == "bare" else provider
        parts.append(text(RIGHT + 14, TOP + 20 * place + 4, label, "start",
                          f'fill="{COLOURS[provider]}"'))
    return "\n".join(parts + ["</svg>", ""])
