import stat

from batchyard.host.detached import environment_without_secrets, last_line, previous_log, spawn_detached


def test_no_secret_is_passed_on(monkeypatch):
    secrets = {"AZURE_BATCH_ACCESS_KEY", "AZ_BATCH_AUTHENTICATION_TOKEN", "BATCHYARD_JOIN_SECRET", "RAY_AUTH_TOKEN"}
    for name in {*secrets, "RAY_USE_TLS"}:
        monkeypatch.setenv(name, "1")
    assert environment_without_secrets().keys() & {*secrets, "RAY_USE_TLS"} == {"RAY_USE_TLS"}


def test_a_long_log_is_set_aside_for_a_private_one(tmp_path):
    log = tmp_path / "x.log"
    log.write_bytes(bytes(5_000_000))
    assert spawn_detached(["/bin/sh", "-c", "echo first; pwd >&2"], {}, log).wait() == 0
    assert (log.read_text(), last_line(log), stat.S_IMODE(log.stat().st_mode)) == ("first\n/\n", "/", 0o600)
    assert previous_log(log).stat().st_size == 5_000_000
