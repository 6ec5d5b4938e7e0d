"""A sweep's progress bars, on standard error."""

import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

_Item = TypeVar("_Item")


class Progress:
    def __init__(self, shown: bool | None) -> None:
        self._display: Any = None
        self._bars: dict[str, Any] = {}
        self._totals: Counter[str] = Counter()
        if sys.stderr.isatty() if shown is None else shown:
            from rich import console, progress

            columns = (
                "{task.description}",
                progress.BarColumn(),
                progress.MofNCompleteColumn(),
                progress.TimeElapsedColumn(),
            )
            # With no thread of its own and no hold on the streams, since children are forked while it shows.
            self._display = progress.Progress(
                *columns,
                console=console.Console(stderr=True),
                transient=True,
                auto_refresh=False,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._display.start()

    def close(self) -> None:
        if self._display:
            self._display.stop()

    def of(self, doing: str, count: int, items: Iterable[_Item]) -> Iterator[_Item]:
        """`items`, counted on the bar named `doing`, whose total grows by `count`."""
        if not count:
            return
        self._totals[doing] += count
        self._update(doing, total=self._totals[doing])
        for item in items:
            self._update(doing, advance=1)
            yield item

    def _update(self, doing: str, **changes: Any) -> None:
        if self._display:
            if doing not in self._bars:
                self._bars[doing] = self._display.add_task(doing)
            self._display.update(self._bars[doing], refresh=True, **changes)
