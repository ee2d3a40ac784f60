"""The server's own certificates, as a strict client sees them. Handshakes are made in memory."""

import socket
import ssl
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import psutil
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import serialization

from batchyard.client.datadir import DataDirectory
from batchyard.host import certificates
from batchyard.server.options import ServerError, ServerOptions
from batchyard.server.tls import contexts, issuing, names, series
from batchyard.server.tls.contexts import own_certificates, secure
from batchyard.server.tls.names import Names

YEAR = series.TERM_SECONDS


@pytest.fixture
def data(tmp_path):
    return DataDirectory(tmp_path)


def handshake(context, trusted, name):
    """The certificate that the server showed."""
    trust = ssl.create_default_context(cadata=trusted)
    trust.verify_flags |= ssl.VERIFY_X509_STRICT
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    client, server = trust.wrap_bio(down, up, server_hostname=name), context.wrap_bio(up, down, server_side=True)
    for side in (client, server) * 3:
        with suppress(ssl.SSLWantReadError):
            side.do_handshake()
    return x509.load_der_x509_certificate(client.getpeercert(binary_form=True))


def at(monkeypatch, seconds_from_now):
    monkeypatch.setattr(contexts, "time", SimpleNamespace(time=lambda: time.time() + seconds_from_now))


def test_it_is_good_for_the_servers_names_alone_and_outlasts_a_restart(data):
    own = Names(("lab.test",), ("192.0.2.1", "2001:db8::1"))
    trusted = own_certificates(data, own).trusted
    context = own_certificates(data, own).context("192.0.2.1")
    for name in own.every:
        handshake(context, trusted, name)
    for name in ("192.0.2.2", "www.lab.test", "localhost"):
        with pytest.raises(ssl.SSLCertVerificationError, match="mismatch"):
            handshake(context, trusted, name)


def test_the_authoritys_key_is_kept_nowhere(data):
    authority = x509.load_pem_x509_certificate(own_certificates(data, Names(("lab.test",), ())).trusted.encode())
    assert list(data.path.iterdir()) == [data.certificates]
    assert data.certificates.stat().st_mode & 0o077 == 0
    assert data.certificates.read_text().count("BEGIN PRIVATE KEY") == 1
    kept = serialization.load_pem_private_key(series.load(data)[0].key.encode(), None)
    assert kept.public_key() != authority.public_key()


@pytest.mark.parametrize("own", ["lab.test", "192.0.2.1"])
@pytest.mark.parametrize("other", ["bank.test", "192.0.2.2"])
def test_the_authority_could_not_vouch_for_another_site(data, monkeypatch, own, other):
    monkeypatch.setattr(issuing, "_constraints", lambda _, real=issuing._constraints: real([own]))
    tls = own_certificates(data, Names((other,), ()))
    with pytest.raises(ssl.SSLCertVerificationError, match="subtree violation"):
        handshake(tls.context(""), tls.trusted, other)


def test_the_servers_key_cannot_vouch_for_a_name_below_its_own(data, tmp_path):
    trusted = own_certificates(data, Names(("test",), ())).trusted
    (kept,), forged, now = series.load(data), certificates.Party.new("Forged"), datetime.now(UTC)
    subject = x509.load_pem_x509_certificate(kept.certificates[0].encode()).subject
    thief = certificates.Party(subject, serialization.load_pem_private_key(kept.key.encode(), None))
    extensions = certificates.of_server([x509.DNSName("bank.test")])
    pem = certificates.sign(forged, thief, extensions, now - timedelta(1), now + timedelta(1))
    (file := tmp_path / "forged.pem").write_text(pem + kept.certificates[0] + forged.key_as_pem)
    (context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(file)
    with pytest.raises(ssl.SSLCertVerificationError):
        handshake(context, trusted, "bank.test")


def test_a_running_server_renews_its_certificate_under_the_same_authority(data, monkeypatch):
    at(monkeypatch, -5.5 * YEAR)
    tls = own_certificates(data, Names(("lab.test",), ()))
    with pytest.raises(ssl.SSLCertVerificationError, match="expired"):
        handshake(tls.context(""), tls.trusted, "lab.test")
    at(monkeypatch, 0)
    shown = handshake(tls.context(""), tls.trusted, "lab.test")
    assert shown.not_valid_after_utc - shown.not_valid_before_utc < timedelta(days=825)


@pytest.mark.parametrize("years", [-19.5, 3])
def test_an_authority_that_has_run_out_or_is_not_yet_valid_is_replaced(data, monkeypatch, years):
    own = Names(("lab.test",), ())
    at(monkeypatch, years * YEAR)
    old = own_certificates(data, own)
    at(monkeypatch, 0)
    new = own_certificates(data, own)
    assert new.trusted != old.trusted
    handshake(new.context(""), new.trusted, "lab.test")


def test_a_start_with_a_wrong_clock_costs_nobody_their_trust_afterwards(data, monkeypatch):
    own = Names(("lab.test",), ())
    trusted = own_certificates(data, own).trusted
    for years in (-3, 30, 0):
        at(monkeypatch, years * YEAR)
        tls = own_certificates(data, own)
    assert tls.trusted == trusted


def test_a_new_name_or_address_costs_nobody_who_uses_an_old_one_their_trust(data, caplog):
    old = own_certificates(data, Names(("192.0.2.1",), ("192.0.2.1", "lab"))).trusted
    tls = own_certificates(data, Names(("batch.test", "192.0.2.7"), ("192.0.2.7", "192.0.2.1", "lab")))
    assert "certificate for batch.test and 192.0.2.7" in caplog.text
    for trusted in (old, tls.trusted):
        handshake(tls.context("192.0.2.1"), trusted, "192.0.2.1")
        handshake(tls.context("192.0.2.7"), trusted, "LAB")
    handshake(tls.context("192.0.2.7"), tls.trusted, "192.0.2.7")
    handshake(tls.context("192.0.2.1"), tls.trusted, "batch.test")


def test_an_interface_that_comes_or_goes_makes_no_new_authority(data):
    old = own_certificates(data, Names(("192.0.2.1",), ("192.0.2.1", "172.17.0.1")))
    assert own_certificates(data, Names(("192.0.2.1",), ("192.0.2.1", "172.18.0.1"))).trusted == old.trusted


def test_behind_nat_the_public_address_is_answered_for(data):
    own_certificates(data, Names(("10.0.0.1",), ("10.0.0.1",)))
    tls = own_certificates(data, Names(("192.0.2.1",), ("10.0.0.1",)))
    handshake(tls.context("10.0.0.1"), tls.trusted, "192.0.2.1")


@pytest.mark.parametrize("damage", [lambda text: text[:100], lambda text: text.replace("PRIVATE KEY", "KEY")])
def test_a_damaged_file_is_named_and_left_as_it_is(data, damage):
    own_certificates(data, own := Names(("lab.test",), ()))
    data.certificates.write_text(damaged := damage(data.certificates.read_text()))
    with pytest.raises(ServerError, match=r"tls\.json is damaged"):
        own_certificates(data, own)
    assert data.certificates.read_text() == damaged


def test_on_every_interface_users_are_told_the_address_of_the_default_route(data, monkeypatch):
    addresses = {"lo": "127.0.0.1", "docker0": "172.17.0.1", "usb0": "169.254.0.1", "eth0": "192.0.2.1"}
    entries = {name: [SimpleNamespace(family=socket.AF_INET, address=one)] for name, one in addresses.items()}
    monkeypatch.setattr(psutil, "net_if_addrs", lambda: entries)
    monkeypatch.setattr(psutil, "net_if_stats", dict)
    monkeypatch.setattr(names, "_default_interfaces", lambda: {"eth0"})
    monkeypatch.setattr(socket, "gethostname", lambda: "Lab")
    assert secure(ServerOptions(data, "0.0.0.0"), "0.0.0.0", None)[1] == ("192.0.2.1", "172.17.0.1", "lab")
    assert secure(ServerOptions(data, "0.0.0.0", public_hosts=("a.test",)), "0.0.0.0", None)[1][0] == "a.test"


def test_neither_loopback_nor_plain_http_makes_a_certificate(data):
    assert secure(ServerOptions(data), "127.0.0.1", None) == (None, ())
    assert secure(ServerOptions(data, "192.0.2.1", plain_http=True), "192.0.2.1", None)[0] is None
    assert not data.certificates.exists()
    with pytest.raises(ServerError, match="--public-host needs a --host"):
        secure(ServerOptions(data, public_hosts=("lab.test",)), "127.0.0.1", None)
