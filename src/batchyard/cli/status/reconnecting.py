"""Lets a command that stays with its work outlast a restart of the server."""

from batchyard.cli.output.terminal import Terminal
from batchyard.client.datadir import Credentials
from batchyard.client.patient import PatientClient

_SECONDS_TO_WAIT_FOR_A_SERVER = 120


def patient_client(credentials: Credentials, terminal: Terminal) -> PatientClient:
    def report_outage(cause: str) -> None:
        if credentials.directory and credentials.directory.stop_mark.exists():
            cause = (
                f"it was stopped with `batchyard stop`. This waits {_SECONDS_TO_WAIT_FOR_A_SERVER} s "
                "for `batchyard run`, `retry` or `serve` to let the work go on."
            )
        terminal.say(f"Waiting for the server: {cause}", "yellow")

    return PatientClient(credentials, _SECONDS_TO_WAIT_FOR_A_SERVER, report_outage)
