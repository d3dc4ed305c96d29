"""Drive a stock Firefox through its built-in WebDriver BiDi server, which needs no geckodriver."""

import json
import re
import subprocess
from contextlib import closing, contextmanager
from itertools import count

from websocket import create_connection

TIMEOUT_SECONDS = 60


class FirefoxTab:
    """The first tab of the BiDi session on `connection`. `events` collects the received events."""

    def __init__(self, connection):
        self._connection, self._command_ids, self.events = connection, count(), []
        self.send_command("session.new", capabilities={})
        self.context = self.send_command("browsingContext.getTree")["contexts"][0]["context"]

    def send_command(self, method, **parameters):
        command = {"id": next(self._command_ids), "method": method, "params": parameters}
        self._connection.send(json.dumps(command))
        while (message := json.loads(self._connection.recv()))["type"] == "event":
            self.events.append(message)
        assert message["type"] == "success", message
        return message["result"]

    def send_to_tab(self, method, **parameters):
        return self.send_command(method, context=self.context, **parameters)

    def evaluate(self, expression):
        """Return the value of the JavaScript `expression`, awaited and passed through JSON."""
        response = self.send_command(
            "script.evaluate",
            expression=f"Promise.resolve({expression}).then(JSON.stringify)",
            target={"context": self.context},
            awaitPromise=True,
        )
        assert response["type"] == "success", response
        return json.loads(response["result"].get("value", "null"))

    def wait_until(self, condition):
        self.evaluate(f"""new Promise((resolve) => {{
            const poll = () => ({condition}) ? resolve() : setTimeout(poll, 20);
            poll();
        }})""")

    def wait_for_event(self, method):
        """Return the parameters of the first event named `method`."""
        while not (matches := [event for event in self.events if event["method"] == method]):
            self.events.append(json.loads(self._connection.recv()))
        return matches[0]["params"]

    def select_file(self, selector, path):
        locator = {"type": "css", "value": selector}
        (node,) = self.send_to_tab("browsingContext.locateNodes", locator=locator)["nodes"]
        self.send_to_tab("input.setFiles", element=node, files=[str(path)])

    def locate_point(self, selector, x_fraction=0.5, y_fraction=0.5):
        """Return the screen position of a point in the element `selector`, as BiDi's x and y."""
        box = self.evaluate(f"document.querySelector({selector!r}).getBoundingClientRect()")
        x, y = box["x"] + x_fraction * box["width"], box["y"] + y_fraction * box["height"]
        return {"x": round(x), "y": round(y)}

    def perform_actions(self, source_type, *actions):
        source = {"type": source_type, "id": source_type, "actions": actions}
        self.send_to_tab("input.performActions", actions=[source])

    def drag_mouse(self, *positions):
        first, *rest = ({"type": "pointerMove", **position} for position in positions)
        down, up = ({"type": name, "button": 0} for name in ("pointerDown", "pointerUp"))
        self.perform_actions("pointer", first, down, *rest, up)

    def click_element(self, selector):
        self.drag_mouse(self.locate_point(selector))


@contextmanager
def launch_firefox(executable, profile_directory):
    """Yield the `FirefoxTab` of a new headless Firefox, whose server listens on loopback."""
    options = ["--headless", "--remote-debugging-port", "0", "--profile", profile_directory]
    with subprocess.Popen([executable, *options], stderr=subprocess.PIPE, text=True) as process:
        try:
            url = next(filter(None, (re.search(r"ws://\S+", line) for line in process.stderr)))[0]
            connection = create_connection(
                f"{url}/session", TIMEOUT_SECONDS, suppress_origin=True, http_no_proxy=["*"]
            )
            with closing(connection):
                yield FirefoxTab(connection)
        finally:
            process.terminate()
            process.communicate(timeout=TIMEOUT_SECONDS)
