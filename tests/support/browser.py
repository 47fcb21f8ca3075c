"""Debian's Chromium with no network, driven over its DevTools pipe."""

import base64
import itertools
import json
import os
import subprocess

_FLAGS = (
    *("--headless", "--disable-gpu", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync", "--remote-debugging-pipe"),
)


class Browser:
    """A context manager. `complaints` are the console's; `requests` are the URLs asked for."""

    def __init__(self, directory):
        # A network namespace of its own has no way out. Chromium reads 3 and writes 4.
        is_root = os.geteuid() == 0
        command = ["unshare", "--net", *([] if is_root else ["--map-root-user"])]
        command += ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh"]
        command += ["chromium", *_FLAGS, "--no-sandbox", f"--user-data-dir={directory}"]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._numbers, self._unread, self._session = itertools.count(1), b"", {}
        self.complaints, self.requests = [], []
        target = self._call("Target.createTarget", url="about:blank")
        self._session = self._call("Target.attachToTarget", flatten=True, **target)
        for domain in ("Log", "Runtime", "Network", "Page"):
            self._call(f"{domain}.enable")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self._process:  # It ends when its pipe is closed.
            pass

    def open(self, path, width):
        size = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": width < 600}
        self._call("Emulation.setDeviceMetricsOverride", **size)
        self._call("Page.navigate", url=path.as_uri())
        while self.evaluate("document.URL + document.readyState") != f"{path.as_uri()}complete":
            pass

    def evaluate(self, expression):
        found = self._call("Runtime.evaluate", expression=expression, returnByValue=True)
        return found["result"].get("value")

    def screenshot(self):
        shot = self._call("Page.captureScreenshot", captureBeyondViewport=True)
        return base64.b64decode(shot["data"])

    def pdf(self):
        return base64.b64decode(self._call("Page.printToPDF")["data"])

    def _call(self, method, **params):
        number = next(self._numbers)
        message = {"id": number, "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(message).encode() + b"\0")
        self._process.stdin.flush()
        while (reply := self._read()).get("id") != number:
            event, about = reply.get("method", ""), reply.get("params")
            if event in ("Log.entryAdded", "Runtime.exceptionThrown", "Runtime.consoleAPICalled"):
                self.complaints.append(about)
            elif event == "Network.requestWillBeSent":
                self.requests.append(about["request"]["url"])
        return reply["result"]

    def _read(self):
        while b"\0" not in self._unread:
            chunk = self._process.stdout.read1(1 << 20)
            assert chunk, "Chromium has ended"
            self._unread += chunk
        message, _, self._unread = self._unread.partition(b"\0")
        return json.loads(message)
