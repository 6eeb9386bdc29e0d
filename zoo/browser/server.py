"""The page's files and its few requests, for its own origin alone."""

import json
from collections.abc import Awaitable, Callable, Collection, Mapping
from pathlib import Path
from typing import Any

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse, JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from zoo.browser.catalogue import Entry, preview_of
from zoo.browser.visits import Visits
from zoo.errors import UsageError, ZooError

STATIC = Path(__file__).with_name("static")
TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
LOOPBACK = ("127.0.0.1", "localhost", "[::1]")
LARGEST_REQUEST = 65_536
MOST_FRAMES = 32
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


def is_own_request(headers: Headers, path: str, hosts: Collection[str]) -> bool:
    """Another site may show the page in a frame, as a notebook does, but can ask it for nothing."""
    host = headers.get("host", "").lower()
    name, _, port = host.rpartition(":")
    if (name if port.isdecimal() else host) not in hosts:
        return False
    if "origin" in headers and headers["origin"].lower().partition("://")[2] != host:
        return False
    return path == "/" or headers.get("sec-fetch-site", "none") in ("none", "same-origin")


def _guarded(app: ASGIApp, hosts: Collection[str]) -> ASGIApp:
    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        is_own = is_own_request(Headers(scope=scope), scope["path"], hosts)
        await (app if is_own else Response("This page answers only itself.", 403))(scope, receive, send)

    return guard


async def _body(request: Request) -> dict[str, Any]:
    data = b""
    async for chunk in request.stream():
        if len(data := data + chunk) > LARGEST_REQUEST:
            raise UsageError("The request is too long.")
    try:
        body = json.loads(data)
    except (ValueError, RecursionError):
        body = None
    if not isinstance(body, dict):
        raise UsageError("The request must be a JSON object.")
    return body


def _field(body: Mapping[str, Any], name: str, kind: type, default: Any = ...) -> Any:
    value = body.get(name)
    if value is None and default is not ...:
        return default
    if type(value) is not kind:
        raise UsageError(f"The request needs {name}, of the type {kind.__name__}.")
    return value


class Site:
    def __init__(self, entries: Callable[[], list[Entry]], how: Mapping[str, Any], visits: Visits) -> None:
        self.entries = entries
        self.how = how
        self.visits = visits
        self._known: dict[str, Entry] = {}

    def models(self, request: Request) -> Response:
        self._known = known = {entry.facts["id"]: entry for entry in self.entries()}
        return JSONResponse([entry.facts for entry in known.values()], headers=HEADERS)

    def preview(self, request: Request) -> Response:
        entry = self._known.get(request.path_params["model"])
        return FileResponse(path) if entry and (path := preview_of(entry)) else Response(status_code=404)

    def begin(self, body: Mapping[str, Any], visitor: str) -> str:
        return json.dumps({"visit": self.visits.begin(_field(body, "visit", str, None), visitor)})

    def open(self, body: Mapping[str, Any], visitor: str) -> str:
        wanted = _field(body, "model", str)
        if (entry := next((one for one in self.entries() if one.facts["id"] == wanted), None)) is None:
            raise UsageError("This page has no such model.")
        chosen = _field(body, "view", str, ""), _field(body, "seed", int, self.how.get("seed"))
        arguments = _field(body, "arguments", dict, {})
        return self.visits.call(_field(body, "visit", str), "open", entry.load, self.how, *chosen, arguments)

    def frames(self, body: Mapping[str, Any], visitor: str) -> str:
        start, count = _field(body, "start", int), min(_field(body, "count", int, 1), MOST_FRAMES)
        if not 0 <= start < self.visits.limits.steps:
            raise UsageError(f"This page plays {self.visits.limits.steps:,} steps of an episode at most.")
        return self.visits.call(_field(body, "visit", str), "frames", start, count, body.get("action"))

    def end(self, body: Mapping[str, Any], visitor: str) -> str:
        self.visits.end(_field(body, "visit", str))
        return "{}"


def _posted(answer: Callable[[Mapping[str, Any], str], str]) -> Callable[[Request], Awaitable[Response]]:
    async def endpoint(request: Request) -> Response:
        # Behind a proxy, the last address is the one that the proxy saw. A visitor can forge any before it.
        visitor = request.headers.get("x-forwarded-for", "").rpartition(",")[2].strip()
        try:
            text = await run_in_threadpool(answer, await _body(request), visitor)
        except (ZooError, ClientDisconnect) as error:
            return JSONResponse({"error": str(error)}, 400, HEADERS)
        return Response(text, 200, HEADERS, "application/json")

    return endpoint


def _file(path: Path) -> Callable[[Request], Response]:
    return lambda request: FileResponse(path, 200, HEADERS, TYPES[path.suffix])


def application(site: Site, hosts: Collection[str]) -> ASGIApp:
    routes = [
        Route("/", _file(STATIC / "index.html")),
        *(Route(f"/{path.name}", _file(path)) for path in STATIC.iterdir() if path.suffix in TYPES),
        Route("/api/models", site.models),
        Route("/api/preview/{model}", site.preview),
        *(Route(f"/api/{one.__name__}", _posted(one), methods=["POST"]) for one in
          (site.begin, site.open, site.frames, site.end)),
    ]  # fmt: skip
    return _guarded(Starlette(routes=routes), hosts)
