"""Files of trusted authorities: the system's, those that an environment names, and the account's."""

import base64
import hashlib
import os
import re
import ssl
import struct
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

# Its authorities count beside the usual ones, whereas those of the others count in their place.
NODE_VARIABLE = "NODE_EXTRA_CA_CERTS"
# For OpenSSL and Go, Requests, curl, and Node.js.
VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", NODE_VARIABLE)
JAVA_OPTIONS = "JAVA_TOOL_OPTIONS"
# Java's usual one. A trust store holds no secret.
JAVA_PASSWORD = "changeit"

# Debian's and Alpine's, Red Hat's, SUSE's, and that of macOS. A Python from conda or uv knows none of them.
SYSTEM_FILES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
)
# What the name of a bundle begins with that a user's pasted variables wrote.
PASTED_PREFIX = "batchyard-trust-"
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----([A-Za-z0-9+/=\s]+)-----END CERTIFICATE-----")
_JAVA_SETTING = re.compile(r"""-Djavax\.net\.ssl\.trustStore(|Password)=(?:"([^"]*)"|'([^']*)'|(\S*))""")
_MOST_BYTES = 16 * 1024 * 1024
_KEYTOOL_SECONDS = 10


class Bundle(NamedTuple):
    pem: Path
    java: Path


class Bundles:
    """Keeps them in one directory, readable by all and named after their contents."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._known: dict[object, Bundle] = {}

    def provide(self, authority: str, environment: Mapping[str, str], cwd: str) -> Bundle:
        """Raises OSError. A named file that cannot be read adds nothing."""
        # Every command and agent imports this module, and few come here.
        import certifi

        named = [environment.get(name, "") for name in VARIABLES] + environment.get("SSL_CERT_DIR", "").split(":")
        system = (ssl.get_default_verify_paths().openssl_cafile, *SYSTEM_FILES, certifi.where())
        files = list(_files([*system, *(os.path.join(cwd, path) for path in named if path)]))
        java = {
            match[1]: match[match.lastindex or 0] for match in _JAVA_SETTING.finditer(environment.get(JAVA_OPTIONS, ""))
        }
        stores = list(_files([os.path.join(cwd, java[""])])) if java.get("") else []
        key = authority, java.get("Password"), *map(_version, files + stores)
        if key not in self._known:
            texts = [*map(_read, files), *(_list_java_store(store, java.get("Password")) for store in stores)]
            self._known[key] = self._write(_certificates([*texts, authority.encode()]))
        return self._known[key]

    def _write(self, certificates: list[bytes]) -> Bundle:
        name = hashlib.sha256(b"".join(certificates)).hexdigest()[:16]
        bundle = Bundle(self._directory / f"{name}.pem", self._directory / f"{name}.jks")
        self._directory.mkdir(exist_ok=True)
        self._directory.chmod(0o755)
        pem = "".join(map(ssl.DER_cert_to_PEM_cert, certificates)).encode()
        for path, content in zip(bundle, (pem, _java_store(certificates)), strict=True):
            # Programs may be reading an earlier copy.
            draft = path.with_suffix(".new")
            draft.write_bytes(content)
            draft.chmod(0o644)
            draft.replace(path)
        return bundle


def without_named_files(environment: Mapping[str, str]) -> dict[str, str]:
    """Less all that would lead `Bundles.provide` to a file."""
    kept = {name: value for name, value in environment.items() if name not in (*VARIABLES, "SSL_CERT_DIR")}
    if _JAVA_SETTING.search(kept.get(JAVA_OPTIONS, "")):
        del kept[JAVA_OPTIONS]
    return kept


def _files(paths: Iterable[str]) -> Iterator[str]:
    for path in paths:
        if os.path.isfile(path):
            yield path
        else:
            with suppress(OSError), os.scandir(path) as entries:
                yield from sorted(entry.path for entry in entries if entry.is_file())


def _version(path: str) -> tuple[str, int, int]:
    status = os.stat(path)
    return path, status.st_size, status.st_mtime_ns


def _read(path: str) -> bytes:
    # A task could have put a pipe there, which must not hold up its agent.
    with suppress(OSError), open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        return file.read(_MOST_BYTES) or b""
    return b""


def _list_java_store(path: str, password: str | None) -> bytes:
    # Every command that finds its server by variables loads this module.
    import subprocess

    command = ["keytool", "-list", "-rfc", "-keystore", path, *(("-storepass:env", "PASSWORD") if password else ())]
    environment = {"PATH": os.environ.get("PATH", os.defpath), "PASSWORD": password or ""}
    with suppress(OSError, subprocess.TimeoutExpired):
        return subprocess.run(command, input=b"", capture_output=True, env=environment, timeout=_KEYTOOL_SECONDS).stdout
    return b""


def _certificates(texts: Iterable[bytes]) -> list[bytes]:
    """Each once, and none that is damaged, for which OpenSSL and Java would refuse the whole file."""
    judge, sound = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), []
    for encoded in dict.fromkeys(b"".join(found.split()) for text in texts for found in _CERTIFICATE.findall(text)):
        with suppress(ValueError, ssl.SSLError):
            judge.load_verify_locations(cadata=(certificate := base64.b64decode(encoded)))
            sound.append(certificate)
    return sound


def _java_store(certificates: list[bytes]) -> bytes:
    """In the JKS format, which every Java reads, and which takes no cryptography to write."""
    content = struct.pack(">III", 0xFEEDFEED, 2, len(certificates))
    for number, certificate in enumerate(certificates):
        alias = str(number).encode()
        content += struct.pack(f">IH{len(alias)}sQH5sI", 2, len(alias), alias, 0, 5, b"X.509", len(certificate))
        content += certificate
    sealed = JAVA_PASSWORD.encode("utf-16-be") + b"Mighty Aphrodite" + content
    return content + hashlib.sha1(sealed, usedforsecurity=False).digest()
