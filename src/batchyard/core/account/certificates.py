"""The account's certificates, which are recorded only."""

from batchyard.core.account import ownership
from batchyard.core.state import State
from batchyard.model.errors import BatchError
from batchyard.model.records import ADMIN, CertificateRecord, CertificateState, Detail, Failure
from batchyard.model.specs.certificates import CertificateFormat, CertificateSpec, certificate_name
from batchyard.model.specs.pools import CertificateReference


def add_certificate(state: State, spec: CertificateSpec, owner: int = ADMIN) -> None:
    name = certificate_name(spec.thumbprint_algorithm, spec.thumbprint)
    if name in state.certificates:
        raise BatchError("CertificateExists")
    state.certificates[name] = CertificateRecord(
        thumbprint=spec.thumbprint,
        thumbprint_algorithm=spec.thumbprint_algorithm,
        state=CertificateState.ACTIVE,
        state_time=state.now,
        public_data=spec.data if spec.certificate_format is CertificateFormat.CER else None,
        owner=owner,
    )
    state.unit_of_work.save(state.certificates[name])


def delete_certificate(state: State, algorithm: str, thumbprint: str) -> None:
    name = _existing(state, algorithm, thumbprint)
    users = [pool.spec.id for pool in state.pools.values() if name in map(_name, pool.spec.certificate_references)]
    if users:
        details = (Detail(name="Pools", value=", ".join(users)),)
        error = Failure(
            code="PoolsReferencingCertificate", message="Pools still name the certificate.", details=details
        )
        _move(state, name, CertificateState.DELETE_FAILED, error)
    else:
        state.unit_of_work.delete(state.certificates.pop(name))


def cancel_deletion(state: State, algorithm: str, thumbprint: str) -> None:
    name = _existing(state, algorithm, thumbprint)
    if state.certificates[name].state is CertificateState.ACTIVE:
        raise BatchError("CertificateStateActive")
    _move(state, name, CertificateState.ACTIVE, None)


def require(state: State, references: tuple[CertificateReference, ...], user: int) -> None:
    for reference in references:
        record = state.certificates.get(_name(reference))
        if record is None or not ownership.may_use(state, user, record.owner):
            raise BatchError("InvalidCertificateReferences", values={"Thumbprint": reference.thumbprint})


def _name(reference: CertificateReference) -> str:
    return certificate_name(reference.thumbprint_algorithm, reference.thumbprint)


def _existing(state: State, algorithm: str, thumbprint: str) -> str:
    name = certificate_name(algorithm, thumbprint)
    if name not in state.certificates:
        raise BatchError("CertificateNotFound")
    return name


def _move(state: State, name: str, new_state: CertificateState, error: Failure | None) -> None:
    record = state.certificates[name]
    state.unit_of_work.save(record)
    record.previous_state, record.previous_state_time = record.state, record.state_time
    record.state, record.state_time, record.delete_error = new_state, state.now, error
