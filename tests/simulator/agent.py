"""An agent that keeps the protocol of model/protocol/messages.py, with processes that end only when told to."""

from itertools import count, islice

from msgspec.structs import replace

from batchyard.model.protocol.directories import Delivery
from batchyard.model.protocol.messages import (
    PROTOCOL_VERSION,
    BarriersReported,
    Boot,
    Booted,
    Clear,
    Cleared,
    Collect,
    Confirm,
    DiskChanged,
    ErrorReported,
    FindPorts,
    Finished,
    Hello,
    Launch,
    Measure,
    Measured,
    Parcel,
    PortsFound,
    Prefetch,
    Probe,
    Probed,
    Recall,
    Resync,
    Returned,
    Save,
    SendGangStatus,
    Stop,
    Store,
    Upload,
    Uploaded,
    Vacating,
    Welcome,
)
from batchyard.model.records import OUT_OF_MEMORY, Detail, Failure, FileTally, LastOutput
from batchyard.model.specs.runs import HostCheck, SubmittedFolder, Submitter
from batchyard.model.usage import Usage
from tests.simulator.parts import Link, Process, host_metrics_at

KILLED = 137
SUBMITTER = Submitter(
    uid="1000",
    user="ada",
    folder=SubmittedFolder(path="/project", kernel="boot", device="1", inode="2"),
    hosts=(HostCheck(host_id="workstation", inode="2"),),
)
PEER_LOST = "RuntimeError: [gloo/transport/tcp/pair.cc:534] Connection closed by peer [127.0.0.1]:4000"
_FIRST_PORT = 4000
_REFUSED = Failure(code="DiskFull", message="The machine refused the order.")
_NOT_UPLOADED = Failure(code="FileUploadMiscError", message="The files could not be uploaded.")
_SHORTAGE = Failure(code="DiskFull", message="Only 1 MB is free.")
_USAGE = Usage(wall_time=3, user_time=1, peak_memory=5)


class Agent:
    """`witness` hears of all that really happens here. `refuses` decides whether an order fails."""

    def __init__(self, name, clock, witness, refuses):
        self.name = name
        self.address = f"{name}.test"
        self.host, self.labels, self.vm_sizes = "", {}, ()
        self.gpus = ()
        self.memory = 0
        self.cores = 2
        self.host_id, self.uid = SUBMITTER.hosts[0].host_id, int(SUBMITTER.uid)
        self.kernel, self.synced_by = "", ""
        # The private directories that hold files, as job, task and generation; and whether a launch writes any.
        self.private = set()
        # Those of them with files that storage lacks.
        self.unsaved = set()
        self.writes_files = lambda launch: True
        # Whether its outputs fit in a parcel.
        self.writes_little = lambda launch: False
        self.link = None
        # By port, the node (or the Clear that is freeing it) and the directory.
        self.leases = {}
        self.processes = {}
        self.uploads = {}
        self.shortage = None
        self.may_leave = False
        # By node, the directories that launches have made.
        self.disk = {}
        self.unconfirmed = {}
        self.history = []
        self._clock, self._witness, self._refuses = clock, witness, refuses
        self.prefetched = []
        self._clears = {}
        self._outputs = {}
        self._boots = self._sessions = 0
        self._welcomed = False

    @property
    def running(self):
        return [process for process in self.processes.values() if not process.lingers]

    @property
    def workers(self):
        """The processes that can be expected to end by themselves."""
        return [process for process in self.running if process.launch.coordinator_config is None]

    @property
    def services(self):
        return [process for process in self.running if process.launch.coordinator_config is not None]

    @property
    def dying(self):
        return [process for process in self.processes.values() if process.dying]

    def connect(self):
        self.link = Link()
        self._say_hello()

    def obey(self, commands):
        for command in commands:
            if isinstance(command, Resync):
                self._say_hello()
            elif isinstance(command, Welcome):
                self._welcomed |= command.session == str(self._sessions)
            elif self._welcomed:
                self._carry_out(command)

    def end(self, process, exit_code=0, *, linger=False, stderr="", out_of_memory=False, failure=None):
        """Let a process exit, or die if it was told to."""
        order = process.launch.order
        successor = None
        if not process.lingers:
            if shipping := self._witness.shipping:
                shipping.write(process.launch)
                shipping.finish(self, order)
            exit_code = KILLED if process.dying and not process.has_grace else exit_code
            result = self._result(
                Finished, order, process.start_time, exit_code=exit_code, stopped=process.dying, usage=_USAGE
            )
            result = replace(result, stderr_tail=stderr if exit_code or process.dying else "")
            if out_of_memory:
                result = replace(result, exit_code=KILLED, failure=_out_of_memory(process.launch))
                exit_code = KILLED
            if failure is not None:
                result, exit_code = replace(result, exit_code=None, failure=failure), None
            has_files = _private(process.launch) in self.private
            result = replace(result, left_nothing=process.launch.private is not None and not has_files)
            if has_files and result.has_succeeded and process.launch.outputs is not None:
                result = replace(result, parcel=_parcel(process.launch) if self.writes_little(process.launch) else None)
            successor = self._successor(process.launch) if exit_code == 0 and (result.parcel or not has_files) else None
            self._report(replace(result, successor=successor and successor.order))
        process.lingers = linger and process.launch.may_linger and not process.dying
        if not process.lingers:
            del self.processes[order]
            self._finish_clears()
        if successor is not None:
            self._launch(successor)

    def end_upload(self, order, *, fails=False, stopped=False):
        upload = self.uploads.pop(order)
        if isinstance(upload, Save):
            if not (fails or stopped):
                self.unsaved.discard(_private(upload))
            self._finish(Uploaded, order, self._clock(), failure=_NOT_UPLOADED if fails else None, stopped=stopped)
            return
        if isinstance(upload, Store):
            self._end_storing(upload, is_stored=not (fails or stopped))
            return
        launch = upload.launch
        has_failed = not stopped and (fails or launch.directory not in self.disk.get(launch.node_id, ()))
        files = None
        if isinstance(upload, Collect) and not stopped:
            written = int(_private(launch) in self.private)
            files = FileTally(outputs=written) if upload.patterns and not has_failed else FileTally(left=written)
        if is_complete := files is not None and not files.left and launch.private.local_ranks == (launch.private.rank,):
            self.unsaved.discard(_private(launch))
        failure = _NOT_UPLOADED if has_failed else None
        self._finish(
            Uploaded, order, self._clock(), failure=failure, stopped=stopped, files=files, is_complete=is_complete
        )

    def _end_storing(self, store, *, is_stored):
        """This stands in for the server's own worker, whose answer is never repeated."""
        answer = self._result(Uploaded, store.order, self._clock(), stopped=True)
        if is_stored:
            answer, sent = store.parcel.answer(store.order, self._clock()), store.parcel.delivery
            self.unsaved.discard((self._witness.orders[store.order].job, sent.task, sent.generation))
        self._witness.finished(answer)
        self._announce(answer)

    def discard(self, discard):
        self.private = {
            (job, task, generation)
            for job, task, generation in self.private
            if job != discard.job
            or (discard.task is not None and (task != discard.task or generation >= discard.generation))
        }
        self.unsaved &= self.private

    def fill_disk(self, *, full):
        self.shortage = _SHORTAGE if full else None
        self._announce(DiskChanged(shortage=self.shortage))

    def write(self, process, line=""):
        self._outputs[process.launch.node_id, process.launch.directory] = LastOutput(time=self._clock(), line=line)
        if shipping := self._witness.shipping:
            shipping.write(process.launch)

    def report_barriers(self, service, barriers):
        self._witness.gangs.barriers_reported(service.launch.order, barriers)
        self._send(BarriersReported(order=service.launch.order, barriers=barriers))

    def complain(self, service, error_report):
        self._witness.gangs.error_reported(service.launch.order, error_report)
        if error_report.fatal or not (service.error_report and service.error_report.fatal):
            service.error_report = error_report
        self._send(ErrorReported(order=service.launch.order, error_report=error_report))

    def give_back(self, chosen=lambda waiting: True):
        orders = [waiting.launch.order for waiting in self.prefetched if chosen(waiting)]
        self.prefetched = [waiting for waiting in self.prefetched if not chosen(waiting)]
        if orders:
            self._announce(Returned(orders=orders))

    def _successor(self, ended):
        oldest = next((waiting for waiting in self.prefetched if waiting.launch.node_id == ended.node_id), None)
        if oldest is None or oldest.prefetch_key != ended.prefetch_key:
            return None
        self.prefetched.remove(oldest)
        return oldest.launch

    def restart(self, *, cleanly):
        """Give way to a new agent. Only a clean stop leaves results for the processes that it ends."""
        assert self.link is None
        self.prefetched = []
        for process in list(self.processes.values()) if cleanly else ():
            process.dying = True
            self.end(process)
        for order in list(self.uploads) if cleanly else ():
            self.end_upload(order, stopped=True)
        self.processes.clear()
        self.uploads.clear()
        self._clears.clear()
        self.leases.clear()
        self._boots += 1
        if shipping := self._witness.shipping:
            shipping.restart(self)

    def start_kernel(self, kernel, *, is_synced):
        """Before a `restart`. Files that were not synced may have lost their contents."""
        self.kernel, self.synced_by = kernel, str(self._boots - (not is_synced))
        for node_id in () if is_synced else self.disk:
            self._witness.lost(node_id)

    def lose(self, node_id):
        """Someone removes a node's directory. Its processes, if it has any, go on."""
        del self.disk[node_id]
        self._witness.lost(node_id)

    def _say_hello(self):
        self._sessions += 1
        for order in [order for order, upload in self.uploads.items() if isinstance(upload, Store)]:
            del self.uploads[order]
        self.prefetched = []
        self._welcomed = False
        hello = Hello(
            version=PROTOCOL_VERSION,
            boot=str(self._boots),
            session=str(self._sessions),
            address=self.address,
            nodes=list(self.disk),
            unfinished=self._unfinished(),
            finished=list(self.unconfirmed.values()),
            error_reports=tuple(
                ErrorReported(order=s.launch.order, error_report=s.error_report)
                for s in self.services
                if s.error_report
            ),
            host=self.host,
            labels=self.labels,
            vm_sizes=self.vm_sizes,
            gpus=self.gpus,
            shortage=self.shortage,
            cores=self.cores,
            memory=self.memory,
            host_id=self.host_id,
            uid=self.uid,
            kernel=self.kernel,
            synced_by=self.synced_by,
        )
        self.link.reports.append([hello])

    def _unfinished(self):
        return [process.launch.order for process in self.running] + [*self._clears, *self.uploads]

    def _obey_stop(self, command):
        if (process := self.processes.get(command.order)) and not process.lingers:
            process.has_grace = command.graceful and (process.has_grace or not process.dying)
            process.dying = True
        elif command.order in self.uploads:
            self.end_upload(command.order, stopped=True)
        self.give_back(lambda waiting: waiting.launch.order == command.order)

    def _carry_out(self, command):
        if isinstance(command, Confirm):
            for order in command.orders:
                self.unconfirmed.pop(order, None)
        elif isinstance(command, Stop):
            self._obey_stop(command)
        elif isinstance(command, Vacating):
            self.may_leave = command.is_done
        elif isinstance(command, Measure):
            self._announce(Measured(host_metrics=host_metrics_at(self._clock())))
        elif isinstance(command, SendGangStatus):
            if process := self.processes.get(command.order):
                process.gang_status = command.gang_status
        elif isinstance(command, Prefetch):
            self.prefetched.append(command)
        elif isinstance(command, Recall):
            self.give_back(lambda waiting: waiting.launch.node_id == command.node_id)
        elif command.order not in self.unconfirmed and command.order not in self._unfinished():
            ways = {
                Boot: self._boot,
                Launch: self._launch,
                Clear: self._clear,
                FindPorts: self._lease,
                Probe: self._probe,
                Upload: self._upload,
                Collect: self._upload,
                Store: self._upload,
                Save: self._save,
            }
            ways[type(command)](command)

    def _boot(self, boot):
        failure = _REFUSED if self._refuses() or _lacks_a_package(boot) else None
        if failure is None:
            self.disk.setdefault(boot.node_id, set())
        self._witness.booted(boot.node_id, failure)
        self._finish(Booted, boot.order, self._clock(), failure=failure)

    def _launch(self, launch):
        self._witness.launching(self, launch)
        if launch.private:
            self._witness.runs_seen.entering(self, launch, _private(launch))
        if launch.node_id not in self.disk or self._refuses() or _lacks_a_package(launch):
            self._finish(Finished, launch.order, self._clock(), failure=_REFUSED)
        else:
            self.disk[launch.node_id].add(launch.directory)
            if launch.private and self.writes_files(launch):
                self.private.add(_private(launch))
                self.unsaved.add(_private(launch))
            self.processes[launch.order] = Process(launch, self._clock())
            if shipping := self._witness.shipping:
                shipping.start(self, launch)
            self.write(self.processes[launch.order])

    def _upload(self, upload):
        self._witness.uploading(self, upload)
        self.uploads[upload.order] = upload

    def _save(self, save):
        writers = [process for process in self.running if _private(process.launch) == _private(save)]
        assert all(process.dying for process in writers), f"a directory is saved while its task runs: {save}"
        self.uploads[save.order] = save

    def _lease(self, request):
        """The lowest ports are taken, so that one which is given up too early is soon shared."""
        if self._refuses():
            self._finish(PortsFound, request.order, self._clock(), failure=_REFUSED)
            return
        ports = tuple(islice((port for port in count(_FIRST_PORT) if port not in self.leases), request.count))
        self.leases |= dict.fromkeys(ports, (request.node_id, request.directory))
        self._finish(PortsFound, request.order, self._clock(), ports=ports)

    def _probe(self, probe):
        if self._refuses():
            self._finish(Probed, probe.order, self._clock(), failure=_REFUSED)
            return
        outputs = (
            self._outputs.get((probe.node_id, path), LastOutput(time=self._clock())) for path in probe.directories
        )
        self._finish(Probed, probe.order, self._clock(), outputs=tuple(outputs))

    def _clear(self, clear):
        on_node = [process for process in self.processes.values() if process.launch.node_id == clear.node_id]
        victims = [process for process in on_node if _covers(clear, process.launch.directory)]
        self._witness.clearing(clear, victims)
        for process in victims:
            process.dying, process.has_grace = True, False
        for port, (node_id, directory) in list(self.leases.items()):
            if node_id == clear.node_id and _covers(clear, directory):
                self.leases[port] = clear.order, directory
        if clear.remove and not clear.directory:
            self.disk.pop(clear.node_id, None)
        elif clear.remove and clear.node_id in self.disk:
            self.disk[clear.node_id] = {path for path in self.disk[clear.node_id] if not _covers(clear, path)}
        self._clears[clear.order] = {process.launch.order for process in victims}
        self._finish_clears()

    def _finish_clears(self):
        for order, victims in list(self._clears.items()):
            if victims.isdisjoint(self.processes):
                del self._clears[order]
                self.leases = {port: lease for port, lease in self.leases.items() if lease[0] != order}
                self._finish(Cleared, order, self._clock())

    def _finish(self, kind, order, start_time, **result):
        self._report(self._result(kind, order, start_time, **result))

    def _result(self, kind, order, start_time, **result):
        return kind(order=order, start_time=start_time, end_time=max(self._clock(), start_time), **result)

    def _report(self, report):
        self.unconfirmed[report.order] = replace(report, parcel=None) if isinstance(report, Finished) else report
        self._witness.finished(report)
        self._send(report)

    def _send(self, report):
        self._announce(report)
        if self.link is not None:
            self.history.append(report)

    def _announce(self, report):
        """Unlike what is sent, this is never repeated."""
        if self.link is not None:
            self.link.reports.append([report])


def _private(launch):
    return launch.private and (launch.private.job, launch.private.task, launch.private.generation)


def _parcel(launch):
    if not launch.outputs:
        return Parcel(files=FileTally(left=1), is_complete=False)
    delivery = Delivery(task=launch.task, generation=0, rank=0, number=launch.try_number)
    return Parcel(files=FileTally(outputs=1), is_complete=True, delivery=delivery)


def _lacks_a_package(order):
    return any(package.problem for package in order.packages)


def _covers(clear, directory):
    return not clear.directory or f"{directory}/".startswith(f"{clear.directory}/")


def _out_of_memory(launch):
    details = tuple(Detail(name=name, value=str(launch.resources.memory)) for name in ("Limit", "Peak"))
    return Failure(code=OUT_OF_MEMORY, message="It ran out of memory.", details=details)
