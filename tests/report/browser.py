"""Headless Chromium, driven over WebDriver on the loopback interface."""

import base64
import json
import os
import re
import shutil
import subprocess
import tempfile
import urllib.error
import urllib.request
from pathlib import Path
from typing import Any

TAB, ENTER, ESCAPE, LEFT, UP, RIGHT, DOWN = "\ue004\ue007\ue00c\ue012\ue013\ue014\ue015"
CONTROL = "\ue009"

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

    def press(self, keys: str, *, holding: str = "") -> None:
        strokes = [{"type": kind, "value": key} for key in keys for kind in ("keyDown", "keyUp")]
        if holding:
            strokes = [{"type": "keyDown", "value": holding}, *strokes]
            strokes.append({"type": "keyUp", "value": holding})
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
