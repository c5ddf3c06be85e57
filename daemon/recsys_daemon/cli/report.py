"""An evaluation as tables, and as one HTML page that loads nothing."""

from html import escape
from typing import Any

from recsys_stream.evaluation import METHODS, TASKS
from recsys_stream.events.times import format_time

_PALETTE = ["#4f46e5", "#0891b2", "#6b7280", "#d97706", "#059669", "#db2777", "#b45309", "#65a30d", "#9ca3af"]
_COLOURS = dict(zip(METHODS, _PALETTE, strict=True))
_WIDTH, _HEIGHT, _MARGIN = 760, 240, 44
_STYLE = """
body { max-width: 800px; margin: 32px auto; padding: 0 16px; color: #1a1d2b; font: 15px/1.5 system-ui, sans-serif }
h2 { margin-top: 40px; font-size: 18px }
table { width: 100%; margin-bottom: 12px; border-collapse: collapse; font-variant-numeric: tabular-nums }
td, th { padding: 5px 8px; border-bottom: 1px solid #e3e5ee; text-align: left }
text { fill: #646a80; font-size: 12px }
"""


def summary(result: dict[str, Any]) -> str:
    return (
        f"{result['events_learned']:,} events learned and {result['events_rejected']:,} rejected. "
        f"Lists of {result['top']} from {result['items']:,} items, asked for before each event is learned; "
        "± is a 95% interval. Variety is 0 if a list's items are all alike, and about 1 if they are unrelated. "
        "Popularity is 0.5 if they are as popular as what users really choose."
    )


def left_out(result: dict[str, Any]) -> list[str]:
    return [f"{TASKS[task]}: left out, since {reason}." for task, reason in result["left_out"].items()]


def tables(result: dict[str, Any]) -> dict[str, list[list[str]]]:
    """By their headings."""

    def with_margin(figures: dict[str, Any], name: str) -> str:
        low, high = figures[f"{name}_interval"]
        return f"{figures[name]:.3f} ± {(high - low) / 2:.3f}"

    return {
        f"{TASKS[task]}, {methods['ranker']['questions']:,} questions": [
            ["", "hit rate", "MRR", "NDCG", "coverage", "variety", "popularity"],
            *(
                [
                    METHODS[method],
                    *(with_margin(figures, name) for name in ("hit_rate", "mrr", "ndcg")),
                    f"{figures['coverage']:.1%}",
                    *(f"{figures[name]:.2f}" for name in ("variety", "popularity")),
                ]
                for method, figures in methods.items()
            ),
        ]
        for task, methods in result["tasks"].items()
    }


def as_html(result: dict[str, Any], log_name: str) -> str:
    title, sections = escape(f"recsys-stream on {log_name}"), []
    for (heading, (header, *rows)), methods in zip(tables(result).items(), result["tasks"].values(), strict=True):
        lines = ["<tr>" + "".join(f"<th>{cell}</th>" for cell in header)]
        for method, (name, *cells) in zip(methods, rows, strict=True):
            lines.append(
                f'<tr><th style="color: {_COLOURS[method]}">{name}</th>' + "".join(f"<td>{cell}</td>" for cell in cells)
            )
        sections.append(f"<h2>{heading}</h2><table>{''.join(lines)}</table>{_curves(methods)}")
    sections += [f"<p>{escape(line)}</p>" for line in left_out(result)]
    return (
        f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{title}</title><style>{_STYLE}</style>'
        f"<h1>{title}</h1><p>{summary(result)}</p>{''.join(sections)}</html>\n"
    )


def _curves(methods: dict[str, Any]) -> str:
    """Hit rate over the log's second half, in equal shares of the questions."""
    top = 1.1 * max(point["hit_rate"] for figures in methods.values() for point in figures["curve"]) or 1
    times = [point["time"] for point in methods["ranker"]["curve"]]

    def x(place: int) -> float:
        return _MARGIN + (_WIDTH - _MARGIN - 8) * place / max(len(times) - 1, 1)

    def y(hit_rate: float) -> float:
        return (_HEIGHT - 24) * (1 - hit_rate / top) + 4

    levels = [top * step / 4.4 for step in range(5)]
    parts = [f'<path d="M{_MARGIN} {y(level):.0f}H{_WIDTH}" stroke="#e3e5ee"/>' for level in levels]
    parts += [f'<text y="{y(level) + 4:.0f}">{level:.1%}</text>' for level in levels]
    for place, anchor in ((0, "start"), (len(times) - 1, "end")) if len(times) > 1 and times[0] >= 0 else ():
        parts.append(
            f'<text x="{x(place):.0f}" y="{_HEIGHT - 3}" text-anchor="{anchor}">{format_time(times[place])[:10]}</text>'
        )
    for method, figures in methods.items():
        points = " ".join(f"{x(place):.0f},{y(point['hit_rate']):.1f}" for place, point in enumerate(figures["curve"]))
        parts.append(f'<polyline points="{points}" fill="none" stroke="{_COLOURS[method]}" stroke-width="2.5"/>')
    return f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="Hit rate over time">{"".join(parts)}</svg>'
