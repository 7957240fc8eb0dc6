import logging
import os
import signal
import tempfile

import pytest

# Set before hotloop opens its store, and inherited by the processes that tests start.
_store = tempfile.TemporaryDirectory(prefix="hotloop-tests-", ignore_cleanup_errors=True)
os.environ["HOTLOOP_CACHE_DIR"] = _store.name
os.environ.pop("HOTLOOP_MODE", None)
# A shell's background job ignores Ctrl-C, and the tests that press it would never end.
signal.signal(signal.SIGINT, signal.default_int_handler)


class _Faults(logging.Handler):
    def __init__(self):
        super().__init__(logging.ERROR)
        self.messages = []

    def emit(self, record):
        self.messages.append(self.format(record))


@pytest.fixture(autouse=True)
def faults():
    """A fault in the compiler fails the test, although the function goes on in Python."""
    handler, log = _Faults(), logging.getLogger("hotloop")
    log.addHandler(handler)
    yield handler.messages
    log.removeHandler(handler)
    assert not handler.messages, "\n".join(handler.messages)


@pytest.fixture
def wide_blas(monkeypatch):
    """Products are lowered as they are where NumPy's BLAS suits the processor."""
    monkeypatch.setattr("hotloop.lowering.products.library.is_narrow", lambda: False)
