"""Windows's console and shell, and the ways in which it ends a program."""

import contextlib
import ctypes
import errno
import glob
import os
import re
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from ctypes import wintypes

assert sys.platform == "win32"  # for mypy

END_OF_INPUT = "Ctrl-Z with Enter"
HANGUP = signal.SIGBREAK  # from Ctrl-Break, and from the events below

CTRL_BREAK_EVENT = 1  # those above are a closed console, logging off and shutting down
WM_CLOSE, WM_QUIT, WM_ENDSESSION = 0x10, 0x12, 0x16
GWLP_WNDPROC = -4
MESSAGE = (wintypes.HWND, wintypes.UINT, wintypes.WPARAM, wintypes.LPARAM)

_kernel, _user = ctypes.WinDLL("kernel32"), ctypes.WinDLL("user32")
_user.CreateWindowExW.restype = wintypes.HWND
_user.DefWindowProcW.argtypes, _user.DefWindowProcW.restype = MESSAGE, wintypes.LPARAM


def quoted(argument: str) -> str:
    """cmd and PowerShell both take double quotes, which no path can hold."""
    return argument if re.fullmatch(r"[\w.:/\\-]+", argument) else f'"{argument}"'


def expanded(argument: str) -> list[str]:
    """The shells leave ``*`` and ``?`` to each program. Brackets are ordinary characters."""
    if set("*?").isdisjoint(argument):
        return [argument]
    return sorted(glob.glob(argument.replace("[", "[[]"))) or [argument]


def die_of(number: int) -> None:
    """A signal's own status would be 3, whichever it is."""
    os._exit(128 + number)


@contextlib.contextmanager
def writing_to_pipes() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno != errno.EINVAL:  # the C runtime's word for "the pipe is being closed"
            raise
        raise BrokenPipeError(errno.EPIPE, os.strerror(errno.EPIPE)) from None


@contextlib.contextmanager
def _hearing_the_console(stop: Callable[[], None]) -> Iterator[None]:
    @ctypes.WINFUNCTYPE(wintypes.BOOL, wintypes.DWORD)
    def receive(event: int) -> bool:
        if is_ending := event > CTRL_BREAK_EVENT:
            stop()
        return is_ending  # Python's own handler is next, for the keys

    _kernel.SetConsoleCtrlHandler(receive, True)
    try:
        yield
    finally:
        _kernel.SetConsoleCtrlHandler(receive, False)


def _serve_hidden_window(stop: Callable[[], None], ready: threading.Event) -> None:
    @ctypes.WINFUNCTYPE(wintypes.LPARAM, *MESSAGE)
    def receive(window: int, message: int, is_certain: int, details: int) -> int:
        if message == WM_CLOSE or (message == WM_ENDSESSION and is_certain):
            stop()
            return 0
        return _user.DefWindowProcW(window, message, is_certain, details)

    place, relatives = [0] * 4, [None] * 4
    window = wintypes.HWND(_user.CreateWindowExW(0, "STATIC", "nnacl_py", 0, *place, *relatives))
    _user.SetWindowLongPtrW(window, GWLP_WNDPROC, receive)
    ready.set()
    message = ctypes.byref(wintypes.MSG())
    # A service may get no window, and then has none of these messages either.
    while window and _user.GetMessageW(message, None, 0, 0) > 0:
        _user.DispatchMessageW(message)
    _user.DestroyWindow(window)


@contextlib.contextmanager
def _hearing_the_desktop(stop: Callable[[], None]) -> Iterator[None]:
    """Once user32.dll is loaded, as by Python, only a window hears of logging off or shutting down.

    So does it hear ``taskkill`` without ``/f``.
    """
    ready = threading.Event()
    thread = threading.Thread(target=_serve_hidden_window, args=(stop, ready), daemon=True)
    thread.start()
    ready.wait()
    try:
        yield
    finally:
        _user.PostThreadMessageW(thread.native_id, WM_QUIT, None, None)
        thread.join()


@contextlib.contextmanager
def signalling_hangups() -> Iterator[None]:
    """Windows reports them on another thread, and ends the process as soon as that answers.

    So the answer waits for the block to end, which Windows allows about five seconds.
    """
    has_ended = threading.Event()

    def stop() -> None:
        if not has_ended.is_set():
            signal.raise_signal(HANGUP)
        has_ended.wait()

    with _hearing_the_console(stop), _hearing_the_desktop(stop):
        try:
            yield
        finally:
            has_ended.set()  # first, since a console's handler cannot be removed while it runs
