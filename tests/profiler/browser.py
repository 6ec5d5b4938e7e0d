"""Drives headless Chromium through the DevTools protocol, over a pair of pipes."""

import base64
import json
import os
import select
import shutil
import subprocess
import time

_FLAGS = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *(
        "--disable-component-update",
        "--disable-sync",
        "--remote-debugging-pipe",
        "--host-resolver-rules=MAP * ~NOTFOUND",
    ),
)
_PATIENCE_SECONDS = 60


def find_chromium():
    names = ("chromium", "chromium-browser", "google-chrome")
    return next(filter(None, map(shutil.which, names)), None) if os.name == "posix" else None


class Browser:
    def __init__(self, profile_folder):
        (commands, self._commands), (self._replies, replies) = os.pipe(), os.pipe()
        as_root = ["--no-sandbox"] * (os.geteuid() == 0)  # it will not start as root otherwise
        on_3_and_4 = f'exec "$@" 3</dev/fd/{commands} 4>/dev/fd/{replies}'  # where Chromium expects the pipes
        command = [
            "sh",
            "-c",
            on_3_and_4,
            "sh",
            find_chromium(),
            *_FLAGS,
            *as_root,
            f"--user-data-dir={profile_folder}",
        ]
        self._process = subprocess.Popen(command, pass_fds=(commands, replies), stderr=subprocess.DEVNULL)
        os.close(commands), os.close(replies)
        self._count, self._unread, self._session, self.events = 0, b"", {}, []
        target = self.send("Target.createTarget", url="about:blank")
        self._session = self.send("Target.attachToTarget", **target, flatten=True)
        for domain in ("Page", "Runtime", "Network", "Log"):
            self.send(f"{domain}.enable")

    def close(self):
        os.close(self._commands)  # it quits when its input ends
        try:
            self._process.wait(20)
        except subprocess.TimeoutExpired:
            self._process.kill()
        os.close(self._replies)

    def send(self, method, **params):
        self._count += 1
        message = {"id": self._count, "method": method, "params": params, **self._session}
        os.write(self._commands, json.dumps(message).encode() + b"\0")
        while (reply := self._receive()).get("id") != self._count:
            self.events.append(reply)
        assert "error" not in reply, reply
        return reply["result"]

    def _receive(self):
        while b"\0" not in self._unread:
            assert select.select([self._replies], [], [], _PATIENCE_SECONDS)[0], "Chromium does not answer"
            more = os.read(self._replies, 1 << 20)
            assert more, "Chromium has quit"
            self._unread += more
        message, self._unread = self._unread.split(b"\0", 1)
        return json.loads(message)

    def open(self, path, scheme="light", width=1280, height=900, until="document.body?.dataset.ready"):
        self.send("Page.navigate", url="about:blank")
        self.events.clear()
        self.send("Emulation.setDeviceMetricsOverride", width=width, height=height, deviceScaleFactor=1, mobile=False)
        self.send("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}])
        self.send("Page.navigate", url=path.as_uri())
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not self.value(until):
            assert not self.errors() and time.monotonic() < deadline, self.errors()
            time.sleep(0.05)

    def value(self, expression):
        reply = self.send("Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True)
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def settle(self):
        self.value("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")

    def mouse(self, kind, x, y, **details):
        self.send("Input.dispatchMouseEvent", type=kind, x=x, y=y, **details)

    def click(self, x, y):
        for kind in ("mousePressed", "mouseReleased"):
            self.mouse(kind, x, y, button="left", clickCount=1)
        self.settle()

    def _events(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]

    def errors(self):
        logged = [each for each in self._events("Log.entryAdded") if each["entry"]["level"] == "error"]
        return self._events("Runtime.exceptionThrown") + logged

    def requests(self):
        return [each["request"]["url"] for each in self._events("Network.requestWillBeSent")]

    def screenshot(self):
        return base64.b64decode(self.send("Page.captureScreenshot")["data"])
