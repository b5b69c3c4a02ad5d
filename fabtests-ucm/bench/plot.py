# SPDX-License-Identifier: BSD-2-Clause
"""Draws the benchmarks' plots as SVG."""

import math

WIDTH, HEIGHT = 680, 380
LEFT, RIGHT, TOP, BOTTOM = 60, 560, 20, 325
COLOURS = {"ucm": "#0072b2", "verbs": "#d55e00", "bare": "#767676"}
PHASES = {"MPI_Init": "#9ecae1", "first exchange": "#d55e00", "steps and MPI_Finalize": "#0072b2"}
BAR_LEFT, BAR_PITCH, BAR_HEIGHT = 120, 24, 16

# Microseconds from the start of a job to the end of each phase.
Job = tuple[float, float, float]


def document(height: int, parts: list[str]) -> str:
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" '
                      'font-family="sans-serif" font-size="13">',
                      '<rect width="100%" height="100%" fill="white"/>', *parts, "</svg>", ""])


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
    return document(HEIGHT, parts)


def box(x: float, y: float, width: float, colour: str) -> str:
    return f'<rect x="{x:.1f}" y="{y}" width="{width:.1f}" height="{BAR_HEIGHT}" fill="{colour}"/>'


def draw_jobs(panels: dict[str, dict[str, Job]]) -> str:
    """A bar for each transport of each panel, cut into the job's phases. All share one scale."""
    longest = max(job[-1] for jobs in panels.values() for job in jobs.values())
    scale = (WIDTH - BAR_LEFT - 60) / longest
    parts = []
    for place, (phase, colour) in enumerate(PHASES.items()):
        x = BAR_LEFT + 140 * place
        parts += [box(x, 10, BAR_HEIGHT, colour), text(x + 22, 23, phase, "start")]
    y = 20
    for title, jobs in panels.items():
        y += BAR_PITCH + 12
        parts.append(text(BAR_LEFT, y, title, "start", 'font-weight="bold"'))
        y -= 14
        for name, job in jobs.items():
            y += BAR_PITCH
            parts += [box(BAR_LEFT + begin * scale, y, (end - begin) * scale, colour)
                      for begin, end, colour in zip((0, *job), job, PHASES.values())]
            parts += [text(BAR_LEFT - 8, y + 13, name, "end"),
                      text(BAR_LEFT + job[-1] * scale + 6, y + 13, f"{job[-1] / 1e6:.1f} s", "start")]
        y += 8
    return document(y + BAR_PITCH, parts)
