"""The account's application packages. Their zip files lie in storage, under their digests."""

import re

from batchyard.core.state import State
from batchyard.core.state.entities import Node
from batchyard.model.errors import BatchError
from batchyard.model.records import ApplicationRecord, Package
from batchyard.model.specs.files import SHIPPED_FOLDERS, PackageReference

# A shipped folder arrives a moment before its job does.
_UNUSED_FOLDERS_KEPT = 10


def add_version(state: State, application_id: str, version: str, digest: str, make_default: bool) -> None:
    """A version that exists is replaced. Nodes that have unpacked the pool's copy keep it until they restart."""
    name = application_id.lower()
    record = state.applications.setdefault(name, ApplicationRecord(id=application_id, versions={}))
    version = _spelling(record, version) or version
    if make_default or not record.versions:
        record.default_version = version
    record.versions[version] = digest
    if name == SHIPPED_FOLDERS:
        _drop_unused_folders(state, record)
    state.unit_of_work.save(record)
    _reconcile_holders(state)


def remove(state: State, application_id: str, version: str | None) -> None:
    name = application_id.lower()
    record = state.applications.get(name)
    if record is None:
        raise BatchError("ApplicationNotFound")
    known = None if version is None else _spelling(record, version)
    if version is not None and known is None:
        raise BatchError("ApplicationNotFound", f"{record.id} has no version {version}.")
    record.versions = {other: digest for other, digest in record.versions.items() if known not in (None, other)}
    if record.default_version == known:
        record.default_version = None
    if record.versions:
        state.unit_of_work.save(record)
    else:
        state.unit_of_work.delete(record)
        del state.applications[name]
    _reconcile_holders(state)


def digests(state: State) -> set[str]:
    """Those of the current versions, and those that a node may be about to download."""
    current = {digest for record in state.applications.values() for digest in record.versions.values()}
    return current | {copy.digest for node in state.nodes.values() if node.orders for copy in node.record.copies}


def resolve(state: State, references: tuple[PackageReference, ...]) -> tuple[Package, ...]:
    return tuple(_resolve(state, reference) for reference in references) if references else ()


def require(state: State, references: tuple[PackageReference, ...]) -> None:
    if problems := {each.application_id: each.problem for each in resolve(state, references) if each.problem}:
        raise BatchError("InvalidApplicationPackageReferences", values=problems)


def release_folder(state: State, reference: PackageReference | None) -> None:
    """A job no longer has this shipped folder, which goes unless another job does."""
    record = state.applications.get(SHIPPED_FOLDERS)
    if record is None or reference is None or reference.application_id.lower() != SHIPPED_FOLDERS:
        return
    if reference.version in record.versions and reference.version not in _folders_in_use(state):
        remove(state, SHIPPED_FOLDERS, reference.version)


def _folders_in_use(state: State) -> set[str | None]:
    return {job.spec.working_files.version for job in state.jobs.values() if job.spec.working_files}


def _drop_unused_folders(state: State, record: ApplicationRecord) -> None:
    in_use = _folders_in_use(state)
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
    record = state.applications.get(package.application_id.lower())
    return record is not None and record.versions.get(package.version) == package.digest


def _reconcile_holders(state: State) -> None:
    for node in state.nodes.values():
        if node.record.copies:
            state.mark_dirty(node)


def _resolve(state: State, reference: PackageReference) -> Package:
    name, asked = reference.application_id, reference.version
    variable = re.sub(r"[.\-#]", "_", f"AZ_BATCH_APP_PACKAGE_{name.lower()}" + (f"_{asked}" if asked else ""))
    record = state.applications.get(name.lower())
    if record is None:
        problem = f"There is no application {name}. Add it with `batchyard app add`."
    elif version := (_spelling(record, asked) if asked else record.default_version):
        return Package(application_id=name, variable=variable, version=version, digest=record.versions[version])
    else:
        problem = f"The application {name} has no {f'version {asked}' if asked else 'default version'}."
    return Package(application_id=name, variable=variable, problem=problem)


def _spelling(record: ApplicationRecord, version: str) -> str | None:
    return next((known for known in record.versions if known.lower() == version.lower()), None)
