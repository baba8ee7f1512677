"""Headless Chromium, driven by the DevTools protocol over a pipe."""

import json
import os
import select
import signal
import subprocess
from contextlib import suppress
from itertools import count
from pathlib import Path

FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--disable-dev-shm-usage",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--remote-debugging-pipe",
    *["--no-sandbox"] * (os.geteuid() == 0),  # it will not start as root otherwise
]
PATIENCE = 120  # seconds, after which it has hung


class Chromium:
    def __init__(self, program: str, profile: Path) -> None:
        # Chromium reads commands from descriptor 3 and answers on 4.
        shell = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >&2', "sh"]
        self._process = subprocess.Popen(
            [*shell, program, *FLAGS, f"--user-data-dir={profile}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
        )
        self._ids, self._unread, self._session = count(1), b"", {}
        self.events: list[dict] = []

    def open_tab(self) -> None:
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Network", "Log"):
            self.call(f"{domain}.enable")

    def visit(self, path: Path, width: int = 1200) -> None:
        size = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)
        self.events.clear()
        self.call("Page.navigate", url=path.as_uri())
        self.wait_for("Page.loadEventFired")

    def evaluate(self, script: str):
        answer = self.call("Runtime.evaluate", expression=script, returnByValue=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def each(self, selector: str, expression: str = "e.innerText") -> list:
        elements = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.evaluate(f"{elements}.map(e => {expression})")

    def text(self, selector: str) -> str:
        return " ".join(" ".join(self.each(selector)).split())

    def click(self, selector: str) -> None:
        box = self.each(selector, "(e.scrollIntoView(), e.getBoundingClientRect().toJSON())")[0]
        where = {"x": box["x"] + 20, "y": box["y"] + box["height"] / 2}
        for kind in ("mousePressed", "mouseReleased"):
            self.call("Input.dispatchMouseEvent", type=kind, button="left", clickCount=1, **where)

    def press(self, key: str) -> None:
        code = {"Tab": 9, "Enter": 13}[key]
        for kind in ("keyDown", "keyUp"):
            self.call("Input.dispatchKeyEvent", type=kind, key=key, windowsVirtualKeyCode=code)

    def tap(self, selector: str) -> None:
        view = "(e.scrollIntoView({block: 'center'}), e.getBoundingClientRect().toJSON())"
        box = self.each(selector, view)[0]
        point = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}
        self.call("Input.dispatchTouchEvent", type="touchStart", touchPoints=[point])
        self.call("Input.dispatchTouchEvent", type="touchEnd", touchPoints=[])

    def wait_until_shown(self, selector: str) -> None:
        shown = f"document.querySelector({json.dumps(selector)})?.checkVisibility()"
        script = f"new Promise(done => setInterval(() => {shown} && done(), 5))"
        self.call("Runtime.evaluate", expression=script, awaitPromise=True)

    def open_record(self, node_id: int) -> None:
        self.evaluate(f"location.hash = '#client-{node_id}'")
        self.wait_until_shown("#record")

    def seen(self, method: str) -> list[dict]:
        return [event["params"] for event in self.events if event.get("method") == method]

    def wait_for(self, method: str, **params) -> None:
        while not any(params.items() <= seen.items() for seen in self.seen(method)):
            self.events.append(self._read())

    def call(self, method: str, **params) -> dict:
        request = {"id": next(self._ids), "method": method, "params": params} | self._session
        self._process.stdin.write(json.dumps(request).encode() + b"\0")
        while (message := self._read()).get("id") != request["id"]:
            self.events.append(message)
        assert "error" not in message, message
        return message["result"]

    def close(self) -> None:
        with self._process, suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)

    def _read(self) -> dict:
        while b"\0" not in self._unread:
            assert select.select([self._process.stdout], [], [], PATIENCE)[0], "Chromium hung"
            chunk = self._process.stdout.read(1 << 20)
            assert chunk, "Chromium ended"
            self._unread += chunk
        message, self._unread = self._unread.split(b"\0", 1)
        return json.loads(message)
