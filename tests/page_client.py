"""What the page's script asks of the server, without a browser."""

import http.client
import json
from urllib.parse import urlsplit


def request(url, path, body=None, **headers):
    """The status and the bytes of the answer."""
    connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=120)
    data = body if body is None or isinstance(body, bytes) else json.dumps(body)
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    connection.request("GET" if body is None else "POST", path, data, named)
    response = connection.getresponse()
    answer = response.status, response.read()
    connection.close()
    return answer


def models(url):
    return json.loads(request(url, "/api/models")[1])


class Tab:
    def __init__(self, url, **headers):
        self.url, self.headers, self.visit = url, headers, None
        self.begun = self.ask("begin")
        self.visit = self.begun.get("visit")

    def ask(self, name, **body):
        return json.loads(request(self.url, f"/api/{name}", {"visit": self.visit, **body}, **self.headers)[1])

    def open(self, **body):
        return self.ask("open", **{"model": models(self.url)[0]["id"], **body})

    def frames(self, start, count=1, action=None):
        return self.ask("frames", start=start, count=count, action=action)["frames"]

    def play_out(self):
        frames = self.frames(0, 32)
        while not frames[-1]["is_over"]:
            frames += self.frames(len(frames), 32)
        return frames
