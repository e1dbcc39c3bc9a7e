"""One progress bar for each long-running call of the public API.

The computation only increments a counter. A separate thread renders it, so the bar appears on time even during a
single long step.
"""

import sys
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, Protocol, cast, runtime_checkable

from tqdm import tqdm

type ProgressMode = bool | str  # the `progress` parameter: "auto", True or False

DELAY_SECONDS = 1.5  # before the bar appears under "auto"; empirical: trades flicker in short calls against feedback
_REFRESH_SECONDS = 0.2  # between redraws; empirical: trades a smooth bar against contention for the GIL


@runtime_checkable
class HasProgress(Protocol):
    """An estimator or a result with a `progress` parameter."""

    progress: ProgressMode


@dataclass
class _Stage:
    """A labelled phase of a call. `total_steps` is None if the bar shows only the elapsed time."""

    label: str
    total_steps: int | None = None
    completed_steps: int = 0


@dataclass
class _ProgressBar:
    """The state that a call shares with its rendering thread.

    Attributes
    ----------
    root_stage : _Stage
        The stage of the entire call, which is shown outside any counted loop.
    stage : _Stage or None
        The stage to show now, or None while the bar is hidden.
    finished : threading.Event
        Set when the call returns or raises.
    """

    root_stage: _Stage
    stage: _Stage | None
    finished: threading.Event = field(default_factory=threading.Event)

    def render(self, delay_seconds: float) -> None:
        """Wait for `delay_seconds`, then draw the current stage until the call finishes."""
        if delay_seconds and self.finished.wait(delay_seconds):
            return
        while True:
            if (stage := self.stage) is not None:
                self._render_stage(stage)
            if self.finished.wait(_REFRESH_SECONDS if stage is None else 0):
                return

    def _render_stage(self, stage: _Stage) -> None:
        bar_format = None if stage.total_steps else "{desc}: {elapsed}"
        counts: dict[str, Any] = {"total": stage.total_steps, "initial": stage.completed_steps, "miniters": 0}
        with tqdm(desc=stage.label, leave=False, bar_format=bar_format, **counts) as bar:
            while not self.finished.wait(_REFRESH_SECONDS) and self.stage is stage:
                bar.update(stage.completed_steps - bar.n)


_ACTIVE_BAR: ContextVar[_ProgressBar | None] = ContextVar("active_bar", default=None)


def _is_interactive() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


@contextmanager
def show_progress(label: str, progress: ProgressMode) -> Iterator[None]:
    """Show a progress bar during the `with` block, unless an enclosing block has already decided whether to.

    With `progress="auto"`, the bar appears after `DELAY_SECONDS`, and only in a terminal or a notebook.
    """
    if _ACTIVE_BAR.get() is not None or (progress == "auto" and not _is_interactive()):
        yield
        return
    root_stage = _Stage(label)
    bar = _ProgressBar(root_stage, root_stage if progress else None)
    token = _ACTIVE_BAR.set(bar)
    render_thread = threading.Thread(target=bar.render, args=[DELAY_SECONDS if progress == "auto" else 0], daemon=True)
    try:
        if progress:
            render_thread.start()
        yield
    finally:
        _ACTIVE_BAR.reset(token)
        bar.finished.set()
        if render_thread.is_alive():
            render_thread.join()


def _get_progress_mode(argument: object) -> ProgressMode:
    return argument.progress if isinstance(argument, HasProgress) else "auto"


def with_progress[F: Callable[..., Any]](
    label: str, get_mode: Callable[[Any], ProgressMode] = _get_progress_mode
) -> Callable[[F], F]:
    """Return a decorator that runs a function inside `show_progress`.

    `get_mode` maps the function's first argument, or its keyword argument `classifier`, to the progress mode.
    """

    def decorate(function: F) -> F:
        @wraps(function)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            with show_progress(label, get_mode(args[0] if args else kwargs.get("classifier"))):
                return function(*args, **kwargs)

        return cast(F, wrapper)

    return decorate


@contextmanager
def _enter_stage(stage: _Stage | None) -> Iterator[bool]:
    """Show `stage` during the `with` block, and yield True; or yield False if no bar is showing its root stage."""
    if (bar := _ACTIVE_BAR.get()) is None or bar.stage is not bar.root_stage:
        yield False
        return
    bar.stage = stage
    try:
        yield True
    finally:
        bar.stage = bar.root_stage


def track_progress[T](steps: Collection[T], label: str | None = None) -> Iterator[T]:
    """Iterate over `steps`, and count them on the active bar. Of nested loops, only the outermost is shown."""
    if (bar := _ACTIVE_BAR.get()) is None:
        yield from steps
        return
    stage = _Stage(label or bar.root_stage.label, len(steps))
    with _enter_stage(stage):
        for step in steps:
            yield step
            stage.completed_steps += 1


def suspend_progress() -> AbstractContextManager[bool]:
    """Return a context that hides the active bar, and yields whether another library should show its own."""
    return _enter_stage(None)
