"""Drives headless Chromium through its DevTools protocol, over a pair of pipes."""

import base64
import fcntl
import json
import os
import select
import tempfile
from pathlib import Path

PATIENCE_SECONDS = 120
COMMANDS_DESCRIPTOR, REPLIES_DESCRIPTOR = 3, 4
FLAGS = (
    "--headless",
    "--remote-debugging-pipe",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--no-first-run",
    "--hide-scrollbars",
    # Its sandbox does not start as root or in most containers, and the pages are our own.
    "--no-sandbox",
)


class Browser:
    """One tab. `events` holds what it has reported since the last page was opened."""

    def __init__(self, width=1280, height=900):
        self.profile = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        commands, self.commands = os.pipe()
        self.replies, replies = os.pipe()
        # Copies, out of the way of the descriptors that Chromium expects.
        ends = [fcntl.fcntl(end, fcntl.F_DUPFD_CLOEXEC, 10) for end in (commands, replies)]
        actions = [
            (os.POSIX_SPAWN_DUP2, ends[0], COMMANDS_DESCRIPTOR),
            (os.POSIX_SPAWN_DUP2, ends[1], REPLIES_DESCRIPTOR),
            (os.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_WRONLY, 0),
        ]
        command = ["chromium", *FLAGS, f"--user-data-dir={self.profile.name}"]
        self.pid = os.posix_spawnp(command[0], command, os.environ, file_actions=actions)
        for end in (commands, replies, *ends):
            os.close(end)
        self.unread, self.events, self.serial, self.session = b"", [], 0, {}
        tab = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **tab)
        for domain in ("Page", "Runtime", "Network", "Log"):
            self.call(f"{domain}.enable")
        self.resize(width, height)

    def close(self):
        os.close(self.commands)  # which Chromium takes as the sign to quit
        os.waitpid(self.pid, 0)
        os.close(self.replies)
        self.profile.cleanup()

    def receive(self):
        while b"\0" not in self.unread:
            ready, _, _ = select.select([self.replies], [], [], PATIENCE_SECONDS)
            more = os.read(self.replies, 1 << 20) if ready else b""
            if not more:
                raise RuntimeError("Chromium has stopped answering")
            self.unread += more
        text, self.unread = self.unread.split(b"\0", 1)
        message = json.loads(text)
        if "method" in message:
            self.events.append(message)
        return message

    def call(self, method, **parameters):
        self.serial += 1
        command = {"id": self.serial, "method": method, "params": parameters, **self.session}
        os.write(self.commands, json.dumps(command).encode() + b"\0")
        while (reply := self.receive()).get("id") != self.serial:
            pass
        if "error" in reply:
            raise RuntimeError(f"{method}: {reply['error']}")
        return reply["result"]

    def reported(self, method):
        return [event["params"] for event in self.events if event["method"] == method]

    def resize(self, width, height):
        metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **metrics)

    def open(self, path):
        self.events.clear()
        self.call("Page.navigate", url=Path(path).resolve().as_uri())
        while not self.reported("Page.loadEventFired"):
            self.receive()
        self.settle()

    def value(self, expression):
        reply = self.call(
            "Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True
        )
        if "exceptionDetails" in reply:
            raise AssertionError(f"{expression}: {reply['result'].get('description')}")
        return reply["result"].get("value")

    def settle(self):
        """Waits until what has happened so far is drawn."""
        self.value("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")

    def mouse(self, action, x, y, **details):
        self.call("Input.dispatchMouseEvent", type=f"mouse{action}", x=x, y=y, **details)
        self.settle()

    def drag(self, start, end, **details):
        self.mouse("Pressed", *start, button="left", clickCount=1, **details)
        self.mouse("Moved", *end, button="left", buttons=1, **details)
        self.mouse("Released", *end, button="left", clickCount=1, **details)

    def click(self, selector):
        centre = self.value(f"""(() => {{
          const found = document.querySelector({json.dumps(selector)});
          found.scrollIntoView({{block: "nearest"}});
          const box = found.getBoundingClientRect();
          return [box.x + box.width / 2, box.y + box.height / 2];
        }})()""")
        self.drag(centre, centre)

    def type(self, text):
        self.call("Input.insertText", text=text)
        self.settle()

    def press(self, key):
        self.call("Input.dispatchKeyEvent", type="keyDown", key=key)
        self.settle()

    def screenshot(self, selector="html"):
        """A PNG of one element."""
        box = self.value(f"document.querySelector('{selector}').getBoundingClientRect().toJSON()")
        clip = {key: box[key] for key in ("x", "y", "width", "height")} | {"scale": 1}
        reply = self.call("Page.captureScreenshot", clip=clip, captureBeyondViewport=True)
        return base64.b64decode(reply["data"])
