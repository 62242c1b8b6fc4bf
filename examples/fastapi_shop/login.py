"""The shop's own users, who log in with HTTP Basic."""

import asyncio
import hashlib
import secrets
from typing import Annotated

from fastapi import Depends, Header, HTTPException
from fastapi.security import HTTPBasic, HTTPBasicCredentials

from examples.fastapi_shop.database import Sessions, User


def hash_password(password: str, salt: bytes | None = None) -> bytes:
    salt = salt or secrets.token_bytes(16)
    return salt + hashlib.scrypt(password.encode(), salt=salt, n=2**14, r=8, p=1)


async def current_user(
    given: Annotated[HTTPBasicCredentials, Depends(HTTPBasic())], sec_fetch_site: Annotated[str, Header()] = "none"
) -> User:
    if sec_fetch_site not in ("same-origin", "none"):  # A browser sends the password with another site's form too.
        raise HTTPException(403, "Open the shop by its own address.")
    async with Sessions() as db:
        user = await db.get(User, given.username)
    stored = user.password if user else b""
    hashed = await asyncio.to_thread(hash_password, given.password, stored[:16])
    if not (user and secrets.compare_digest(hashed, stored)):
        raise HTTPException(401, headers={"WWW-Authenticate": "Basic"})
    return user


CurrentUser = Annotated[User, Depends(current_user)]
