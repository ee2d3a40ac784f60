"""The variables that send a program through the proxy, and the way back to those that it had."""

import json
from collections.abc import Mapping
from contextlib import suppress

import msgspec

from batchyard.intercept import names
from batchyard.intercept.bundles import JAVA_OPTIONS, JAVA_PASSWORD, VARIABLES, Bundle
from batchyard.intercept.names import MARK
from batchyard.model.identity import TOKEN_ROUTE

PASSWORD = "IDENTITY_HEADER"

_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_OTHER_PROXIES = ("http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY")


def setting(environment: Mapping[str, str], name: str) -> str:
    """Of a proxy variable, whose spelling in lower case comes first."""
    return environment.get(name) or environment.get(name.upper(), "")


def exemptions(environment: Mapping[str, str]) -> list[str]:
    return setting(environment, "no_proxy").replace(",", " ").split()


def redirection(
    environment: Mapping[str, str], account: str, port: int, password: str, bundle: Bundle
) -> dict[str, str]:
    """What to set on top of `environment`."""
    # The proxy honours those that are taken out here, for every host but the account's.
    direct = [entry for entry in exemptions(environment) if not _covers_account(entry, account)]
    java = (
        f"-Dhttps.proxyHost=127.0.0.1 -Dhttps.proxyPort={port} -Djava.net.useSystemProxies=true "
        f'-Djavax.net.ssl.trustStore="{bundle.java}" -Djavax.net.ssl.trustStoreType=JKS '
        f"-Djavax.net.ssl.trustStorePassword={JAVA_PASSWORD}"
    )
    changes = {
        **dict.fromkeys(("https_proxy", "HTTPS_PROXY"), f"http://batchyard:{password}@127.0.0.1:{port}"),
        **dict.fromkeys(("no_proxy", "NO_PROXY"), ",".join(dict.fromkeys((*direct, *_LOOPBACK)))),
        **dict.fromkeys(VARIABLES, str(bundle.pem)),
        JAVA_OPTIONS: f"{environment.get(JAVA_OPTIONS, '')} {java}".lstrip(),
        "IDENTITY_ENDPOINT": f"http://127.0.0.1:{port}{TOKEN_ROUTE}",
        PASSWORD: password,
    }
    if "*" in exemptions(environment):
        changes |= {name: "" for name in _OTHER_PROXIES if name in environment}
    return changes | {MARK: json.dumps({name: environment.get(name) for name in changes})}


def without_interception(environment: Mapping[str, str]) -> dict[str, str]:
    earlier: dict[str, str | None] = {}
    with suppress(msgspec.DecodeError, UnicodeError):
        earlier = msgspec.json.decode(environment.get(MARK, "{}"), type=dict[str, str | None])
    return {name: value for name, value in {**environment, **earlier, MARK: None}.items() if value is not None}


def _covers_account(entry: str, account: str) -> bool:
    """By the widest reading, that of Requests, for which an entry is any ending of a name."""
    ending = entry.lower().removesuffix(":443").lstrip("*.")
    hosts = names.blob_host(account), names.batch_host(account), names.MANAGEMENT_HOST
    in_region = names.is_own(ending, account) or names.is_own(f"{account.lower()}.{ending}", account)
    return in_region or any(host.endswith(ending) for host in hosts)
