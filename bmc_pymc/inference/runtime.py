"""The conditions under which long work runs: quietly, one thread at a time, with one progress display."""

import gc
import logging
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from html import escape
from itertools import count

from rich import get_console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from threadpoolctl import threadpool_limits

# PyTensor's functions keep their working storage to themselves, so two threads must not call one at once.
_graph_lock = threading.RLock()


@contextmanager
def quiet() -> Iterator[None]:
    """What the libraries would warn of is checked here, and ends in a remedy or a refusal."""
    loggers = [logging.getLogger(name) for name in ("pymc", "pytensor")]
    # BLAS rounds differently with each number of threads, and then a seed would not fix the draws.
    with _graph_lock, warnings.catch_warnings(action="ignore"), threadpool_limits(1, "blas"):
        levels, thresholds = [logger.level for logger in loggers], gc.get_threshold()
        # Rewriting a graph makes so many objects that collecting them at the usual rate takes a sixth of its
        # time.
        gc.set_threshold(100_000)
        for logger in loggers:
            logger.setLevel(logging.CRITICAL)
        try:
            yield
        finally:
            gc.set_threshold(*thresholds)
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)


@contextmanager
def progress(description: str, total: int, *, shown: bool) -> Iterator[Callable[[], None]]:
    """Gives the function to call after each step."""
    if not shown or not total:
        yield lambda: None
    elif get_console().is_jupyter:
        yield from _notebook_progress(description, total)
    else:
        columns = (
            TextColumn(description, markup=False),
            BarColumn(),
            MofNCompleteColumn(),
            TimeElapsedColumn(),
        )
        with Progress(
            *columns, transient=True, refresh_per_second=4, disable=not get_console().is_terminal
        ) as bar:
            task = bar.add_task("", total=total)
            yield lambda: bar.advance(task)


def _notebook_progress(description: str, total: int) -> Iterator[Callable[[], None]]:
    """Rich shows nothing in a notebook without ipywidgets."""
    from IPython.display import display

    steps = count()

    def next_bar() -> dict[str, str]:
        done = next(steps)
        bar = f"<progress value='{done}' max='{total}'></progress>"
        return {"text/html": f"{escape(description)} {bar} {done}/{total}"}

    handle = display(next_bar(), raw=True, display_id=True)
    try:
        yield lambda: handle.update(next_bar(), raw=True)
    finally:
        handle.update({"text/html": ""}, raw=True)
