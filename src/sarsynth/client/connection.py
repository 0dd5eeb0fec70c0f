"""HTTP requests to the service, with every failure converted to a `ClientError`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote

import httpx

from sarsynth.client.errors import ClientError, RequestError, ServiceUnavailableError

Json = dict[str, Any]

# No read timeout: the time to import an upload or to build an export grows with its size.
_HTTP_TIMEOUT = httpx.Timeout(None, connect=10)
_PAGE_SIZE = 1000  # items


class Connection:
    """Sends requests to one service. It is thread-safe, and can be pickled or forked.

    Every method raises `RequestError` for an error response, and `ServiceUnavailableError` if
    there is no response.
    """

    def __init__(self, url: str, api_key: str, is_embedded: bool) -> None:
        self.url = url
        self._api_key = api_key
        self._is_embedded = is_embedded
        self._is_closed = False
        # A forked process, such as a DataLoader worker, must not use its parent's sockets.
        self._http_by_process_id: dict[int, httpx.Client] = {}

    def __reduce__(self) -> tuple[type[Connection], tuple[str, str, bool]]:
        return Connection, (self.url, self._api_key, self._is_embedded)

    def close(self) -> None:
        """Close this process's sockets. Later requests raise `ClientError`."""
        self._is_closed = True
        if http := self._http_by_process_id.pop(os.getpid(), None):
            http.close()

    @contextmanager
    def stream(self, method: str, path: str, **options: Any) -> Iterator[httpx.Response]:
        """Send a request with httpx `options`, and yield the response with its body unread."""
        try:
            with self._get_http().stream(method, path, **options) as response:
                _check_response(response)
                yield response
        except (httpx.InvalidURL, httpx.UnsupportedProtocol) as error:
            raise ClientError(f"the service's URL {self.url!r} is invalid: {error}") from None
        except httpx.RequestError as error:
            address = error.request.url.netloc.decode()
            raise ServiceUnavailableError(f"no response from {address}: {error}") from None

    def read_bytes(self, path: str) -> bytes:
        """Return the body of `GET path`."""
        with self.stream("GET", path) as response:
            return response.read()

    def request_json(self, method: str, path: str, **options: Any) -> Any:
        """Send a request with httpx `options`, and return its JSON body, or None if empty."""
        with self.stream(method, path, **options) as response:
            return response.json() if response.read() else None

    def iter_items(self, path: str, **query: Any) -> Iterator[Json]:
        """Yield the items of every page of the list at `path`."""
        while True:
            page = self.request_json("GET", path, params={"limit": _PAGE_SIZE} | query)
            yield from page["items"]
            if page["next_cursor"] is None:
                return
            query["cursor"] = page["next_cursor"]

    def download(self, path: str, destination: Path, **query: str) -> None:
        """Stream the body of `GET path` to the file `destination`."""
        with (
            self.stream("GET", path, params=query or None) as response,
            destination.open("wb") as file,
        ):
            file.writelines(response.iter_bytes())

    def _get_http(self) -> httpx.Client:
        if self._is_closed:
            raise ClientError(
                "the client is closed; read the samples inside its `with` block, or open the "
                "dataset again with `Client().get_dataset(dataset.id)`"
            )
        if os.getpid() not in self._http_by_process_id:
            self._http_by_process_id[os.getpid()] = httpx.Client(
                base_url=self.url,
                headers={"Authorization": f"Bearer {self._api_key}"} if self._api_key else {},
                timeout=_HTTP_TIMEOUT,
                trust_env=not self._is_embedded,  # A proxy cannot reach this machine's loopback.
            )
        return self._http_by_process_id[os.getpid()]


def build_path(collection: str, id_or_name: str) -> str:
    """Return the URL path of one job, dataset or model."""
    if not id_or_name.strip("."):  # The URL would be that of the collection, or of its parent.
        raise RequestError(f"there is no {collection.removesuffix('s')} {id_or_name!r}", 404)
    return f"/v1/{collection}/{quote(id_or_name, safe='')}"


def _check_response(response: httpx.Response) -> None:
    if response.is_success:
        return
    response.read()
    errors = {}
    if response.headers.get("content-type") == "application/problem+json":
        problem = response.json()
        message = problem["detail"].removeprefix("file: ")
        errors = {error["field"]: error["message"] for error in problem["errors"]}
    else:
        message = (
            f"{response.url} responded {response.status_code}; "
            "check that SARSYNTH_URL is a sarsynth service"
        )
    if response.status_code in (502, 503, 504):
        raise ServiceUnavailableError(message)
    raise RequestError(message, response.status_code, errors)
