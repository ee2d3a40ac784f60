"""Recognises the files and folders in which well-known tools keep keys, tokens and passwords."""

import fnmatch
import os
import re

_NAMES = (
    *(".ssh", ".gnupg", ".password-store", "id_rsa", "id_dsa", "id_ecdsa", "id_ed25519", "*.p12", "*.pfx"),
    *(".aws", ".azure", ".kube", ".oci", ".boto", ".s3cfg", ".vault-token", ".databrickscfg", "kaggle.json"),
    *(".netrc", "_netrc", ".git-credentials", ".pypirc", ".npmrc", ".pgpass", ".my.cnf"),
    *("*.env", ".env.*", ".envrc", ".bash_history", ".zsh_history"),
)
_PATH_ENDS = (
    *("/.config/gcloud", "/.config/gh", "/.config/rclone", "/.docker/config.json", "/.streamlit/secrets.toml"),
    *("/huggingface/token", "/huggingface/stored_tokens", "/.huggingface/token"),
    *("/.cargo/credentials", "/.cargo/credentials.toml", "/.terraform.d/credentials.tfrc.json"),
    *("/.local/share/keyrings", "/.local/share/batchyard"),
)
# These show which variables to set, and are meant to be shared.
_SAMPLE_ENDS = (".example", ".sample", ".template", ".dist")
# Such a file is as likely to hold certificates or data, so its text decides.
_KEY_ENDS = (".pem", ".key")
_MOST_SEARCHED = 64 * 1024
_NAME = re.compile("|".join(map(fnmatch.translate, _NAMES)))


def holds_credentials(item: os.DirEntry[str]) -> bool:
    if item.name.endswith(_KEY_ENDS) and item.is_file():
        try:
            with open(item, "rb") as file:
                return b"PRIVATE KEY" in file.read(_MOST_SEARCHED)
        except PermissionError:
            return True
    return item.path.endswith(_PATH_ENDS) or bool(_NAME.match(item.name) and not item.name.endswith(_SAMPLE_ENDS))
