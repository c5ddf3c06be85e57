"""TLS and SASL for every Kafka client."""

import socket
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from recsys_stream.errors import SettingsError

MECHANISMS = ("plain", "scram-sha-256", "scram-sha-512")
PROBE_SECONDS = 1


def connect_to(server: str, seconds: float) -> socket.socket:
    place = urlsplit(f"//{server}")
    return socket.create_connection((place.hostname, place.port or 9092), seconds)


@dataclass(frozen=True, kw_only=True)
class KafkaSecurity:
    tls: bool | None = None  # by default, on as soon as there is a login or a certificate
    ca_file: Path | str | None = None
    cert_file: Path | str | None = None
    key_file: Path | str | None = None
    sasl: str | None = None  # by default "plain", if there is a user
    user: str | None = None
    password: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if (self.sasl or self.user or self.password) and not (self.user and self.password):
            raise SettingsError("a Kafka login needs --kafka-user, and --kafka-password or --kafka-password-file")
        if self.sasl and self.sasl.lower() not in MECHANISMS:
            raise SettingsError(f"Kafka's SASL mechanism is one of {', '.join(MECHANISMS)}")
        if self.key_file and not self.cert_file:
            raise SettingsError("--kafka-key-file needs --kafka-cert-file")
        if self.tls is False and (self.ca_file or self.cert_file):
            raise SettingsError("certificates have no use with --no-kafka-tls")
        self._tls_context()

    def client_options(self) -> dict[str, Any]:
        context = self._tls_context()
        protocol = ("SASL_" if self.user else "") + ("SSL" if context else "PLAINTEXT")
        options: dict[str, Any] = {"security_protocol": protocol, "ssl_context": context}
        if self.user:
            login = {"sasl_plain_username": self.user, "sasl_plain_password": self.password}
            options |= login | {"sasl_mechanism": self._mechanism.upper()}
        return options

    def why_unreachable(self, server: str) -> str:
        """kafka-python reports every failure to connect as a timeout, so find the step that fails."""
        place, context = urlsplit(f"//{server}"), self._tls_context()
        try:
            connection = connect_to(server, PROBE_SECONDS)
        except (OSError, ValueError):
            return "no broker answers"
        with connection:
            try:
                if context:
                    context.wrap_socket(connection, server_hostname=place.hostname).close()
            except ssl.SSLCertVerificationError as error:
                return f"its certificate is not trusted ({error.verify_message}); check the host and --kafka-ca-file"
            except OSError:
                return "the TLS handshake fails; if this port has no TLS, use --no-kafka-tls"
        if self.user:
            return (
                f"the port is open, but logging in as {self.user} by {self._mechanism} fails; "
                "check --kafka-user, the password and --kafka-sasl"
            )
        wanted = "--kafka-cert-file" if context else "--kafka-tls"
        return f"no broker answers, though the port is open; it may need {wanted} or --kafka-user"

    @property
    def _mechanism(self) -> str:
        return self.sasl or "plain"

    def _tls_context(self) -> ssl.SSLContext | None:
        if not (self.user or self.ca_file or self.cert_file if self.tls is None else self.tls):
            return None
        try:
            context = ssl.create_default_context(cafile=self.ca_file)
            if self.ca_file:  # Python 3.13 would refuse an authority that plain `openssl req -x509` has made
                context.verify_flags &= ~ssl.VERIFY_X509_STRICT
            if self.cert_file:
                context.load_cert_chain(self.cert_file, self.key_file, password="")  # never ask at a terminal
        except OSError as error:
            raise SettingsError(f"Kafka's certificates and key must be unencrypted PEM files: {error}") from error
        return context


OPEN = KafkaSecurity()
