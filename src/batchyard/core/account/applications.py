"""The account's application packages. Their zip files lie in storage, under their digests.

Users share one set of names, except that each has their own application of shipped folders.
"""

import re

from msgspec.structs import replace

from batchyard.core.state import State
from batchyard.core.state.compute import Node
from batchyard.model.errors import BatchError
from batchyard.model.records import ADMIN, ApplicationRecord, Package
from batchyard.model.specs.files import SHIPPED_FOLDERS, PackageReference

# A shipped folder arrives a moment before its job does.
_UNUSED_FOLDERS_KEPT = 10


def add_version(
    state: State, application_id: str, version: str, digest: str, make_default: bool, user: int = ADMIN
) -> None:
    """A version that exists is replaced. Nodes that have unpacked the pool's copy keep it until they restart."""
    stored_id = _stored_id(application_id, user)
    record = state.applications.setdefault(stored_id.lower(), ApplicationRecord(id=stored_id, versions={}, owner=user))
    _check_owner(state, record, user)
    version = _spelling(record, version) or version
    if make_default or not record.versions:
        record.default_version = version
    record.versions[version] = digest
    if _is_shipped(application_id):
        _drop_unused_folders(state, record)
    state.unit_of_work.save(record)
    _reconcile_holders(state)


def remove(state: State, application_id: str, version: str | None, user: int = ADMIN) -> None:
    record = _find(state, application_id, user)
    known = None if version is None else _spelling(record, version)
    if version is not None and known is None:
        raise BatchError("ApplicationNotFound", f"{_shown(record).id} has no version {version}.")
    record.versions = {other: digest for other, digest in record.versions.items() if known not in (None, other)}
    if record.default_version == known:
        record.default_version = None
    if record.versions:
        state.unit_of_work.save(record)
    else:
        state.unit_of_work.delete(record)
        del state.applications[record.id.lower()]
    _reconcile_holders(state)


def get(state: State, application_id: str, user: int) -> ApplicationRecord:
    return _shown(_find(state, application_id, user))


def listed_for(state: State, user: int) -> list[ApplicationRecord]:
    """In the order of their ids."""
    own, is_admin = _stored_id(SHIPPED_FOLDERS, user), state.users[user].is_admin
    shown = (
        _shown(record)
        for name, record in state.applications.items()
        if (name == own if _is_shipped(_shown_id(name)) else is_admin or record.owner == user)
    )
    return sorted(shown, key=lambda record: record.id.lower())


def has_digest(state: State, user: int, digest: str) -> bool:
    return any(digest in record.versions.values() for record in state.applications.values() if record.owner == user)


def digests(state: State) -> set[str]:
    """Those of the current versions, and those that a node may be about to download."""
    current = {digest for record in state.applications.values() for digest in record.versions.values()}
    return current | {copy.digest for node in state.nodes.values() if node.orders for copy in node.record.copies}


def resolve(state: State, references: tuple[PackageReference, ...], owner: int) -> tuple[Package, ...]:
    """For a job or pool of this owner."""
    return tuple(_resolve(state, reference, owner) for reference in references) if references else ()


def require(state: State, references: tuple[PackageReference, ...], owner: int) -> None:
    if problems := {each.application_id: each.problem for each in resolve(state, references, owner) if each.problem}:
        raise BatchError("InvalidApplicationPackageReferences", values=problems)


def release_folder(state: State, reference: PackageReference | None, owner: int) -> None:
    """A job no longer has this shipped folder, which goes unless another of its owner's does."""
    record = state.applications.get(_stored_id(SHIPPED_FOLDERS, owner))
    if record is None or reference is None or not _is_shipped(reference.application_id):
        return
    if reference.version in record.versions and not _folders_in_use(state, owner, [reference.version]):
        remove(state, SHIPPED_FOLDERS, reference.version, owner)


def _folders_in_use(state: State, owner: int, versions: list[str]) -> set[str]:
    jobs = (job for job in state.jobs.values() if job.record.owner == owner)
    held = {job.spec.working_files.version for job in jobs if job.spec.working_files}
    stored = state.unit_of_work.unflushed.folders_in_use(owner, versions, state.known_jobs)
    return stored | {version for version in versions if version in held}


def _drop_unused_folders(state: State, record: ApplicationRecord) -> None:
    in_use = _folders_in_use(state, record.owner, list(record.versions))
    unused = [version for version in record.versions if version not in in_use]
    for version in unused[:-_UNUSED_FOLDERS_KEPT]:
        del record.versions[version]
    record.default_version = None


def note_copies(state: State, node: Node, packages: tuple[Package, ...]) -> None:
    known = {copy.directory for copy in node.record.copies}
    if new := {each.directory: each for each in packages if each.digest and each.directory not in known}:
        node.record.copies += tuple(new.values())
        state.save_and_mark(node)


def take_stale_copies(state: State, node: Node, application: str | None = None) -> list[Package]:
    """Those whose version was replaced or removed, unless the node booted with them."""
    of_pool = {package.directory for package in node.record.packages}
    copies = (copy for copy in node.record.copies if application in (None, copy.application_id.lower()))
    stale = [copy for copy in copies if copy.directory not in of_pool and not _is_current(state, copy)]
    if stale:
        node.record.copies = tuple(copy for copy in node.record.copies if copy not in stale)
        state.save_and_mark(node)
    return stale


def _is_current(state: State, package: Package) -> bool:
    record = state.applications.get(_stored_id(package.application_id, package.owner).lower())
    return record is not None and record.versions.get(package.version) == package.digest


def _reconcile_holders(state: State) -> None:
    for node in state.nodes.values():
        if node.record.copies:
            state.mark_dirty(node)


def _resolve(state: State, reference: PackageReference, owner: int) -> Package:
    name, asked = reference.application_id, reference.version
    variable = re.sub(r"[.\-#]", "_", f"AZ_BATCH_APP_PACKAGE_{name.lower()}" + (f"_{asked}" if asked else ""))
    record = state.applications.get(_stored_id(name, owner).lower())
    if _is_shipped(name) and len(state.users) > 1 and not (record and _spelling(record, asked or "")):
        problem = f"{state.users[owner].name} has shipped no folder {asked}, and a job takes only its owner's."
    elif record is None:
        problem = f"There is no application {name}. Add it with `batchyard app add`."
    elif not state.users[owner].shares_files_with(state.users[record.owner]):
        problem = f"The application {name} belongs to {state.users[record.owner].name}."
    elif version := (_spelling(record, asked) if asked else record.default_version):
        digest = record.versions[version]
        return Package(application_id=name, variable=variable, version=version, digest=digest, owner=record.owner)
    else:
        problem = f"The application {name} has no {f'version {asked}' if asked else 'default version'}."
    return Package(application_id=name, variable=variable, problem=problem)


def _is_shipped(application_id: str) -> bool:
    return application_id.lower() == SHIPPED_FOLDERS


def _stored_id(application_id: str, user: int) -> str:
    """No application that a client adds has a slash in its id."""
    return f"{SHIPPED_FOLDERS}/{user}" if _is_shipped(application_id) and user != ADMIN else application_id


def _shown_id(stored_id: str) -> str:
    return stored_id.partition("/")[0]


def _shown(record: ApplicationRecord) -> ApplicationRecord:
    return replace(record, id=_shown_id(record.id), versions=dict(record.versions))


def _find(state: State, application_id: str, user: int) -> ApplicationRecord:
    record = state.applications.get(_stored_id(application_id, user).lower())
    if record is None or "/" in application_id:
        raise BatchError("ApplicationNotFound")
    _check_owner(state, record, user)
    return record


def _check_owner(state: State, record: ApplicationRecord, user: int) -> None:
    if record.owner != user and not state.users[user].is_admin:
        raise BatchError("Forbidden", f"The application {record.id} belongs to {state.users[record.owner].name}.")


def _spelling(record: ApplicationRecord, version: str) -> str | None:
    return next((known for known in record.versions if known.lower() == version.lower()), None)
