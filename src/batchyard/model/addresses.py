"""Network addresses as text, in which an IPv6 host stands in brackets."""

import ipaddress


def join_host_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def split_host_port(address: str) -> tuple[str, str]:
    """Undoes `join_host_port`. It checks nothing, so it is not for what a user typed."""
    host, _, port = address.rpartition(":")
    return host.strip("[]"), port


def is_local(host: str) -> bool:
    """Whether a proxy would take the host for its own machine."""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    return address.is_loopback or address.is_unspecified
