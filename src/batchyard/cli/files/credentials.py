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
_MAY_BE_A_KEY = re.compile(r".*\.(pem|key|json)|id_[^.]*", re.DOTALL)
_PRIVATE_KEY = re.compile(rb"-----BEGIN [A-Z ]*PRIVATE KEY")
_MOST_SEARCHED = 64 * 1024
_LARGEST_ACCOUNT_FILE = 8 * 1024
_NAME = re.compile("|".join(map(fnmatch.translate, _NAMES)))


def holds_credentials(item: os.DirEntry[str]) -> bool:
    if item.path.endswith(_PATH_ENDS) or (_NAME.match(item.name) and not item.name.endswith(_SAMPLE_ENDS)):
        return True
    return bool(_MAY_BE_A_KEY.fullmatch(item.name)) and item.is_file() and _has_private_key(item)


def _has_private_key(item: os.DirEntry[str]) -> bool:
    is_json = item.name.endswith(".json")
    # A cloud's service account is a small JSON file. A large one is data, which may quote anything.
    if is_json and item.stat().st_size > _LARGEST_ACCOUNT_FILE:
        return False
    try:
        with open(item, "rb") as file:
            return bool(_PRIVATE_KEY.search(file.read(_MOST_SEARCHED)))
    except PermissionError:
        return not is_json
