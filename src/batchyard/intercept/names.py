"""The host names under which Azure would serve an account, and the route by which the server takes calls for them."""

import re

# GET gives the authority's certificate. After the reply to POST ?host=NAME, the connection carries TLS for that name.
TUNNEL_ROUTE = "/batchyard/v1/intercept"
MANAGEMENT_HOST = "management.azure.com"
BATCH_DOMAIN = "batch.azure.com"
# The variable that holds the earlier values of those that interception changed, as JSON.
MARK = "BATCHYARD_INTERCEPTED"


def blob_host(account: str) -> str:
    return f"{account.lower()}.blob.core.windows.net"


def batch_host(account: str) -> str:
    """One of many, as any region will do."""
    return f"{account.lower()}.local.{BATCH_DOMAIN}"


def is_own(host: str, account: str) -> bool:
    """`host` is in lower case."""
    in_any_region = rf"{re.escape(account.lower())}\.[a-z0-9-]{{1,63}}\.{re.escape(BATCH_DOMAIN)}"
    return host in (blob_host(account), MANAGEMENT_HOST) or re.fullmatch(in_any_region, host) is not None
