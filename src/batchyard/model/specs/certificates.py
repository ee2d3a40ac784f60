"""What clients write about certificates. They are recorded only, and never reach a node."""

from enum import StrEnum
from typing import Annotated

from batchyard.model.specs.fields import Name, at_most
from batchyard.model.specs.wire import Spec


class CertificateFormat(StrEnum):
    PFX = "pfx"
    CER = "cer"


class CertificateSpec(Spec, frozen=True, kw_only=True):
    ignored = frozenset({"password"})

    thumbprint: Annotated[Name, at_most(128)]
    thumbprint_algorithm: Annotated[Name, at_most(16)]
    data: Annotated[Name, at_most(16 * 1024)]
    certificate_format: CertificateFormat = CertificateFormat.PFX


def certificate_name(algorithm: str, thumbprint: str) -> str:
    return f"{algorithm}-{thumbprint}".lower()
