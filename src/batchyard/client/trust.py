"""How the trust in a server's own authority travels in variables, and how other programs come to share it."""

import base64
import os
import shlex
import ssl

from batchyard.client.errors import SettingsError
from batchyard.host.tls import certificates_in
from batchyard.intercept.bundles import PASTED_PREFIX, SYSTEM_FILES, VARIABLES

CERTIFICATE = "BATCHYARD_CERTIFICATE"
_BUNDLE = "BATCHYARD_BUNDLE"

# Writes a bundle and prints its path. It runs where the variables are pasted, which may have no Batchyard.
# The authorities are the system's, those that the variables name already, and the server's, each once.
_SCRIPT = " ".join(
    (
        'd="${XDG_CACHE_HOME:-$HOME/.cache}/batchyard";',
        'mkdir -p "$d" && t=$(mktemp "$d/new.XXXXXX") && {',
        "for f in",
        *SYSTEM_FILES,
        *(f'"${name}"' for name in VARIABLES),
        '; do [ -f "$f" ] && cat "$f"; echo; done;',
        f'for c in $(echo "${CERTIFICATE}" | tr , " "); do echo "-----BEGIN CERTIFICATE-----";',
        'echo "$c" | fold -w 64; echo "-----END CERTIFICATE-----"; done; } |',
        'awk "/-BEGIN /{c=x} {c=c \\$0 RS} /-END CERT/&&!seen[c]++{print c}" >"$t" &&',
        f'f="$d/{PASTED_PREFIX}$(cksum <"$t" | tr " " -).pem" && chmod 644 "$t" && mv "$t" "$f" &&',
        'echo "$f"',
    )
)


def encode(authority: str) -> str:
    """PEM as one word, which survives a chat window and any file of variables."""
    return ",".join(base64.b64encode(ssl.PEM_cert_to_DER_cert(pem)).decode() for pem in certificates_in(authority))


def decode(value: str) -> str:
    try:
        certificates = [base64.b64decode(word, validate=True) for word in value.split(",")] if value else []
        for certificate in certificates:
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=certificate)
    except (ValueError, ssl.SSLError):
        raise SettingsError(f"{CERTIFICATE} does not hold a whole certificate; paste the variables again") from None
    return "".join(map(ssl.DER_cert_to_PEM_cert, certificates))


def bundle_exports() -> list[str]:
    """Lines for a shell in which CERTIFICATE is set, after which Python, az, curl, Go and Node.js trust the server."""
    # If no bundle can be written, the shell has said why, and the variables keep their values.
    settings = (f'{name}="${{{_BUNDLE}:-${name}}}"' for name in VARIABLES)
    return [f'export {_BUNDLE}="$(sh -c {shlex.quote(_SCRIPT)})"', f"export {' '.join(settings)}"]


def bundle_variables(authority: str) -> dict[str, str]:
    """What those lines would set on this machine."""
    import subprocess

    environment = {**os.environ, "PATH": os.defpath, CERTIFICATE: encode(authority)}
    result = subprocess.run(["/bin/sh", "-c", _SCRIPT], env=environment, capture_output=True, check=False)
    if result.returncode:
        raise SettingsError(f"cannot write a bundle of authorities: {os.fsdecode(result.stderr).strip()}")
    return dict.fromkeys(VARIABLES, os.fsdecode(result.stdout).removesuffix("\n"))
