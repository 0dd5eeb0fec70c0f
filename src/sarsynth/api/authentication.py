"""Identifies the client of each request, before any route runs or any body is read.

Until the first API key is created, only programs on this machine are accepted. From then on,
every request for stored data needs a key.
"""

import ipaddress
from urllib.parse import urlsplit

from fastapi.concurrency import run_in_threadpool
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Receive, Scope, Send

from sarsynth.api.errors import build_problem_response
from sarsynth.core.storage import Store

_PUBLIC_PATHS = ("/", "/healthz", "/readyz", "/docs", "/openapi.json")
_PROXY_HEADER_PREFIXES = ("forwarded", "x-forwarded", "x-original-", "x-envoy-")
_PROXY_HEADERS = ("via", "x-real-ip", "x-client-ip", "true-client-ip", "cf-connecting-ip")


class AuthMiddleware:
    """Sets `request.state.store` to the store of the client's owner, or responds 401 or 403.

    The store is None for a public path that is served without authentication.
    """

    def __init__(self, app: ASGIApp, store: Store) -> None:
        self._app = app
        self._store = store

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        owner_store = None
        # A health check must not need the database. Public paths serve no stored data.
        if not (_is_public(scope["path"]) and _is_local(Headers(scope=scope))):
            try:
                owner_store = await run_in_threadpool(self._authenticate_request, scope)
            except Exception as error:
                return await build_problem_response(error)(scope, receive, send)
        scope.setdefault("state", {})["store"] = owner_store
        return await self._app(scope, receive, send)

    def _authenticate_request(self, scope: Scope) -> Store | None:
        if not self._store.api_keys.is_required():
            _check_local_client(scope)
            return self._store
        if _is_public(scope["path"]):
            return None
        return self._store.for_owner(self._get_key_owner(Headers(scope=scope)))

    def _get_key_owner(self, headers: Headers) -> str:
        scheme, _, secret = headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and (
            owner := self._store.api_keys.find_owner(secret.strip())
        ):
            return owner
        reason = "the API key is unknown or revoked" if secret else "this service needs an API key"
        raise HTTPException(
            401,
            f"{reason}; send `Authorization: Bearer KEY`, or set SARSYNTH_API_KEY for the CLI",
            {"WWW-Authenticate": "Bearer"},
        )


def is_loopback(host: str | None) -> bool:
    """Return whether `host` is `localhost` or a loopback IP address. No name is resolved."""
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def _is_public(path: str) -> bool:
    return path in _PUBLIC_PATHS or path.startswith("/static/")


def _check_local_client(scope: Scope) -> None:
    """Raise a 403 unless the request comes directly from a program on this machine."""
    if _is_forwarded(scope):
        raise HTTPException(
            403,
            "the request came through a proxy (it has a forwarding header or uses "
            "HTTP/1.0), and the service has no API key; run `sarsynth keys create OWNER`",
        )
    headers = Headers(scope=scope)
    # An image or a link on another site sends no Origin, only `same-site` or `cross-site` here.
    if not _is_local(headers) or "site" in headers.get("sec-fetch-site", ""):
        raise HTTPException(
            403,
            "the service has no API key, so it accepts only same-origin requests to a loopback "
            "address; use http://127.0.0.1, or run `sarsynth keys create OWNER`",
        )


def _is_local(headers: Headers) -> bool:
    """Return whether `Host` is loopback (against DNS rebinding) and `Origin`, if any, matches."""
    host = headers.get("host", "")
    try:
        hostname = urlsplit(f"//{host}").hostname
    except ValueError:
        return False
    allowed_origins = (None, f"http://{host}", f"https://{host}")
    return is_loopback(hostname) and headers.get("origin") in allowed_origins


def _is_forwarded(scope: Scope) -> bool:
    """Return whether the request shows that a reverse proxy relayed it.

    A proxy on this machine connects from loopback and may rewrite `Host`, so neither identifies
    the client. nginx adds no header by default, but many of its versions use HTTP/1.0 upstream.
    """
    return scope["http_version"] == "1.0" or any(
        name in _PROXY_HEADERS or name.startswith(_PROXY_HEADER_PREFIXES)
        for name in Headers(scope=scope)
    )
