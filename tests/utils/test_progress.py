"""A long call shows progress and can be interrupted."""

import _thread
import signal
import sys
import threading

import pytest

import bayesclf as bc
from bayesclf.utils import progress

from .. import datasets


class FakeTerminal:
    """A standard error stream that records its text and the threads that write to it."""

    def __init__(self):
        self.text, self.written, self.writer_threads = "", threading.Event(), set()

    def write(self, text):
        self.text += text
        self.writer_threads.add(threading.current_thread())
        self.written.set()

    def flush(self):
        pass

    def isatty(self):
        return True


def attach_terminal(monkeypatch, delay):
    terminal = FakeTerminal()
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setattr(progress, "DELAY_SECONDS", delay)
    return terminal


def test_the_bar_appears_during_one_long_step(monkeypatch):
    terminal = attach_terminal(monkeypatch, 0.01)
    with progress.show_progress("Fitting", "auto"):
        assert terminal.written.wait(60)
    assert "Fitting" in terminal.text


@pytest.mark.parametrize(("mode", "delay"), [("auto", 600), (False, 0.001)])
def test_short_or_disabled_call_writes_nothing(mode, delay, monkeypatch):
    terminal, (X, y) = attach_terminal(monkeypatch, delay), datasets.load_pima()
    clf = bc.LogisticRegression(random_state=0, progress=mode).fit(X, y)
    clf.loo(), bc.effects(clf, X), str(bc.evaluate(clf, X, y, cv=2))
    assert terminal.text == ""


@pytest.fixture
def sigint_handler():
    """Handle SIGINT, which a background process ignores, so that `interrupt_main` has an effect."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@pytest.mark.usefixtures("sigint_handler")
def test_interrupt_leaves_no_fitted_state_or_render_thread(monkeypatch):
    terminal, clf = attach_terminal(monkeypatch, 0.3), bc.SoftmaxRegression(random_state=0)
    X, y = datasets.make_mixed_data(1000, 500, 3)
    interrupter = threading.Thread(target=lambda: terminal.written.wait(60) and _thread.interrupt_main())
    interrupter.start()
    with pytest.raises(KeyboardInterrupt):
        clf.fit(X, y)
    interrupter.join()
    assert not hasattr(clf, "classes_")
    assert {thread.is_alive() for thread in terminal.writer_threads} == {False}
    assert clf.fit(*datasets.load_iris()).converged_
