"""The cells of the speed benchmark, and its table, verdicts and chart."""

from collections.abc import Callable
from typing import NamedTuple

from benchmarks.load import Result, median, with_spread

OPERATIONS = {
    "get": "get",
    "save": "save",
    "conditional": "get, then conditional save",
    "bulk": "bulk get of 100",
    "transaction": "transaction of 10",
}
SIZES = {100: "100 B", 1000: "1 KB", 100_000: "100 KB"}
LOADS = {"1": {"connections": 1}, "64": {"connections": 64}, "fixed": {"connections": 64, "rate": 1000}}
_PROTOCOLS = {"http": "HTTP", "grpc": "gRPC"}


class Cell(NamedTuple):
    protocol: str
    operation: str
    size: int
    load: str

    def __str__(self) -> str:
        return " ".join(map(str, self))

    @property
    def fits(self) -> bool:
        """This reply is over the default gRPC message limit."""
        return self[:3] != ("grpc", "bulk", 100_000)

    @property
    def title(self) -> str:
        return f"{_PROTOCOLS[self.protocol]} {OPERATIONS[self.operation]}, {SIZES[self.size]}"


Figures = dict[Cell, dict[str, list[Result]]]


def _ratio(by_server: dict[str, list[Result]], figure: str) -> float:
    return median(by_server["Statecar"], figure) / median(by_server["daprd"], figure)


def _keeps_up(results: list[Result]) -> bool:
    return median(results, "rate") > 950


def _rate(results: list[Result]) -> str:
    return with_spread([result.rate for result in results])


def _cpu(results: list[Result]) -> str:
    return f"{median(results, 'cpu') * 1e6:,.0f}"


def _latency(results: list[Result]) -> str:
    if not _keeps_up(results):
        return "behind"
    return f"{median(results, 'p50') * 1e3:.2f}, {median(results, 'p99') * 1e3:.1f}"


def _is_lost(by_server: dict[str, list[Result]], figure: str) -> bool:
    if "daprd" not in by_server or (figure == "p99" and not _keeps_up(by_server["daprd"])):
        return False
    return _ratio(by_server, figure) < 1 if figure == "rate" else _ratio(by_server, figure) > 1


def table(figures: Figures) -> str:
    columns: list[tuple[str, str, str, Callable[[list[Result]], str]]] = [
        ("Calls a second, 1 connection", "1", "rate", _rate),
        ("Calls a second, 64 connections", "64", "rate", _rate),
        ("CPU µs a call, 64 connections", "64", "cpu", _cpu),
        ("p50, p99 ms at 1,000 a second", "fixed", "p99", _latency),
    ]
    rows = [["Statecar / daprd", *(column[0] for column in columns)], ["---"] * 5]
    for cell in dict.fromkeys(cell._replace(load="") for cell in figures):
        rows.append([cell.title])
        for _, load, figure, show in columns:
            by_server = figures.get(cell._replace(load=load), {})
            text = " / ".join(show(results) for results in by_server.values())
            rows[-1].append(f"**{text}**" if _is_lost(by_server, figure) else text)
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def targets(figures: Figures) -> str:
    figures = {cell: by_server for cell, by_server in figures.items() if "daprd" in by_server}
    closed = [cell for cell in figures if cell.load != "fixed"]
    main = [cell for cell in closed if cell.operation in ("get", "save") and cell[2:] == (1000, "64")]
    alone = [cell for cell in closed if cell.load == "1"]
    others = [cell for cell in closed if cell not in (*main, *alone)]
    paced = [cell for cell in figures if cell.load == "fixed" and any(map(_keeps_up, figures[cell].values()))]
    checks: list[tuple[str, list[Cell], str, Callable[[float], bool]]] = [
        ("2.5 times the rate of get and save", main, "rate", lambda ratio: ratio >= 2.5),
        ("1.25 times the rate on one connection", alone, "rate", lambda ratio: ratio >= 1.25),
        ("The same rate elsewhere", others, "rate", lambda ratio: ratio >= 1),
        ("Half the CPU", closed, "cpu", lambda ratio: ratio <= 0.5),
        ("No higher p99", paced, "p99", lambda ratio: ratio <= 1),
    ]
    lines = []
    for title, cells, figure, is_met in checks:
        if ratios := {cell: _ratio(figures[cell], figure) for cell in cells}:
            missed = [f"{cell} ({ratio:.2f})" for cell, ratio in ratios.items() if not is_met(ratio)]
            lines.append(
                f"{title}: met in {len(cells) - len(missed)} of {len(cells)} cells, "
                f"from {min(ratios.values()):.2f} "
                f"to {max(ratios.values()):.2f} times daprd's. Missed: {'; '.join(missed) or 'none'}"
            )
    return "\n".join(lines)


def chart(figures: Figures) -> str:
    """Rates with 1 KB values and 64 connections."""
    bars = {cell: by_server for cell, by_server in figures.items() if cell[2:] == (1000, "64")}
    scale = 400 / max(
        median(results, "rate") for by_server in bars.values() for results in by_server.values()
    )
    parts = ['<text x="10" y="22" font-weight="bold">Calls a second on Redis, 64 connections</text>']
    for row, (cell, by_server) in enumerate(bars.items()):
        top = 40 + 40 * row
        parts.append(f'<text x="250" y="{top + 20}" text-anchor="end">{cell.title}</text>')
        for y, colour, (name, results) in zip(
            (top, top + 16), ("#1f6feb", "#9aa4af"), by_server.items(), strict=False
        ):
            rate = median(results, "rate")
            parts.append(f'<rect x="260" y="{y}" width="{rate * scale:.0f}" height="14" fill="{colour}"/>')
            parts.append(f'<text x="{266 + rate * scale:.0f}" y="{y + 12}">{rate:,.0f} {name}</text>')
    size = f'width="790" height="{45 + 40 * len(bars)}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    return "\n".join([opening, f'<rect {size} fill="white"/>', *parts, "</svg>\n"])
