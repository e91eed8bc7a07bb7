"""Serves one sitting on the loopback address.

Every request needs the token of the printed address, and our own Host and Origin, so that neither
another user of the machine nor a web page in the same browser can read or change anything.
"""

import logging
import secrets
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from typing import Any

from flask import Flask, Response, abort, jsonify, request
from werkzeug.exceptions import HTTPException
from werkzeug.serving import BaseWSGIServer, make_server

from dagefast.exceptions import InputError
from dagefast.web.sitting import Conflict, Sitting

HOST = "127.0.0.1"

_MAX_REQUEST_BYTES = 2**16
_IMAGE_PIXELS = 640
_PAGES = {
    "/": ("page.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
# The report holds its own styles and pictures, and needs no script.
_REPORT_POLICY = "sandbox; default-src 'none'; style-src 'unsafe-inline'; img-src data:"


@contextmanager
def listening(port: int) -> Iterator[socket.socket]:
    """Take the port, or any free one for 0, before the data is read: that may take minutes."""
    try:
        listener = socket.create_server((HOST, port))
    except OSError as error:
        raise InputError(
            f"the port {port} cannot be used ({error.strerror}): choose another --port"
        ) from None
    with listener:
        yield listener


def create_server(sitting: Sitting, listener: socket.socket) -> tuple[BaseWSGIServer, str]:
    """Return a server that is yet to be run, and the address of its page."""
    token, port = secrets.token_urlsafe(24), listener.getsockname()[1]
    logging.getLogger("werkzeug").setLevel(logging.ERROR)  # its lines would hold the token
    app = create_app(sitting, token, port)
    server = make_server(HOST, port, app, threaded=True, fd=listener.fileno())
    return server, f"http://{HOST}:{port}/?token={token}"


def create_app(sitting: Sitting, token: str, port: int) -> Flask:
    """Return the routes of the page."""
    app = Flask(__name__, static_folder=None, template_folder=None)
    app.config["MAX_CONTENT_LENGTH"] = _MAX_REQUEST_BYTES

    @app.before_request
    def check_request() -> None:
        host, origin = request.headers.get("Host"), request.headers.get("Origin")
        if host not in (f"{HOST}:{port}", f"localhost:{port}"):
            abort(403, "This page is served to this machine alone.")
        if origin != f"http://{host}" and (
            origin is not None or request.method not in ("GET", "HEAD")
        ):
            abort(403, "The request comes from another page.")
        if not secrets.compare_digest(request.args.get("token", "").encode(), token.encode()):
            abort(403, "Open the address that `dagefast label` has printed, with its token.")

    @app.after_request
    def add_headers(response: Response) -> Response:
        for name, value in _HEADERS.items():
            response.headers.setdefault(name, value)
        return response

    @app.errorhandler(HTTPException)
    def refuse(error: HTTPException) -> tuple[Response, int]:
        return jsonify(error=error.description), error.code or 500

    @app.errorhandler(InputError)
    def reject(error: InputError) -> tuple[Response, int]:
        return jsonify(error=str(error)), 409 if isinstance(error, Conflict) else 400

    @app.errorhandler(OSError)
    def report_failed_write(error: OSError) -> tuple[Response, int]:
        return jsonify(error=f"This could not be saved: {error.strerror or error}."), 507

    def page() -> Response:
        name, media_type = _PAGES[request.path]
        text = (files(__package__) / name).read_text(encoding="utf-8")
        return Response(text.replace("$TOKEN", token), mimetype=media_type)

    for path in _PAGES:
        app.add_url_rule(path, "page", page)

    def checked_row(row: Any) -> int:
        if type(row) is not int or not 0 <= row < sitting.n_rows:
            abort(400, "There is no such row.")
        return int(row)

    @app.get("/image/<int:row>")
    def image(row: int) -> Response:
        jpeg = sitting.cards.image(checked_row(row), _IMAGE_PIXELS)
        return Response(jpeg or abort(404), mimetype="image/jpeg")

    @app.get("/report")
    def report() -> Response:
        policy = {"Content-Security-Policy": _REPORT_POLICY}
        return Response(sitting.report() or abort(404), headers=policy, mimetype="text/html")

    @app.get("/state")
    def state() -> Response:
        return jsonify(sitting.state(_tab()))

    @app.post("/answer")
    def answer() -> Response:
        rows = map(checked_row, _field("rows", list))
        sitting.answer(_tab(), dict.fromkeys(rows, _field("label", str)), _field("phase", str))
        return jsonify(sitting.state(_tab()))

    @app.post("/earlier")
    def earlier() -> Response:
        return jsonify(answers=sitting.earlier_answers(_field("text", str)))

    @app.post("/correct")
    def correct() -> Response:
        row = checked_row(_field("row", int))
        sitting.correct(_tab(), row, _field("label", str), _field("phase", str))
        return jsonify(sitting.state(_tab()))

    @app.post("/checking")
    def set_checking() -> Response:
        sitting.set_checking(_tab(), _field("on", bool))
        return jsonify(sitting.state(_tab()))

    @app.post("/check")
    def check() -> Response:
        sitting.check(_tab(), checked_row(_field("row", int)), _field("label", str))
        return jsonify(sitting.state(_tab()))

    @app.post("/undo")
    def undo() -> Response:
        sitting.undo(_tab(), _field("step", int), _field("phase", str))
        return jsonify(sitting.state(_tab()))

    @app.post("/classes")
    def add_class() -> Response:
        return jsonify(name=sitting.add_class(_field("name", str)))

    @app.post("/rename")
    def rename() -> Response:
        sitting.rename_class(_tab(), _field("old", str), _field("new", str), _field("merge", bool))
        return jsonify(sitting.state(_tab()))

    @app.post("/similar")
    def similar() -> Response:
        row = checked_row(_field("row", int))
        return jsonify(rows=sitting.similar(_tab(), row, _field("label", str)))

    @app.post("/<any(audit, lower, extend, finish, back):step>")
    def move_on(step: str) -> Response:
        sitting.move_on(step)
        return jsonify(sitting.state(_tab()))

    return app


def _tab() -> str:
    return request.args.get("tab", "")


def _field(name: str, kind: type) -> Any:
    try:
        body = request.get_json()
    except RecursionError:
        abort(400, "The request is nested too deeply.")
    if not isinstance(body, dict) or type(body.get(name)) is not kind:
        abort(400, f"The request needs the {kind.__name__} {name!r}.")
    return body[name]
