"""Ctrl-C and SIGTERM outside a flow. Each program sends itself the signal, so nothing depends on timing."""

import signal
import subprocess
import sys

import pytest

from recmill.cli.stopping import stoppable

PROGRAM = """
import hashlib, signal, threading, time
from signal import SIGINT, SIGTERM, raise_signal
from recmill.cli.stopping import stoppable

signal.signal(SIGINT, signal.default_int_handler)  # a background job inherits it as ignored

def signal_twice():
    try:
        raise_signal(SIGTERM)
    finally:
        raise_signal(SIGTERM)
        print("cleaned up")

def wrap_the_exception():
    try:
        raise_signal(SIGTERM)
    except BaseException as error:
        raise ImportError from error

class SignalInDestructor:
    def __del__(self):
        raise_signal(SIGTERM)

def signal_in_a_call_that_never_returns():
    threading.Timer(0.1, lambda: raise_signal(SIGTERM)).start()
    hashlib.pbkdf2_hmac("sha512", b"", b"", 2**31 - 1, 1024)

with stoppable({grace}):
    {statement}
"""


def run(statement, grace=600):
    program = PROGRAM.format(statement=statement, grace=grace)
    return subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=120)


def test_ctrl_c_is_one_line():
    ended = run("raise_signal(SIGINT)")
    assert (ended.returncode, ended.stderr) == (130, "recmill: Stopped by Ctrl-C.\n")


@pytest.mark.parametrize(
    "statement",
    [
        "raise_signal(SIGTERM)",
        "wrap_the_exception()",
        "SignalInDestructor(); time.sleep(600)",
        "threading.Thread(target=time.sleep, args=[600]).start(); raise_signal(SIGTERM)",
    ],
)
def test_sigterm_is_one_line(statement):
    ended = run(statement)
    assert (ended.returncode, ended.stderr) == (143, "recmill: Stopped by SIGTERM.\n")


def test_a_second_signal_does_not_cut_the_clean_up_short():
    assert run("signal_twice()").stdout == "cleaned up\n"


def test_a_long_native_call_is_not_waited_for():
    assert run("signal_in_a_call_that_never_returns()", grace=0.1).returncode == 143


def test_with_no_signal_all_is_left_as_it_was():
    before = signal.getsignal(signal.SIGTERM)
    with stoppable():
        assert signal.getsignal(signal.SIGTERM) != before
    assert signal.getsignal(signal.SIGTERM) == before
