"""Serving the page: on this machine, or as a Hugging Face Space."""

import atexit
import os
import socket
import threading
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, Self

import uvicorn

from zoo.base.seeding import MAX_SEED
from zoo.browser.catalogue import Entry, gallery, in_memory, named
from zoo.browser.server import LOOPBACK, Site, application
from zoo.browser.visits import Limits, Visits
from zoo.errors import UsageError
from zoo.locate import Located, locate

SPACE_PORT = 7860
SPACE_LIMITS = Limits(tabs=6, tabs_each=2, answer_seconds=30, idle_seconds=120, visit_seconds=900, steps=3000)


class Page:
    """A page that is being served. As a notebook cell's last line, it shows inline."""

    def __init__(
        self,
        entries: Callable[[], list[Entry]],
        how: Mapping[str, Any],
        port: int,
        limits: Limits | None = None,
        public_hosts: Collection[str] = (),
    ) -> None:
        try:
            listener = socket.create_server(("0.0.0.0" if public_hosts else "127.0.0.1", port))
        except (OSError, OverflowError) as error:
            raise UsageError(f"Port {port} cannot be used ({error}). Choose another, or leave it out.") from None
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Or each answer would wait for 40 ms.
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}/"
        self._visits = Visits(limits or Limits())
        app = application(Site(entries, how, self._visits), [*LOOPBACK, *public_hosts])
        config = uvicorn.Config(app, log_config=None, access_log=False, lifespan="off", ws="none", proxy_headers=False)
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, args=([listener],), daemon=True)
        self._thread.start()
        atexit.register(self.close)

    def wait(self) -> None:
        """Serve until Ctrl-C."""
        with self:
            while self._thread.is_alive():
                self._thread.join(0.5)

    def close(self) -> None:
        """Stop serving, and close the environments."""
        atexit.unregister(self.close)
        self._server.should_exit = self._server.force_exit = True
        self._visits.close()
        self._thread.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _repr_html_(self) -> str:
        return f'<iframe src="{self.url}" title="policy-zoo" width="100%" height="760" style="border: 0"></iframe>'


def enjoy(
    model: Any = None,
    env_id: str | None = None,
    /,
    *,
    port: int = 0,
    seed: int | None = None,
    deterministic: bool | None = None,
    gene: int | None = None,
    opponent: Any = None,
    **own: Any,
) -> Page:
    """Serve a page on which a model plays. It runs beside your program, until `close`.

    Args:
        model: An agent, or whatever `load` takes. Without one, the page is a gallery of your runs and our models.
        env_id: After an agent's name, its environment.
        port: On 127.0.0.1. By default, any that is free.
        seed: The first episode's seed.
        deterministic: True takes the likeliest action, and False samples. By default, whichever the model does.
        gene: The member of a population that acts, instead of the best.
        opponent: In a game of two, as for `evaluate`.
        own: What only you can supply, as for `load`.
    """
    if seed is not None and not 0 <= seed < MAX_SEED:
        raise UsageError(f"The seed must be from 0 to {MAX_SEED - 1}.")
    how = {"seed": seed, "deterministic": deterministic, "gene": gene, "opponent": opponent}
    if model is None:
        if opponent or gene is not None or any(value for key, value in own.items() if key != "imports"):
            raise UsageError("The gallery has many models. Name one, to give it an environment, a gene or an opponent.")
        return Page(gallery(own), how, port)
    if isinstance(model, str | Path):
        model = locate(model, env_id, own.pop("pretrained", False))
    if isinstance(model, Located):
        entry = named(model, own)
    else:
        from zoo.api.playing import in_task

        entry = in_memory(in_task(model, **own))
    if hasattr(opponent, "playing"):
        how["opponent"] = in_memory(opponent)
    return Page(lambda: [entry], how, port)


def serve_space(model: Path) -> None:
    """It listens beyond this machine only where the Hub has given it a public name."""
    hosts = list(filter(None, os.environ.get("SPACE_HOST", "").lower().split(",")))
    entry = named(locate(model), {})
    page = Page(lambda: [entry], {}, int(os.environ.get("PORT", SPACE_PORT)), SPACE_LIMITS, hosts)
    print(f"Serving {page.url}", flush=True)
    page.wait()
