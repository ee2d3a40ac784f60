"""Who sends a request, and what they may do."""

from collections.abc import Mapping
from dataclasses import dataclass

from starlette.types import Scope

from batchyard.api.blob import sas, sharedkey
from batchyard.api.blob.addresses import Address
from batchyard.api.blob.errors import BlobError
from batchyard.api.http.authentication import Account
from batchyard.api.http.identity import check_storage_token
from batchyard.model.callers import Caller
from batchyard.model.errors import BatchError
from batchyard.service.clock import wall_time
from batchyard.service.loop import Service
from batchyard.service.users import Rights


@dataclass(frozen=True)
class Right:
    """What an operation asks of a SAS."""

    # Those of an account's SAS, of which one is enough.
    resource_types: str
    # One of them is enough.
    permissions: str
    # Beyond what a container's SAS can ever allow.
    needs_account: bool = False


READ = Right("o", "r")
# What the log says of a request that bears one.
_SAS_SCOPE = "SAS"


@dataclass(frozen=True)
class Grant:
    caller: Caller
    rights: Rights
    # None for a storage key and for a token, which may do everything in the containers that they reach.
    signature: sas.Sas | None = None

    @property
    def may_overwrite(self) -> bool:
        return self.signature is None or "w" in self.signature.permissions

    @property
    def reply_headers(self) -> Mapping[str, str]:
        return {} if self.signature is None else self.signature.reply_headers

    def require(self, right: Right) -> None:
        if self.signature is None:
            return
        if self.signature.resource_types is None:
            if right.needs_account:
                raise BlobError("AuthorizationPermissionMismatch", "It needs an account's SAS, or the key.")
        elif set(right.resource_types).isdisjoint(self.signature.resource_types):
            raise BlobError("AuthorizationResourceTypeMismatch", f"Its srt lacks {' or '.join(right.resource_types)}.")
        if set(right.permissions).isdisjoint(self.signature.permissions):
            raise BlobError("AuthorizationPermissionMismatch", f"Its sp lacks {' or '.join(right.permissions)}.")


@dataclass(frozen=True)
class Authenticator:
    account: Account
    service: Service

    def grant(self, scope: Scope, address: Address, query: Mapping[str, str], headers: Mapping[str, str]) -> Grant:
        if authorization := headers.get("authorization"):
            if authorization.partition(" ")[0].lower() != "sharedkey":
                return self.token_grant(authorization)
            path, users = scope["raw_path"].decode(), self.account.users
            user = sharedkey.check(self.account.name, users, scope["method"], path, query, headers, wall_time())
            return Grant(Caller(user), Rights(user, users))
        if "sig" in query:
            return self.sas_grant(scope, address, query)
        raise BlobError("NoAuthenticationInformation", "No container is public. Use the storage key, or a SAS.")

    def sas_grant(self, scope: Scope, address: Address, query: Mapping[str, str]) -> Grant:
        client = scope["client"][0] if scope.get("client") else ""
        name, users, scheme = self.account.name, self.account.users, scope["scheme"]
        signature = sas.check(name, users, address, query, scheme=scheme, client=client, now=wall_time())
        return Grant(Caller(signature.user, _SAS_SCOPE), Rights(signature.user, users), signature)

    def token_grant(self, authorization: str) -> Grant:
        scheme, _, token = authorization.partition(" ")
        if scheme.lower() != "bearer":
            raise BlobError("AuthenticationFailed", "Batchyard serves the SharedKey and Bearer schemes, and no other.")
        try:
            caller, holder = check_storage_token(token.strip(), self.service)
        except BatchError as error:
            raise BlobError("InvalidAuthenticationInfo", error.reason) from None
        return Grant(caller, Rights(caller.user, self.account.users, is_task=not holder.is_program))
