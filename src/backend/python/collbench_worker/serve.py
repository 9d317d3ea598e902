"""Answers the rank's requests. Standard input is the socket: a JSON line, then its payload."""

from __future__ import annotations

import gc
import importlib
import io
import json
import os
import subprocess
import sys
import threading
import time
import traceback
from typing import TYPE_CHECKING, Any

from . import frames

if TYPE_CHECKING:
    from .session import Session


class Link:
    def __init__(self) -> None:
        self.writer = os.fdopen(os.dup(sys.stdin.fileno()), "wb")
        self.lock = threading.Lock()
        self.busy = threading.Event()
        self.session: Session | None = None

    def send(self, event: object, payload: bytes = b"", location: str | None = None) -> None:
        with self.lock:
            steps, calls = self.session.progress() if self.session else (0, 0)
            line = json.dumps({"steps": steps, "calls": calls, "event": event, "location": location})
            try:
                self.writer.write(line.encode() + b"\n" + payload)
                self.writer.flush()
            except OSError:
                os._exit(0)

    def heartbeat(self, seconds: float) -> None:
        progress = None
        while self.busy.wait():
            time.sleep(seconds)
            if self.busy.is_set() and self.session:
                before, progress = progress, self.session.progress()
                self.send("alive", location=location() if before == progress else None)

    def answer(self, name: str, arguments: dict[str, Any], payload: bytes) -> object:
        # The imports are made on request, so that a missing module is reported like any other failure.
        if name == "import":
            with openmp_file_remover():
                return str(importlib.import_module(arguments["package"]).__version__)
        if name == "load":
            with openmp_file_remover():
                framework = importlib.import_module(f".{arguments['module']}", __package__)
                session = importlib.import_module(".session", __package__)
                plugin = [arguments["plugin"]] if arguments["plugin"] else []
                self.session = session.Session(framework.load(arguments["device"], *plugin))
            threading.Thread(
                target=self.heartbeat, args=[arguments["heartbeat_seconds"]], daemon=True
            ).start()
            return None
        if name in ("prepare", "write"):
            arguments["payload"] = payload
        return getattr(self.session, name)(**arguments)


def openmp_file_remover() -> subprocess.Popen[bytes]:
    """A process that removes OpenMP's file when its `with` block ends, or this worker dies in it.

    LLVM's and Intel's OpenMP make the file as they load, and remove it at an exit that no worker reaches.
    """
    path = f"/dev/shm/__KMP_REGISTERED_LIB_{os.getpid()}_{os.getuid()}"
    script = "import os, sys; sys.stdin.read(); os.path.exists(sys.argv[1]) and os.unlink(sys.argv[1])"
    command = [sys.executable, "-I", "-S", "-c", script, path]
    return subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)


def location() -> str | None:
    """The line of the user's code that the main thread is in."""
    return frames.users_line(traceback.walk_stack(sys._current_frames()[threading.main_thread().ident or 0]))


def describe(error: BaseException) -> dict[str, object]:
    stack = list(traceback.walk_tb(error.__traceback__))[::-1]
    # The embedded modules are not files that a user could open.
    last = None if stack[0][0].f_code.co_filename.startswith("<") else frames.describe(*stack[0])
    users = frames.users_line(stack)
    places = ", from ".join(dict.fromkeys(filter(None, [last, users])))
    missing = error.name if isinstance(error, ModuleNotFoundError) and not users else None
    cause = f"{type(error).__name__}: {str(error).strip()}{places and f' (in {places})'}"
    return {"cause": cause, "missing_module": missing}


def main() -> None:
    link = Link()
    # A user's code that reads its input must not take the rank's requests.
    requests, sys.stdin = sys.stdin.buffer, io.StringIO()
    while line := requests.readline():
        header = json.loads(line)
        payload = requests.read(header["payload_bytes"])
        link.busy.set()
        try:
            value = link.answer(header["request"], header.get("arguments", {}), payload)
        except (Exception, SystemExit) as error:
            link.send({"failed": describe(error)})
        else:
            if isinstance(value, bytes):
                link.send({"done": None}, value)
            else:
                link.send({"done": value})
        link.busy.clear()
        if header["request"] == "join":
            # Later collections need not walk the framework's own objects.
            gc.freeze()
    # The libraries' exit handlers would wait for peers that may be gone.
    os._exit(0)
