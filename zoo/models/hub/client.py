"""The Hugging Face client with deadlines, and each of its failures as one clear line.

Its versions 1 and 2 are built on different HTTP packages with one interface, so neither is imported here. The deadlines
are hooks on the client's session, whose type a later version may change, so pyproject.toml stops below version 3.
"""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import huggingface_hub
from huggingface_hub import errors
from huggingface_hub.utils import (
    are_progress_bars_disabled,
    disable_progress_bars,
    enable_progress_bars,
    hf_raise_for_status,
    parse_ratelimit_headers,
)

from zoo.base.text import duration
from zoo.errors import UsageError, ZooError, causes, first_line, printable

T = TypeVar("T")

SILENCE_SECONDS = 10.0
"""How long a server may say nothing. It limits no transfer that keeps moving."""
COMMIT_SILENCE_FACTOR = 6
RETRY_SECONDS = (0.5, 1.0)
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


def changed_meanwhile(repo: str) -> ZooError:
    return ZooError(f"Somebody changed {repo} during this push, so it was left as it is. Look at it, and push again.")


def _response_behind(error: BaseException) -> Any:
    """The client wraps some failures in misleading ones, so go by the whole chain."""
    return next((cause.response for cause in causes(error) if isinstance(cause, errors.HfHubHTTPError)), None)


def _is_caused_by(error: BaseException, *class_names: str) -> bool:
    return any(kind.__name__ in class_names for cause in causes(error) for kind in type(cause).__mro__)


def _is_passing(response: Any) -> bool:
    return response is not None and (response.status_code in (408, 429) or response.status_code >= 500)


def is_outage(error: BaseException) -> bool:
    """Whether an error tells of the Hub or the network, and nothing of the repository."""
    return _is_caused_by(error, "TransportError", "HubUnavailable") or _is_passing(_response_behind(error))


def _asked_wait(response: Any) -> int:
    """The seconds for which the server wants no more requests."""
    limit = parse_ratelimit_headers(response.headers)
    if limit and not limit.remaining and response.status_code == 429:
        return limit.reset_in_seconds
    asked = response.headers.get("Retry-After", "").strip()
    return int(asked[:9]) if asked.isdecimal() else 0


def _reason(error: BaseException) -> str:
    """The server's own words, to end a message with."""
    told = (cause.server_message for cause in causes(error) if isinstance(cause, errors.HfHubHTTPError))
    words = next(filter(None, told), "")
    return f' The Hub says: "{printable(words)[:LONGEST_REASON]}"' if words else ""


def _unavailable(response: Any, reason: str) -> HubUnavailable:
    if response is None:
        return HubUnavailable("The Hub cannot be reached, or does not answer. Check the connection and try again.")
    cause = "is limiting requests" if response.status_code == 429 else "is failing"
    when = f"in {duration(wait)}" if (wait := _asked_wait(response)) else "later"
    return HubUnavailable(f"The Hub {cause} (HTTP {response.status_code}). Try again {when}.{reason}")


def _limit_silence(request: Any) -> None:
    """Left alone, the client waits for ever on some requests."""
    seconds = SILENCE_SECONDS * (COMMIT_SILENCE_FACTOR if "/commit/" in request.url.path else 1)
    request.extensions["timeout"] = dict.fromkeys(("connect", "read", "write", "pool"), seconds)


def _check_response(response: Any) -> None:
    if _is_passing(response) and (wait := _asked_wait(response)):
        if wait > LONGEST_WAIT_SECONDS:
            raise _unavailable(response, "")
        logging.getLogger("zoo").warning(f"The Hub asks for a pause of {duration(wait)}. Waiting.")
    # The client reads this reply as JSON before it looks at the status, which would hide an outage.
    if response.request.url.path.endswith("/validate-yaml") and response.status_code > 400:
        hf_raise_for_status(response)


def _set_hooks(is_on: bool) -> None:
    """On the client's one session, beside any hooks of the user's."""
    hooks = huggingface_hub.get_session().event_hooks
    for event, ours in (("request", _limit_silence), ("response", _check_response)):
        hooks[event] = [hook for hook in hooks[event] if hook is not ours] + [ours] * is_on


def _explained(error: Exception, repo: str) -> ZooError:
    response = _response_behind(error)
    status = response.status_code if response else None
    reason = _reason(error)
    if ours := [cause for cause in causes(error) if isinstance(cause, ZooError)]:
        return ours[0]
    if _is_caused_by(error, "OfflineModeIsEnabled"):
        return HubUnavailable("The Hub cannot be reached while HF_HUB_OFFLINE is set.")
    if is_outage(error):
        return _unavailable(response, reason)
    if _is_caused_by(error, "JSONDecodeError", "UnicodeDecodeError", "FileMetadataError") or (status or 400) < 400:
        return not_the_hub()
    if _is_caused_by(error, "RevisionNotFoundError"):
        return UsageError(f"{repo} has no such revision. Check the part after the @.")
    if status == 403 or _is_caused_by(error, "GatedRepoError"):
        advice = "Check the name and your token's rights."
        return UsageError(f"The Hub refuses access to {repo} (HTTP {status}). {advice}{reason}")
    if status == 401 and huggingface_hub.get_token():
        return UsageError(f"The Hub rejected your token. {LOG_IN}{reason}")
    if status == 401 or _is_caused_by(error, "RepositoryNotFoundError"):
        return UsageError(f"There is no repository {repo} on the Hub. If it is private, run `hf auth login` first.")
    if status == 412:
        return changed_meanwhile(repo)
    if status:
        return ZooError(f"The Hub refused a request for {repo} (HTTP {status}).{reason}")
    return ZooError(f"The transfer for {repo} failed ({printable(first_line(error))[:200]}).")


@contextmanager
def talking_to_hub(repo: str) -> Iterator[huggingface_hub.HfApi]:
    """The client's session and logger are global, so whatever the user had set is put back afterwards."""
    logger = logging.getLogger("huggingface_hub")
    had_bars = not are_progress_bars_disabled()
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    disable_progress_bars()
    _set_hooks(True)
    try:
        yield huggingface_hub.HfApi()
    except Exception as error:
        explained = _explained(error, repo)
        if explained is error:
            raise
        raise explained from error
    finally:
        _set_hooks(False)
        logger.setLevel(level)
        if had_bars:
            enable_progress_bars()


def retried(request: Callable[..., T], *args: Any, **kwargs: Any) -> T:
    """Only for the calls that the client does not retry by itself. It does so for listings and for files."""
    for seconds in RETRY_SECONDS:
        _set_hooks(True)  # The client replaces its session after it has failed to connect.
        try:
            return request(*args, **kwargs)
        except Exception as error:
            response = _response_behind(error)
            if not (_is_passing(response) or _is_caused_by(error, "NetworkError", "RemoteProtocolError")):
                raise
            time.sleep(max(seconds, _asked_wait(response) if response else 0))
    return request(*args, **kwargs)
