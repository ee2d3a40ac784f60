"""Telling a peer's death from a member's own failure.

The texts of Gloo, JAX and TensorFlow are shortened from real runs. Those of NCCL and MPI are made up in their manner.
"""

import socket
import subprocess
import sys

import pytest

from batchyard.training.secondary_failures import PeerLoss, peer_loss_in


def traceback(exception, prefix=""):
    text = f'Traceback (most recent call last):\n  File "train.py", line 9, in <module>\n    step()\n{exception}\n'
    return "".join(prefix + line for line in text.splitlines(keepends=True))


OWN = traceback("ValueError: the loss is NaN")
GLOO = "RuntimeError: [gloo/transport/tcp/pair.cc:553] Connection closed by peer [127.0.0.1]:39620."
JAX_ABORT = """\
E1225 14:11:37.541889   15469 coordination_service_agent.cc:289] Polled an error from coordination service
F1225 14:11:37.542028 15469 client.h:80] Terminating process because the JAX distributed service detected fatal errors.
Additional GRPC error information from remote target coordination_service while calling /PollForError:
:UNKNOWN:Error received from peer  {grpc_message:"Socket closed", grpc_status:14}
*** Check failure stack trace: ***
    @     0x7f216ab040ee  xla::CoordinationServiceAgent::SetError()
    @     0x7f21760a71f5  (unknown)
"""
TENSORFLOW = """\
tensorflow.python.framework.errors_impl.UnavailableError: Graph execution error:

Detected at node CollectiveReduceV2 defined at (most recent call last):
  File "train.py", line 9, in <module>

Collective ops is aborted by: recvmsg:Connection reset by peer
The error could be from a previous operation. Restart your program to reset."""
RULE = "-" * 74 + "\n"

SECONDARY = {
    "gloo in pytorch": traceback(GLOO, "[rank0]: "),
    "gloo in jax": traceback("ValueError: UNKNOWN: Gloo AllGather failed: Read error: Connection reset by peer"),
    "jax's abort": JAX_ABORT,
    "tensorflow": traceback(TENSORFLOW),
    "nccl": traceback("DistBackendError: NCCL error in: NCCLUtils.cpp\nncclRemoteError: A call failed\nLast error:"),
    "c++": "terminate called after throwing an instance of 'gloo::IoException'\n  what():  Connection closed by peer\n",
    "mpi": f"{RULE}An MPI communication peer process has unexpectedly disconnected.  This\nusually indicates\n{RULE}",
    "barrier": "batchyard: Batchyard is stopping this gang: /job:worker/task:1 failed first\n",
    "barrier without a member": "batchyard: Barrier 'a' needs a member that has ended. 1 of 2 arrived\n",
    "wrapped": traceback(GLOO) + "\nThe above exception was the direct cause of the following exception:\n\n" + OWN,
    "after a handled exception": OWN + "carrying on\n" + traceback(GLOO),
    "before failed clean-up": traceback(GLOO) + "Exception ignored in: <function Loader.__del__>\n" + OWN,
    "cut short": traceback(GLOO)[20:],
}

OWN_FAILURES = {
    "silence": "",
    "an exception": OWN,
    "a message": "fatal: no such data set\n",
    "a line of source": OWN.replace("step()", "retry_on('connection reset by peer')"),
    "a warning and then SIGKILL": "W1225 14:11:12.339 15 socket.cpp:207] Connection reset by peer\n",
    "a retry and then SIGKILL": "download: connection refused, retrying\n",
    "a warning at exit": OWN + "[W1225 14:11:12.339 TCPStore.cpp:125] recvValue failed: Broken pipe\n",
    "an abort in the exit hook": OWN + JAX_ABORT,
    "a failed exit hook": OWN + "Exception ignored in atexit callback: <function clean_up>\n" + traceback(GLOO),
    "a collective in finally": OWN
    + "\nDuring handling of the above exception, another exception occurred:\n\n"
    + traceback(GLOO),
}


@pytest.mark.parametrize("name", SECONDARY)
def test_the_loss_of_a_peer_is_secondary(name):
    assert peer_loss_in(SECONDARY[name])


@pytest.mark.parametrize("name", OWN_FAILURES)
def test_a_members_own_failure_is_not_secondary(name):
    assert not peer_loss_in(OWN_FAILURES[name])


@pytest.mark.parametrize("name", SECONDARY)
def test_an_earlier_lost_peer_does_not_excuse_a_later_exception(name):
    assert not peer_loss_in(SECONDARY[name] + OWN)


def test_an_earlier_lost_peer_does_not_excuse_a_later_message():
    assert not peer_loss_in("curl: (56) Recv failure: Connection reset by peer\nfatal: no such data set\n")


def test_writing_to_a_socket_whose_peer_has_gone_is_secondary():
    ours, theirs = socket.socketpair()
    with ours:
        theirs.close()
        program = "import socket; socket.socket(fileno=0).send(b'x')"
        result = subprocess.run([sys.executable, "-c", program], stdin=ours, capture_output=True, text=True)
    assert peer_loss_in(result.stderr)


def test_a_plain_lost_connection_is_only_possibly_secondary():
    assert peer_loss_in("ConnectionResetError: [Errno 104] Connection reset by peer") is PeerLoss.POSSIBLE
