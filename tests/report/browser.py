"""Headless Chromium and Firefox, driven over the loopback interface."""

import base64
import json
import os
import re
import shutil
import socket
import subprocess
import tempfile
import time
import urllib.error
import urllib.request
from pathlib import Path
from typing import Any

TAB, ENTER, ESCAPE, LEFT, UP, RIGHT, DOWN = "\ue004\ue007\ue00c\ue012\ue013\ue014\ue015"

_CLIPBOARD = ["clipboardReadWrite", "clipboardSanitizedWrite"]
_FLAGS = [
    "--headless",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-dev-shm-usage",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]
# Marionette's names for the WebDriver commands that the tests use in Firefox.
_MARIONETTE = {
    "/url": "Navigate",
    "/execute/sync": "ExecuteScript",
    "/element": "FindElement",
    "/actions": "PerformActions",
    "/refresh": "Refresh",
}
FIREFOX = shutil.which("firefox-esr") or shutil.which("firefox")


def is_installed() -> bool:
    return bool(shutil.which("chromium") and shutil.which("chromedriver"))


class Browser:
    """Call `close` when done."""

    def __init__(self, width: int = 1360, height: int = 900) -> None:
        # Not under TEST_TMPDIR: Chromium makes a socket here, whose path must be short.
        self._home = tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True)
        self._driver = subprocess.Popen(
            ["chromedriver", "--port=0"],
            env=os.environ | {"HOME": self._home.name, "TMPDIR": self._home.name},
            stdout=subprocess.PIPE,
            text=True,
        )
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            self._start_session()
            self.resize(width, height)
        except BaseException:
            self._stop_driver()
            raise

    def close(self) -> None:
        try:
            self._send("", method="DELETE")
        finally:
            self._stop_driver()

    def resize(self, width: int, height: int) -> None:
        metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.devtools("Emulation.setDeviceMetricsOverride", **metrics)

    def open(self, page: Path, fragment: str = "") -> None:
        self._send("/url", {"url": "about:blank"})  # Or a new fragment would not load it anew.
        self._send("/url", {"url": page.resolve().as_uri() + fragment})

    def evaluate(self, expression: str, *arguments: object) -> Any:
        return self._send("/execute/sync", {"script": f"return {expression}", "args": arguments})

    def texts(self, selector: str) -> list[str]:
        """The words in each element that matches."""
        script = "[...document.querySelectorAll(arguments[0])].map((e) => e.innerText ?? '')"
        return [" ".join(text.split()) for text in self.evaluate(script, selector)]

    def reload(self) -> None:
        self._send("/refresh", {})
        self.settle()

    def back(self) -> None:
        self._send("/back", {})
        self.settle()

    def clipboard(self) -> str:
        """What pasting gives."""
        self.devtools("Browser.grantPermissions", permissions=_CLIPBOARD)
        return str(self.evaluate("navigator.clipboard.readText()"))

    def click(self, selector: str) -> None:
        (element,) = self._send("/element", {"using": "css selector", "value": selector}).values()
        self._send(f"/element/{element}/click", {})
        self.settle()

    def drag(self, start: tuple[int, int], end: tuple[int, int]) -> None:
        """With the mouse's button held, between two places in the window."""
        there, back = ({"type": "pointerMove", "x": x, "y": y} for x, y in (start, end))
        steps = [there, {"type": "pointerDown", "button": 0}, back]
        steps.append({"type": "pointerUp", "button": 0})
        self._send("/actions", {"actions": [{"type": "pointer", "id": "mouse", "actions": steps}]})
        self.settle()

    def press(self, keys: str) -> None:
        strokes = [{"type": kind, "value": key} for key in keys for kind in ("keyDown", "keyUp")]
        self._send("/actions", {"actions": [{"type": "key", "id": "keys", "actions": strokes}]})
        self.settle()

    def settle(self) -> None:
        """Waits until pending events have been handled, and the result drawn."""
        self.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")

    def errors(self) -> list[str]:
        """Uncaught exceptions and refused requests since the last call."""
        log = self._send("/se/log", {"type": "browser"})
        return [entry["message"] for entry in log if entry["level"] == "SEVERE"]

    def screenshot(self, path: Path) -> None:
        path.write_bytes(base64.b64decode(self._send("/screenshot")))

    def devtools(self, command: str, **parameters: object) -> Any:
        return self._send("/goog/cdp/execute", {"cmd": command, "params": parameters})

    def _start_session(self) -> None:
        ports = (
            re.search(r"successfully on port (\d+)", line) for line in self._driver.stdout or ()
        )
        self._url = f"http://127.0.0.1:{next(filter(None, ports))[1]}/session"
        as_root = ["--no-sandbox"] if os.geteuid() == 0 else []  # Else it will not start.
        wanted = {
            "goog:chromeOptions": {"binary": shutil.which("chromium"), "args": _FLAGS + as_root},
            "goog:loggingPrefs": {"browser": "ALL"},
        }
        self._url += "/" + self._send("", {"capabilities": {"alwaysMatch": wanted}})["sessionId"]

    def _stop_driver(self) -> None:
        self._driver.terminate()
        self._driver.wait()
        if self._driver.stdout:
            self._driver.stdout.close()
        self._home.cleanup()

    def _send(self, path: str, body: object = None, method: str | None = None) -> Any:
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(self._url + path, data, method=method)
        try:
            with self._opener.open(request, timeout=120) as response:
                return json.load(response)["value"]
        except urllib.error.HTTPError as error:
            raise RuntimeError(json.load(error)["value"]["message"]) from None


class Firefox(Browser):
    """It is driven by Marionette, which is built in, since Debian has no geckodriver."""

    def __init__(self) -> None:
        self._home = tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True)
        profile = Path(self._home.name)
        (profile / "user.js").write_text('user_pref("marionette.port", 0);')
        self._driver = subprocess.Popen(
            [str(FIREFOX), "--headless", "--marionette", "--no-remote", "--profile", profile],
            env=os.environ | {"HOME": self._home.name},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            text=True,
        )
        try:
            port = profile / "MarionetteActivePort"
            while self._driver.poll() is None and not (port.exists() and port.read_text()):
                time.sleep(0.1)
            with socket.create_connection(("127.0.0.1", int(port.read_text())), 120) as connection:
                self._stream = connection.makefile("rwb")
            self._receive()  # Its greeting.
            self._command("NewSession", {})
        except BaseException:
            self._stop_driver()
            raise

    def close(self) -> None:
        self._stream.close()
        self._stop_driver()

    def _send(self, path: str, body: object = None, method: str | None = None) -> Any:
        if clicked := re.fullmatch("/element/(.*)/click", path):
            return self._command("ElementClick", {"id": clicked[1]})
        return self._command(_MARIONETTE[path], body)["value"]

    def _command(self, name: str, parameters: object) -> Any:
        message = json.dumps([0, 0, f"WebDriver:{name}", parameters]).encode()
        self._stream.write(b"%d:%s" % (len(message), message))
        self._stream.flush()
        _, _, error, result = self._receive()
        if error:
            raise RuntimeError(error["message"])
        return result

    def _receive(self) -> Any:
        length = b""
        while (digit := self._stream.read(1)).isdigit():
            length += digit
        return json.loads(self._stream.read(int(length)))
