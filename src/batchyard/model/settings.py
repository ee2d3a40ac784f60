"""What a server is started with, as far as the core and the agents need it."""

import msgspec


class StorageAccess(msgspec.Struct, kw_only=True, frozen=True, gc=False):
    """How an agent reaches the account's storage."""

    endpoint: str
    token: str
    # As PEM, the certificate that the server was given, or else its own authorities. Empty without TLS.
    certificate: str = ""
    # The names and addresses for which it has made a certificate itself.
    hosts: tuple[str, ...] = ()


class AgentSettings(msgspec.Struct, kw_only=True, frozen=True, omit_defaults=True, gc=False):
    storage: StorageAccess | None = None
    # As PEM, the root certificate that intercepted tasks are to trust.
    authority: str = ""
    # As PEM, the authorities of a server that has made its own certificate, which every task is to trust.
    server_authority: str = ""
    # Tasks that are not elevated run as this user.
    task_user: str | None = None
    # The server's, if the agent's own directory lies in it. Users' accounts must be let through.
    data_directory: str = ""
    # With less free space than this, a machine's nodes take no work.
    least_free_bytes: int = 0


class Settings(msgspec.Struct, kw_only=True, frozen=True, gc=False):
    agents: AgentSettings = AgentSettings()
    # The account's first key, when the core was built.
    key: str = ""
    # From which the tokens follow of tasks that act as their owners. No agent or user has it.
    tasks_secret: str = ""
    # Where other machines reach the server. Empty if it listens on loopback alone.
    public_endpoint: str = ""
    # Whether machines come and go. Otherwise all nodes are on the one machine.
    is_cluster: bool = False
    # Whether they are taken while work waits, and given back when idle. Otherwise they join by themselves.
    is_elastic: bool = False
    # Whether any process that reaches its Ray can use it.
    has_open_ray: bool = False
    # Whether work waits for a request to resume, as it does after `batchyard stop`.
    paused: bool = False
