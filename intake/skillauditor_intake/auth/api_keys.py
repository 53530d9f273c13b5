"""API keys for the operator's team. They are random, so an unsalted hash is safe to store."""

import re
import secrets
from collections.abc import Mapping
from datetime import datetime
from hashlib import sha256

from sqlalchemy import Engine, delete, select
from sqlalchemy.dialects.postgresql import insert

from skillauditor.errors import ConfigError
from skillauditor.util.text import escape_unprintable
from skillauditor_indexer.server.database import open_transaction
from skillauditor_intake.db.tables import keys
from skillauditor_intake.models import ApiError, AuthResult


class ApiKeyStore:
    """Stores the hashes of named API keys."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def create_key(self, name: str) -> str:
        """Create and return a key. Raise ConfigError if `name` is invalid or in use."""
        if not re.fullmatch(r"[\w.@-]{1,64}", name, re.ASCII):
            raise ConfigError("a key's name is 1 to 64 letters, digits and . _ @ -")
        key = f"sai_{secrets.token_urlsafe(32)}"
        statement = insert(keys).values(name=name, digest=_hash_key(key)).on_conflict_do_nothing()
        with open_transaction(self._engine) as connection:
            if not connection.scalar(statement.returning(keys.c.name)):
                raise ConfigError(f"there is a key named {name} already")
        return key

    def delete_key(self, name: str) -> None:
        """Delete the key `name`, or raise ConfigError if it does not exist."""
        with open_transaction(self._engine) as connection:
            if not connection.execute(delete(keys).where(keys.c.name == name)).rowcount:
                raise ConfigError(f"there is no key named {escape_unprintable(name, 64)}")

    def list_keys(self) -> dict[str, datetime]:
        """Return the creation time of each key, by name."""
        with open_transaction(self._engine) as connection:
            rows = connection.execute(select(keys).order_by(keys.c.name))
            return {row.name: row.created for row in rows}

    def authenticate_request(self, headers: Mapping[str, str]) -> AuthResult:
        """Authenticate the bearer token in `headers`, or raise a 401 ApiError."""
        scheme, _, key = headers.get("authorization", "").partition(" ")
        with open_transaction(self._engine) as connection:
            name = connection.scalar(select(keys.c.name).where(keys.c.digest == _hash_key(key)))
        if scheme.lower() != "bearer" or name is None:
            raise ApiError(
                401, "send a valid API key as Authorization: Bearer", {"WWW-Authenticate": "Bearer"}
            )
        return AuthResult(f"key:{name}", replay_key=None, has_quota=False)


def _hash_key(key: str) -> bytes:
    return sha256(key.strip().encode()).digest()
