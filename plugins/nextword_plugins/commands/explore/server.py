"""The page's few addresses, and the rules for who may ask. A request names a model by its number, never by a path."""

import ipaddress
import json
import secrets
import shlex
import socket
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from flask import Flask, Response, abort, request
from werkzeug.exceptions import HTTPException

from nextword.errors import UserError, one_line, require
from nextword.runs.findings import finite
from nextword_plugins.commands.explore import results
from nextword_plugins.commands.explore.reader import CONTINUED
from nextword_plugins.commands.explore.workers import Worker

MAX_CHARACTERS = 600  # of a sentence
MAX_BYTES = 32_000  # of a request
TOO_LONG = f"A sentence may have at most {MAX_CHARACTERS} characters here. For more, use the command nextword score."
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def _is_ours(host: str, typed: str, is_private: bool) -> bool:
    """Return whether a request is addressed to this server. Any other name may be one that a web site has lent it."""
    if is_loopback(host) or host == typed.lower():
        return True
    with suppress(ValueError):
        return bool(ipaddress.ip_address(host)) and not is_private
    return not is_private and host == socket.gethostname().lower()


def application(workers: Sequence[Worker], host: str, is_private: bool) -> Flask:
    """Return the application for these models. `is_private` says that `host` is a loopback address."""
    app = Flask(__name__)
    app.config["MAX_CONTENT_LENGTH"] = MAX_BYTES
    scorers = [worker for worker in workers if worker.abilities["scores"]]

    @app.before_request
    def refuse_strangers() -> None:
        if not _is_ours(urlsplit(f"//{request.host}").hostname or "", host, is_private):
            abort(403, "This server does not answer under that name.")
        is_from_elsewhere = request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site") and request.path != "/"
        if is_from_elsewhere or request.origin not in (None, request.host_url.rstrip("/")):
            abort(403, "Only its own page may ask this server.")

    @app.after_request
    def add_headers(response: Response) -> Response:
        response.headers.update(HEADERS)
        return response

    @app.errorhandler(Exception)
    def explain(error: Exception) -> tuple[Response, int]:
        if isinstance(error, HTTPException):
            return _json(error=TOO_LONG if error.code == 413 else error.description), error.code or 500
        return _json(error=one_line(error)), 400 if isinstance(error, UserError) else 500

    def chosen() -> Worker:
        index = _field("model", int)
        require(0 <= index < len(workers), "There is no such model.")
        return workers[index]

    def all_scores(by_title: bool) -> dict[str, results.Lines]:
        require(scorers, "None of these models gives surprisal.")
        texts = _texts()
        scored = {}
        for worker in scorers:
            method = worker.abilities["method"]
            name = (worker.title if by_title else worker.name) + (f" ({method})" if method else "")
            scored[name], _ = worker.ask("score", texts, results.unit_of(texts))
        return scored

    @app.get("/")
    def page() -> Response:
        return app.send_static_file("index.html")

    @app.get("/models")
    def models() -> Response:
        return _json(models=[{"title": worker.title} | worker.abilities for worker in workers])

    @app.post("/score")
    def score() -> Response:
        texts = _texts()
        lines, notes = chosen().ask("score", texts, results.unit_of(texts))
        command = results.command(texts, [worker.name for worker in scorers])
        differences = results.differences(*lines) if len(lines) == 2 else []
        return _json(lines=lines, differences=differences, notes=notes, command=command)

    @app.post("/expected")
    def expected() -> Response:
        texts = _texts()
        sentence = _field("sentence", int)
        require(0 <= sentence < len(texts), "There is no such sentence.")
        words, _ = chosen().ask("expected", texts[sentence], results.unit_of(texts), _field("index", int))
        return _json(words=words)

    @app.post("/views")
    def views() -> Response:
        found, notes = chosen().ask("views", _texts()[0], _field("word", str)[:MAX_CHARACTERS] or None)
        return _json(views=found, notes=notes)

    @app.post("/continue")
    def continued() -> Response:
        worker = chosen()
        prompt = _texts()[0]
        temperature = _field("temperature", int | float)
        require(0 <= temperature <= 5, "The temperature must be from 0 to 5.")
        seed = secrets.randbelow(10_000)
        text, _ = worker.ask("continued", prompt, temperature, seed)
        options = {
            "ckpt_path": worker.name,
            "prompt": prompt,
            "temperature": temperature,
            "max_tokens": CONTINUED,
            "seed": seed,
        }
        command = shlex.join(["nextword", "generate", *(f"--{name}={value}" for name, value in options.items())])
        return _json(text=text, command=command)

    @app.post("/surprisal.tsv")
    def table() -> Response:
        return Response(
            results.table(all_scores(False), results.unit_of(_texts())), mimetype="text/tab-separated-values"
        )

    @app.post("/surprisal.<any(svg, pdf):kind>")
    def figure(kind: str) -> Response:
        return Response(results.figure(all_scores(True), kind), mimetype="application/octet-stream")

    return app


def _field(name: str, kind: Any) -> Any:
    body = request.get_json()
    value = body.get(name) if isinstance(body, dict) else None
    require(isinstance(value, kind), f"The request lacks its {name}.")
    return value


def _texts() -> list[str]:
    """Return the one or two sentences of the request."""
    texts = _field("texts", list)
    require(len(texts) in (1, 2) and all(isinstance(text, str) and text.strip() for text in texts), "Type a sentence.")
    for text in texts:
        require(len(text) <= MAX_CHARACTERS, TOO_LONG)
        is_plain = not any(unicodedata.category(character) in ("Cc", "Cs") for character in text.replace("\t", " "))
        require(is_plain, "A sentence must be one line, without control characters.")
    return texts


def _json(**fields: object) -> Response:
    """Return a response. JSON has no infinity, so a word of probability 0 gets null."""
    return Response(json.dumps(finite(fields)), mimetype="application/json")
