"""The Hugging Face client with deadlines and bounded retries, and each of its failures as one clear line.

Its versions 1 and 2 are built on different HTTP packages with one interface, so neither is imported here.
"""

import json
import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import huggingface_hub
from huggingface_hub import errors
from huggingface_hub.utils import (
    _http,
    are_progress_bars_disabled,
    disable_progress_bars,
    enable_progress_bars,
    parse_ratelimit_headers,
)

from zoo.base.text import duration
from zoo.errors import UsageError, ZooError, causes, first_line, printable

T = TypeVar("T")

SILENCE_SECONDS = 10.0
"""How long a server may say nothing. It limits no transfer that keeps moving."""
COMMIT_SILENCE_FACTOR = 6
ATTEMPTS = 3
FIRST_WAIT_SECONDS = 0.5
LONGEST_WAIT_SECONDS = 60
"""If the server asks for a longer pause, the user is told how long instead."""
LONGEST_REASON = 300
LOG_IN = "Run `hf auth login` with a token that may write, or set HF_TOKEN."


class HubUnavailable(ZooError):
    """The Hub could not be reached or was failing, as opposed to saying no."""


def not_the_hub() -> HubUnavailable:
    return HubUnavailable(
        "The Hub cannot be reached: something else answered in its place. "
        "If this network has a sign-in page or a proxy, open it in a browser and try again."
    )


def _is_passing(status: int | None) -> bool:
    return status is not None and (status in (408, 429) or status >= 500)


def _asked_wait(response: Any) -> int:
    """The seconds for which the server wants no more requests."""
    limit = parse_ratelimit_headers(response.headers)
    if limit and not limit.remaining and response.status_code == 429:
        return limit.reset_in_seconds
    asked = response.headers.get("Retry-After", "").strip()
    return int(asked[:9]) if asked.isdecimal() else 0


def _reason(response: Any, error: BaseException | None = None) -> str:
    """The server's own words, to end a message with."""
    told = (cause.server_message for cause in causes(error) if isinstance(cause, errors.HfHubHTTPError))
    words = next(filter(None, told), "") or response.headers.get("X-Error-Message", "")
    if not words and response.is_closed and response.is_error:
        words = _words_in_body(response)
    return f' The Hub says: "{printable(words)[:LONGEST_REASON]}"' if words else ""


def _words_in_body(response: Any) -> str:
    try:
        body = response.json()
        return str(body.get("error") or "; ".join(problem["message"] for problem in body["errors"]))
    except (AttributeError, LookupError, RuntimeError, TypeError, ValueError):
        return ""


def _unavailable(response: Any) -> HubUnavailable:
    if response is None:
        return HubUnavailable("The Hub cannot be reached, or does not answer. Check the connection and try again.")
    cause = "is limiting requests" if response.status_code == 429 else "is failing"
    when = f"in {duration(wait)}" if (wait := _asked_wait(response)) else "later"
    return HubUnavailable(f"The Hub {cause} (HTTP {response.status_code}). Try again {when}.{_reason(response)}")


def _attempt(request: Any) -> str:
    """What a retry has in common with the first try. Threads that upload side by side ask for the same address."""
    return f"{threading.get_ident()} {request.method} {request.url}"


class _Watch:
    """Hooks on every request. Left alone, the client waits for ever on some and retries others for minutes."""

    def __init__(self) -> None:
        self.unanswered: Counter[str] = Counter()
        self.failures: dict[str, Any] = {}
        self.response: Any = None
        """To the latest request, if it has one."""
        self.paused_until = 0.0
        self.long_pause: Any = None
        """A response that asked for more patience than we have. Nothing is sent after it."""

    def before(self, request: Any) -> None:
        key = _attempt(request)
        failure = self.failures.pop(key, None)
        if self.long_pause or self.unanswered[key] >= (ATTEMPTS if failure else 1):
            raise _unavailable(self.long_pause or failure)
        time.sleep(max(0, self.paused_until - time.monotonic()))
        self.unanswered[key] += 1
        self.response = None
        seconds = SILENCE_SECONDS * (COMMIT_SILENCE_FACTOR if "/commit/" in request.url.path else 1)
        request.extensions["timeout"] = dict.fromkeys(("connect", "read", "write", "pool"), seconds)

    def after(self, response: Any) -> None:
        self.response = response
        key = _attempt(response.request)
        if not _is_passing(response.status_code):
            del self.unanswered[key]
            return
        self.failures[key] = response
        wait = _asked_wait(response)
        if wait > LONGEST_WAIT_SECONDS:
            self.long_pause = response
        if self.long_pause or self.unanswered[key] >= ATTEMPTS:  # Now, or the client would first sleep.
            raise _unavailable(response)
        if wait:
            logging.getLogger("zoo").warning(f"The Hub asks for a pause of {duration(wait)}. Waiting.")
            self.paused_until = time.monotonic() + wait


def _explained(error: Exception, repo: str, response: Any) -> ZooError:
    """The client wraps some failures in misleading ones, so go by the whole chain and by the last response."""
    chain = list(causes(error))
    status = response.status_code if response else None

    def caused_by(*kinds: type) -> bool:
        return any(isinstance(cause, kinds) for cause in chain)

    if ours := [cause for cause in chain if isinstance(cause, ZooError)]:
        return ours[0]
    if caused_by(errors.HFValidationError):
        return UsageError(f"{printable(repo)} is not a Hub id: write USER/NAME, in ASCII letters, digits and -_.")
    if caused_by(errors.OfflineModeIsEnabled):
        return HubUnavailable("The Hub cannot be reached while HF_HUB_OFFLINE is set.")
    if any(kind.__name__ == "TransportError" for cause in chain for kind in type(cause).__mro__):
        return _unavailable(None)
    if _is_passing(status):
        return _unavailable(response)
    is_page = caused_by(json.JSONDecodeError, UnicodeDecodeError, errors.FileMetadataError)
    if status and status < 400 and (is_page or response.is_redirect):
        return not_the_hub()
    if caused_by(errors.RevisionNotFoundError):
        return UsageError(f"{repo} has no such revision. Check the part after the @.")
    reason = _reason(response, error) if response else ""
    if status == 403 or caused_by(errors.GatedRepoError):
        advice = "Check the name and your token's rights."
        return UsageError(f"The Hub refuses access to {repo} (HTTP {status}). {advice}{reason}")
    if status == 401 and huggingface_hub.get_token():
        return UsageError(f"The Hub rejected your token. {LOG_IN}{reason}")
    if status == 401 or caused_by(errors.RepositoryNotFoundError):
        return UsageError(f"There is no repository {repo} on the Hub. If it is private, run `hf auth login` first.")
    if status and status >= 400:
        return ZooError(f"The Hub refused a request for {repo} (HTTP {status}).{reason}")
    return ZooError(f"The transfer for {repo} failed ({printable(first_line(error))[:200]}).")


@contextmanager
def talking_to_hub(repo: str) -> Iterator[huggingface_hub.HfApi]:
    """The client's session is global, so whatever the user had set is put back afterwards."""
    watch = _Watch()
    previous = getattr(_http, "_GLOBAL_CLIENT_FACTORY", _http.default_client_factory)

    def watched_client() -> Any:
        client = previous()
        client.event_hooks["request"].append(watch.before)
        client.event_hooks["response"].append(watch.after)
        return client

    logger = logging.getLogger("huggingface_hub")
    had_bars = not are_progress_bars_disabled()
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    disable_progress_bars()
    huggingface_hub.set_client_factory(watched_client)
    try:
        yield huggingface_hub.HfApi()
    except Exception as error:
        explained = _explained(error, repo, watch.response)
        if explained is error:
            raise
        raise explained from error
    finally:
        huggingface_hub.set_client_factory(previous)
        logger.setLevel(level)
        if had_bars:
            enable_progress_bars()


def retried(request: Callable[..., T], *args: Any, **kwargs: Any) -> T:
    """For the calls that the client does not retry by itself. A pause that the server asks for is kept by the hooks."""
    for attempt in range(ATTEMPTS - 1):
        try:
            return request(*args, **kwargs)
        except Exception as error:
            responses = [cause.response for cause in causes(error) if isinstance(cause, errors.HfHubHTTPError)]
            if isinstance(error, ZooError) or not responses or not _is_passing(responses[0].status_code):
                raise
            time.sleep(FIRST_WAIT_SECONDS * 2**attempt)
    return request(*args, **kwargs)
