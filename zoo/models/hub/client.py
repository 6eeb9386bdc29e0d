"""The Hugging Face client with deadlines and bounded retries, and each of its failures as one clear line."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import httpx2
import huggingface_hub
from huggingface_hub import errors
from huggingface_hub.utils import _http, are_progress_bars_disabled, disable_progress_bars, enable_progress_bars

from zoo.errors import UsageError, ZooError, first_line, printable

T = TypeVar("T")

SILENCE_SECONDS = 10.0
"""How long a server may say nothing. It limits no transfer that keeps moving."""
COMMIT_SILENCE_FACTOR = 6
ATTEMPTS = 3
FIRST_WAIT_SECONDS = 0.5
LOG_IN = "Run `hf auth login` with a token that may write, or set HF_TOKEN."


class HubUnavailable(ZooError):
    """The Hub could not be reached or was failing, as opposed to saying no."""


def _is_passing(status: int | None) -> bool:
    return status is not None and (status in (408, 429) or status >= 500)


def _unavailable(status: int | None) -> HubUnavailable:
    if status is None:
        return HubUnavailable("The Hub cannot be reached, or does not answer. Check the connection and try again.")
    cause = "is limiting requests" if status == 429 else "is failing"
    return HubUnavailable(f"The Hub {cause} (HTTP {status}, after retrying). Try again later.")


def _attempt(request: httpx2.Request) -> str:
    """What a retry has in common with the first try. Threads that upload side by side ask for the same address."""
    return f"{threading.get_ident()} {request.method} {request.url}"


class _Watch:
    """Hooks on every request. Left alone, the client waits for ever on some and retries others for minutes."""

    def __init__(self) -> None:
        self.unanswered: Counter[str] = Counter()
        self.failures: dict[str, int] = {}
        self.status: int | None = None

    def before(self, request: httpx2.Request) -> None:
        key = _attempt(request)
        failure = self.failures.pop(key, None)
        if self.unanswered[key] >= (ATTEMPTS if failure else 1):
            raise _unavailable(failure)
        self.unanswered[key] += 1
        self.status = None
        seconds = SILENCE_SECONDS * (COMMIT_SILENCE_FACTOR if "/commit/" in request.url.path else 1)
        request.extensions["timeout"] = httpx2.Timeout(seconds).as_dict()

    def after(self, response: httpx2.Response) -> None:
        self.status = response.status_code
        if _is_passing(response.status_code):
            self.failures[_attempt(response.request)] = response.status_code
        else:
            del self.unanswered[_attempt(response.request)]


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def _explained(error: Exception, repo: str, status: int | None) -> ZooError:
    """The client wraps some failures in misleading ones, so go by the whole chain and by the last status seen."""
    causes = list(_causes(error))

    def caused_by(*kinds: type) -> bool:
        return any(isinstance(cause, kinds) for cause in causes)

    if ours := [cause for cause in causes if isinstance(cause, ZooError)]:
        return ours[0]
    if caused_by(errors.HFValidationError):
        return UsageError(f"{printable(repo)} is not a Hub id: write USER/NAME, in ASCII letters, digits and -_.")
    if caused_by(errors.OfflineModeIsEnabled):
        return HubUnavailable("The Hub cannot be reached while HF_HUB_OFFLINE is set.")
    if caused_by(httpx2.TransportError):
        return _unavailable(None)
    if _is_passing(status):
        return _unavailable(status)
    if caused_by(errors.RevisionNotFoundError):
        return UsageError(f"{repo} has no such revision. Check the part after the @.")
    if status == 403 or caused_by(errors.GatedRepoError):
        return UsageError(f"The Hub refuses access to {repo} (HTTP {status}). Check the name and your token's rights.")
    if status == 401 and huggingface_hub.get_token():
        return UsageError(f"The Hub rejected your token. {LOG_IN}")
    if status == 401 or caused_by(errors.RepositoryNotFoundError):
        return UsageError(f"There is no repository {repo} on the Hub. If it is private, run `hf auth login` first.")
    return ZooError(f"The transfer for {repo} failed ({printable(first_line(error))[:200]}).")


@contextmanager
def talking_to_hub(repo: str) -> Iterator[huggingface_hub.HfApi]:
    """The client's session is global, so whatever the user had set is put back afterwards."""
    watch = _Watch()
    previous = getattr(_http, "_GLOBAL_CLIENT_FACTORY", _http.default_client_factory)

    def watched_client() -> httpx2.Client:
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
        explained = _explained(error, repo, watch.status)
        if explained is error:
            raise
        raise explained from error
    finally:
        huggingface_hub.set_client_factory(previous)
        logger.setLevel(level)
        if had_bars:
            enable_progress_bars()


def retried(request: Callable[..., T], *args: Any, **kwargs: Any) -> T:
    """For the calls that the client does not retry by itself."""
    for attempt in range(ATTEMPTS - 1):
        try:
            return request(*args, **kwargs)
        except Exception as error:
            responses = [cause.response for cause in _causes(error) if isinstance(cause, errors.HfHubHTTPError)]
            if not responses or not _is_passing(responses[0].status_code):
                raise
            asked = responses[0].headers.get("Retry-After", "")
            time.sleep(min(int(asked), SILENCE_SECONDS) if asked.isdecimal() else FIRST_WAIT_SECONDS * 2**attempt)
    return request(*args, **kwargs)
