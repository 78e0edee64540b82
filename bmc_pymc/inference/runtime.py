"""The conditions under which long work runs: quietly, one thread at a time, with one progress display."""

import logging
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

# PyTensor's functions keep their working storage to themselves, so two threads must not call one at once.
_graph_lock = threading.RLock()


@contextmanager
def quiet() -> Iterator[None]:
    """What the libraries would warn of is checked here, and ends in a remedy or a refusal."""
    loggers = [logging.getLogger(name) for name in ("pymc", "pytensor")]
    with _graph_lock, warnings.catch_warnings(action="ignore"):
        levels = [logger.level for logger in loggers]
        for logger in loggers:
            logger.setLevel(logging.CRITICAL)
        try:
            yield
        finally:
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)


@contextmanager
def progress(description: str, total: int, *, shown: bool) -> Iterator[Callable[[], None]]:
    """Gives the function to call after each step."""
    if not shown:
        yield lambda: None
        return
    columns = TextColumn(description, markup=False), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    with (
        warnings.catch_warnings(action="ignore"),
        Progress(*columns, transient=True, refresh_per_second=4) as bar,
    ):
        task = bar.add_task("", total=total)
        yield lambda: bar.advance(task)
