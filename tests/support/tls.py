"""Certificates from an authority of this process's own, and a TLS client that trusts it."""

import contextlib
import functools
import io
import socket
import ssl
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import trustme

T = TypeVar("T")

SCHEME = "https://"
# For a server that has the files of `pair()`.
CONFIG = {"listen": [f"{SCHEME}127.0.0.1:0"], "tls": {"certificate": "cert.pem", "key": "key.pem"}}
_PIECE = 64 * 1024


@functools.cache
def authority() -> trustme.CA:
    return trustme.CA()


def pair(*names: str, prefix: str = "", is_rsa: bool = False) -> dict[str, str]:
    """The text of cert.pem and key.pem, new at each call."""
    kind = trustme.KeyType.RSA if is_rsa else trustme.KeyType.ECDSA
    leaf = authority().issue_cert(*(names or ["127.0.0.1", "::1"]), key_type=kind)
    return {
        f"{prefix}cert.pem": leaf.cert_chain_pems[0].bytes().decode(),
        f"{prefix}key.pem": leaf.private_key_pem.bytes().decode(),
    }


def install(directory: Path) -> str:
    """Writes a new pair, and returns its certificate."""
    files = pair()
    for name, text in files.items():
        (directory / name).write_text(text)
    return files["cert.pem"]


def trusted(directory: Path) -> Path:
    """The authority's certificate as a file, for other clients."""
    authority().cert_pem.write_to_path(str(directory / "authority.pem"))
    return directory / "authority.pem"


def new_context(*protocols: str) -> ssl.SSLContext:
    made = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    authority().configure_trust(made)
    made.set_alpn_protocols(protocols)
    return made


context = functools.cache(new_context)


class TlsSocket:
    """Unlike `ssl.SSLSocket`, it can half-close, and read while another thread writes."""

    def __init__(
        self, plain: socket.socket, name: str, trust: ssl.SSLContext, **options: Any
    ) -> None:
        self._plain, self._lock = plain, threading.Lock()
        self._incoming, self._outgoing, self._unsent = ssl.MemoryBIO(), ssl.MemoryBIO(), b""
        self.session = trust.wrap_bio(self._incoming, self._outgoing, False, name, **options)
        # Whether the server has said that it is closing, and not merely closed.
        self.was_told = False
        self._unread = bytearray()
        try:
            self._receive(self.session.do_handshake, answers=True)
            plain.sendall(self._outgoing.read())
        except BaseException:
            with contextlib.suppress(OSError):
                plain.sendall(self._outgoing.read())  # The alert.
            plain.close()
            raise

    def __getattr__(self, name: str) -> Any:
        return getattr(self._plain, name)

    def send(self, data: bytes) -> int:
        while self._unsent:
            self._unsent = self._unsent[self._plain.send(self._unsent) :]
        with self._lock:
            taken = self.session.write(data[:_PIECE])
            self._unsent = self._outgoing.read()
        return taken

    def sendall(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[self.send(cast(bytes, rest)) :]
        self._plain.sendall(self._unsent)
        self._unsent = b""

    def recv(self, size: int) -> bytes:
        if data := bytes(self._unread[:size]):
            del self._unread[:size]
            return data
        try:
            data = self._receive(lambda: self.session.read(size))
        except ssl.SSLZeroReturnError:
            data = b""
        except ConnectionAbortedError:
            return b""
        self.was_told |= not data
        return data

    def recv_into(self, buffer: memoryview) -> int:
        data = self.recv(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def shutdown(self, how: int) -> None:
        with self._lock:
            # OpenSSL fails a shutdown that meets data, so what has come already is read first.
            with contextlib.suppress(ssl.SSLWantReadError, ssl.SSLZeroReturnError):
                while data := self.session.read(_PIECE):
                    self._unread += data
            with contextlib.suppress(ssl.SSLWantReadError):
                self.session.unwrap()
        self._plain.sendall(self._outgoing.read())
        self._plain.shutdown(how)

    def makefile(self, _mode: str) -> io.BufferedReader:
        self._plain._io_refs += 1  # type: ignore[attr-defined]
        return io.BufferedReader(socket.SocketIO(cast(socket.socket, self), "rb"))

    def _receive(self, attempt: Callable[[], T], answers: bool = False) -> T:
        while True:
            with self._lock, contextlib.suppress(ssl.SSLWantReadError):
                return attempt()
            if answers:
                self._plain.sendall(self._outgoing.read())
            if not (records := self._plain.recv(_PIECE)):
                raise ConnectionAbortedError("the connection ended")
            with self._lock:
                self._incoming.write(records)
