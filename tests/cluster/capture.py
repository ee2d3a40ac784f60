"""Records the TCP traffic on the links of test hosts, as someone at their switch would."""

import selectors
import socket
import struct
import threading
from collections import defaultdict
from contextlib import ExitStack

_EVERY_PROTOCOL, _IPV4, _ETHERNET_HEADER = 0x0003, b"\x08\x00", 14
_SYN, _ACK = 0x02, 0x10
_SOL_PACKET, _PACKET_STATISTICS = 263, 6
_BUFFER_BYTES = 2**25
_LARGEST_FRAME = 2**18


class Capture:
    """Read it after its `with` block. A stream is one direction of a connection: both addresses and ports."""

    def __init__(self, hosts):
        self._links = [host.link for host in hosts]
        self._segments = defaultdict(dict)
        self._opened = set()
        self._done = threading.Event()
        self._reader = threading.Thread(target=self._read)
        self._held = ExitStack()

    def __enter__(self):
        self._taps = self._held.enter_context(selectors.DefaultSelector())
        for link in self._links:
            # With no protocol it hears nothing until it is bound.
            tap = self._held.enter_context(socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0))
            tap.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _BUFFER_BYTES)
            tap.bind((link, _EVERY_PROTOCOL))
            self._taps.register(tap, selectors.EVENT_READ)
        self._reader.start()
        return self

    def __exit__(self, *_):
        self._done.set()
        self._reader.join()
        with self._held:
            for key in self._taps.get_map().values():
                _, missed = struct.unpack("II", key.fileobj.getsockopt(_SOL_PACKET, _PACKET_STATISTICS, 8))
                assert not missed, "the capture is not whole"

    def found(self, texts):
        """The names of those that crossed in the clear."""
        streams = [self._bytes_of(stream) for stream in self._segments]
        return {name for name, text in texts.items() if any(text.encode() in data for data in streams)}

    def ports(self, *, tls):
        """Those that took a new connection, which began with a TLS handshake or else with something other."""
        return {
            stream[3]
            for stream in self._opened & self._segments.keys()
            if self._bytes_of(stream).startswith(b"\x16\x03") == tls
        }

    def _bytes_of(self, stream):
        segments = self._segments[stream]
        first = next(iter(segments))
        # Sequence numbers wrap around.
        return b"".join(segments[each] for each in sorted(segments, key=lambda each: (each - first + 2**31) % 2**32))

    def _read(self):
        while (ready := self._taps.select(0.05)) or not self._done.is_set():
            for key, _ in ready:
                self._take(key.fileobj.recv(_LARGEST_FRAME))

    def _take(self, frame):
        packet = frame[_ETHERNET_HEADER:]
        if frame[12:_ETHERNET_HEADER] != _IPV4 or packet[9] != socket.IPPROTO_TCP:
            return
        segment = packet[(packet[0] & 0x0F) * 4 :]
        source, target, sequence, _, offset, flags = struct.unpack_from("!HHIIBB", segment)
        stream = packet[12:16], source, packet[16:20], target
        if flags & (_SYN | _ACK) == _SYN:
            self._opened.add(stream)
        elif payload := segment[(offset >> 4) * 4 :]:
            self._segments[stream][sequence] = payload
