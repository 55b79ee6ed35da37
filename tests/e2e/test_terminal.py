"""The script sees a terminal if stallcheck has one."""

import contextlib
import os
import pty
import subprocess
import termios

LOOK = """
print("terminals", sys.stdin.isatty(), sys.stdout.isatty(), sys.stderr.isatty())
if sys.stdout.isatty():
    print("size", *os.get_terminal_size())
"""


def on_terminal(bench, source, *flags):
    """The exit status, and all that reached a terminal of 93 columns and 31 rows."""
    controller, user = pty.openpty()
    termios.tcsetwinsize(user, (31, 93))
    words = [bench.binary, "run", *flags, bench.write(source, prelude="import os, sys, time\n")]
    shown = b""
    with subprocess.Popen(words, cwd=bench.folder, env=bench.environment, stdin=user, stdout=user, stderr=user) as run:
        os.close(user)
        with contextlib.suppress(OSError), open(controller, "rb", buffering=0) as screen:
            while part := screen.read(4096):
                shown += part
    return run.returncode, shown.decode()


def test_it_has_the_size_of_ours_and_still_gives_no_input(bench):
    status, shown = on_terminal(bench, LOOK + "input('Go on?')")
    assert status == 2 and "| terminals False True True" in shown and "| size 93 31" in shown, shown
    assert "asked for input on stdin" in shown


def test_there_is_none_where_we_have_none(bench):
    assert "terminals False False False" in bench.plain(LOOK + "1 / 0").stderr


def test_a_shown_bar_is_measured_and_does_not_take_the_cursor_with_it(bench):
    source = """
        def load():
            time.sleep(0.06)
            return [1]
        print("\\x1b[?25l")
        while True:
            load()
            if sys.stderr.isatty():
                print("\\rdrawing", end="", file=sys.stderr)
                time.sleep(0.01)
    """
    status, shown = on_terminal(bench, source, "--show-output", "--loader", "load")
    assert status == 0 and "\rdrawing" in shown and "DATA LOADING" in shown, shown
    assert shown.rindex("\x1b[?25h") > shown.rindex("\x1b[?25l")
