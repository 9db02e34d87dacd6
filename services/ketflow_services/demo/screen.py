"""The demo on a terminal: a live chart, or plain lines where output is not a terminal."""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import takewhile

from rich.console import Console, ConsoleOptions
from rich.text import Text

from ketflow_services.demo.story import WINDOW, AccuracyPoint, Kind, Moment, Story

_MARKS: dict[Kind, tuple[str, str]] = {
    "drift": ("▼", "bold yellow"),
    "alarm": ("!", "bold red"),
    "recovered": ("✓", "bold green"),
    "held": ("✓", "bold green"),
}
_BLOCKS = " ▁▂▃▄▅▆▇█"
_MARGIN = 7
_MOMENTS_SHOWN = 4
_OTHER_LINES = 9 + _MOMENTS_SHOWN


class Screen:
    """A rich renderable that always shows the story as it now stands."""

    def __init__(self, story: Story, span: int, footer: str) -> None:
        self._story, self._span, self.footer = story, span, footer

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Text]:
        width = max(10, min(options.max_width, 120) - _MARGIN - 1)
        height = max(4, min(console.height - _OTHER_LINES - 4, 12)) | 1  # odd, for a 50% row
        for line in self._lines(width, height):
            line.truncate(options.max_width, overflow="ellipsis")
            yield line

    def _lines(self, width: int, height: int) -> Iterator[Text]:
        story = self._story
        start = max(0, story.n_events - self._span)
        edges = [start + (at + 1) * self._span // width for at in range(width)]
        points = list(story.points)
        places = (bisect_left(points, edge, key=lambda point: point.event) for edge in edges)
        columns = [points[place] for place in places if place < len(points)]

        yield Text()
        yield self._figures()
        marks = [Text(" ")] * width
        for moment in story.moments:
            if moment.event > start:
                marks[bisect_left(edges, moment.event)] = Text(*_MARKS[moment.kind])
        yield Text.assemble(" " * _MARGIN, *marks)
        for row in reversed(range(height)):
            label = {height - 1: "100%", height // 2: "50%", 0: "0%"}.get(row, "")
            cells = (_accuracy_cell(point, row, height) for point in columns)
            yield Text.assemble((f"{label:>5} │", "dim"), *cells)
        end = f" {start + self._span:,} events"
        yield Text(f"      └ {start:,} ".ljust(_MARGIN + width - len(end), "─") + end, "dim")
        yield Text.assemble(("drift │", "dim"), *map(_level_cell, columns))
        yield Text()
        shown = list(story.moments)[-_MOMENTS_SHOWN:]
        yield from map(_describe, shown)
        yield from (Text() for _ in range(_MOMENTS_SHOWN - len(shown)))
        yield Text(self.footer, "dim")

    def _figures(self) -> Text:
        story = self._story
        if not story.points:
            return Text()
        point, model = story.points[-1], story.pipeline.model
        line = Text.assemble(f"Accuracy, last {WINDOW}: ", (f"█ {point.accuracy:.0%}", "bold cyan"))
        if point.frozen is not None:
            line.append(f"  ░ {point.frozen:.0%} had it stopped learning", "cyan")
        line.append(f"  {model.circuit.n_qubits} qubits, version {model.version}", "dim")
        return line


def _describe(moment: Moment) -> Text:
    mark, style = _MARKS[moment.kind]
    return Text.assemble((f"{moment.event:>6,} {mark} {moment.kind}: ", style), moment.text)


def plain_lines(story: Story, after: int, moments: list[Moment]) -> list[str]:
    """What happened since event number `after`, for a log or a pipe."""
    lines = [(each.event, f"{each.kind.upper()}: {each.text}") for each in moments]
    for point in takewhile(lambda point: point.event > after, reversed(story.points)):
        if point.event % WINDOW == 0:
            text = f"accuracy {point.accuracy:.0%}"
            if point.frozen is not None:
                text += f" ({point.frozen:.0%} had it stopped learning)"
            lines.append((point.event, text))
    return [f"event {event:>5,}  {text}" for event, text in sorted(lines)]


def conclusion(story: Story) -> str:
    if story.before is None or not story.points:
        return f"Stopped after {story.n_events:,} events, before the drift."
    last = story.points[-1]
    return (
        f"Accuracy was {story.before:.0%} before the drift, fell to {story.lowest:.0%}, and ended "
        f"at {last.accuracy:.0%}. A copy that stopped learning at the drift ended at "
        f"{last.frozen:.0%}."
    )


def _accuracy_cell(point: AccuracyPoint, row: int, height: int) -> tuple[str, str]:
    """The frozen copy's area is shaded, so that it shows without colour too."""
    eighths = max(0, min(8, round((point.accuracy * height - row) * 8)))
    is_frozen = eighths == 8 and (point.frozen or 0) * height - row >= 0.5
    return "░" if is_frozen else _BLOCKS[eighths], "cyan"


def _level_cell(point: AccuracyPoint) -> tuple[str, str]:
    return _BLOCKS[max(1, min(8, round(point.level * 8)))], "red" if point.level >= 1 else "magenta"
