"""API keys. A secret has 192 random bits, so its SHA-256 is as safe to store as a slow hash."""

import hashlib
import re
import secrets
from collections.abc import Sequence

from sqlalchemy import bindparam, select

from sarsynth.core.errors import InputError
from sarsynth.core.fields import NAME_PATTERN
from sarsynth.core.storage.database import Database
from sarsynth.core.storage.tables import ApiKeyRow, OwnerRow, get_utc_now

_SECRET_BYTES = 24
# Built once, because every request runs it.
_OWNER_QUERY = select(ApiKeyRow.owner).filter_by(sha256=bindparam("sha256"), revoked_at=None)


class ApiKeyRepository:
    """The API keys of all owners."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._is_required = False

    def is_required(self) -> bool:
        """Return whether any key was ever created. Revoking every key keeps authentication on."""
        if not self._is_required:
            with self._database.read() as session:
                self._is_required = session.scalar(select(ApiKeyRow.id).limit(1)) is not None
        return self._is_required

    def create(self, owner: str) -> tuple[ApiKeyRow, str]:
        """Create a key, and `owner` if it is new. Return the row and the secret.

        The secret cannot be read again. Raises `InputError` if `owner` is not a valid name.
        """
        if not re.fullmatch(NAME_PATTERN, owner):
            raise InputError(
                f"an owner's name is up to 64 letters, digits, . _ and -, got {owner!r}"
            )
        secret = f"sar_{secrets.token_hex(_SECRET_BYTES)}"
        row = ApiKeyRow(owner=owner, sha256=_hash_secret(secret))
        with self._database.write() as session:
            session.merge(OwnerRow(name=owner))
            session.add(row)
        return row, secret

    def find_owner(self, secret: str) -> str | None:
        """Return the owner of `secret`, or None if the key is unknown or revoked."""
        with self._database.engine.connect() as connection:
            return connection.scalar(_OWNER_QUERY, {"sha256": _hash_secret(secret)})

    def list_keys(self) -> Sequence[ApiKeyRow]:
        """Return every key, including revoked ones, oldest first."""
        with self._database.read() as session:
            return session.scalars(select(ApiKeyRow).order_by(ApiKeyRow.id)).all()

    def revoke(self, key_id: str) -> None:
        """Revoke a key; idempotent. Raises `InputError` for an unknown `key_id`."""
        with self._database.write_with_reserve() as session:
            row = session.get(ApiKeyRow, key_id)
            if row is None:
                raise InputError(f"no key has the id {key_id!r}; see `sarsynth keys list`")
            row.revoked_at = row.revoked_at or get_utc_now()


def _hash_secret(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()
