"""The wheel's `shardwise` command. It stands outside the package so as not to import it."""

import os
import signal
import sys


def main() -> None:
    """Replaces this process with the program."""
    if sys.argv[1:2] in (["audit"], ["emit"]):  # These need PyTorch, and so are Python's.
        os.execv(sys.executable, [sys.executable, "-m", "shardwise.torch", *sys.argv[1:]])
    program = os.path.join(os.path.dirname(__file__), "shardwise", "bin", "shardwise")
    # Python ignores these, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(program, ["shardwise", *sys.argv[1:]])
