"""The `Idempotency-Key` header: a repeated request returns the resource that the first created."""

import hashlib
from collections.abc import Callable
from io import FileIO
from typing import Annotated, cast

from fastapi import Depends, Header, Request, UploadFile
from pydantic import BaseModel

from sarsynth.api.dependencies import StoreDep
from sarsynth.core.storage import Store
from sarsynth.core.storage.owner_scope import DuplicateRequestError, IdempotencyKey

IdempotencyKeyHeader = Annotated[
    str | None,
    Header(
        pattern="^[!-~][ -~]{0,254}$",
        description="For 24 hours, the same request with this key returns the same resource.",
    ),
]


class IdempotentRequest:
    """A dependency that creates a job, a dataset or a model at most once per key."""

    def __init__(
        self, request: Request, store: StoreDep, idempotency_key: IdempotencyKeyHeader = None
    ) -> None:
        self._path = request.url.path
        self._store = store
        self._key = idempotency_key

    def execute(self, payload: BaseModel | str, create_resource: Callable[[Store], str]) -> str:
        """Return the id from `create_resource(store)`, or the id that the key is recorded with.

        `payload` identifies the content of the request. Raises InputError if the key was used
        with another path or payload.
        """
        if self._key is None:
            return create_resource(self._store)
        text = payload if isinstance(payload, str) else payload.model_dump_json(exclude_unset=True)
        digest = hashlib.sha256(f"{self._path} {text}".encode()).hexdigest()
        store = self._store.for_owner(self._store.scope.owner, IdempotencyKey(self._key, digest))
        try:
            # Check first: the earlier request's resource could make validation fail on a conflict.
            store.scope.check_idempotency_key()
            return create_resource(store)
        except DuplicateRequestError as duplicate:
            return duplicate.resource_id


IdempotencyDep = Annotated[IdempotentRequest, Depends()]


def hash_upload(upload: UploadFile) -> str:
    """Return the hexadecimal SHA-256 of the uploaded file."""
    return hashlib.file_digest(cast(FileIO, upload.file), "sha256").hexdigest()
