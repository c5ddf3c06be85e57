"""A broker with a listener for each way of securing Kafka, beside the open one that tests set things up through."""

import kafka.admin
import trustme
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, load_pem_private_key

from devtools.servers import free_port
from devtools.services import Kafka

USER, PASSWORD = "shop", "s3cret p@ss/word"
_PROTOCOLS = {"TLS": "SSL", "MUTUAL": "SSL", "LOGIN": "SASL_SSL", "BARE": "SASL_PLAINTEXT"}
_MODULES = "org.apache.kafka.common.security"


class SecuredKafka(Kafka):
    def __init__(self) -> None:
        self.ports = {name: free_port() for name in _PROTOCOLS}
        super().__init__(local=True)  # the broker reads certificates from this machine

    def url(self, listener: str, topic: str) -> str:
        return f"kafka://127.0.0.1:{self.ports[listener]}/{topic}"

    def start(self) -> None:
        super().start()
        with self.admin() as admin:
            for mechanism in kafka.admin.ScramMechanism.SCRAM_SHA_256, kafka.admin.ScramMechanism.SCRAM_SHA_512:
                admin.alter_user_scram_credentials(
                    [kafka.admin.UserScramCredentialUpsertion(USER, mechanism, PASSWORD)]
                )

    def _write_certificates(self) -> None:
        authority = trustme.CA(key_type=trustme.KeyType.RSA)
        authority.cert_pem.write_to_path(self.folder / "ca.pem")
        for name in ("broker", "client"):
            issued = authority.issue_cert("127.0.0.1", key_type=trustme.KeyType.RSA)
            key = load_pem_private_key(issued.private_key_pem.bytes(), None)
            # Java reads keys only in PKCS #8.
            encoded = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
            (self.folder / f"{name}.pem").write_bytes(encoded + issued.cert_chain_pems[0].bytes())

    def _settings(self, interface: str, data: str) -> dict[str, str]:
        self._write_certificates()
        settings = super()._settings(interface, data)
        for name, protocol in _PROTOCOLS.items():
            settings["listeners"] += f",{name}://127.0.0.1:{self.ports[name]}"
            settings["advertised.listeners"] += f",{name}://127.0.0.1:{self.ports[name]}"
            settings["listener.security.protocol.map"] += f",{name}:{protocol}"
        for listener in ("listener.name.login", "listener.name.bare"):
            settings[f"{listener}.plain.sasl.jaas.config"] = (
                f'{_MODULES}.plain.PlainLoginModule required user_{USER}="{PASSWORD}";'
            )
            for scram in ("scram-sha-256", "scram-sha-512"):
                settings[f"{listener}.{scram}.sasl.jaas.config"] = f"{_MODULES}.scram.ScramLoginModule required;"
        return settings | {
            "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": str(self.folder / "broker.pem"),
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": str(self.folder / "ca.pem"),
            "listener.name.mutual.ssl.client.auth": "required",
        }
