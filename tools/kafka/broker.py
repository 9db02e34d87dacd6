"""Start an Apache Kafka node, or a cluster of them, on loopback, for tests and local trials.

Needs Java 17 or later and Maven, which fetches the jars named in pom.xml the first time.
"""

import argparse
import hashlib
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

POM = Path(__file__).with_name("pom.xml")
POLICY = Path(__file__).with_name("ManagedPolicy.java")
CACHE = Path(__file__).parents[2] / ".kafka"
HOST = "127.0.0.1"
# The accounts on the secured listeners, which only tests turn on. The guest has no rights.
USERNAME = "ketflow"
GUEST = "guest"
PASSWORD = "loopback-only"
ISSUER, AUDIENCE = "ketflow-tests", "kafka"

_CLUSTER_ID = "a2V0Zmxvdy1sb2NhbC0wMQ"
_START_SECONDS = 180
_SETTINGS = {
    "process.roles": "broker,controller",
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "PLAINTEXT",
    "auto.create.topics.enable": "false",
    # Few partitions make the first request quick.
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.num.partitions": 1,
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1000,
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": 1000,
    "log.cleaner.backoff.ms": 1000,
    "log.cleaner.dedupe.buffer.size": 8 << 20,
    # After a crash, the node may register again as soon as its old session has run out.
    "broker.heartbeat.interval.ms": 500,
    "broker.session.timeout.ms": 6000,
}
# For a node that starts often and carries little. Benchmarks of speed want Java's and Kafka's own.
_QUICK_JAVA = (
    *("-XX:TieredStopAtLevel=1", "-XX:CompileThresholdScaling=0.2"),
    *("-XX:+UnlockDiagnosticVMOptions", "-XX:-BytecodeVerificationRemote"),
)
_QUICK_SETTINGS = {"num.io.threads": 2, "num.network.threads": 1, "metric.reporters": ""}
# With three nodes, Kafka's defaults stand: three replicas for these topics, and one for others.
_UNREPLICATED = {
    "offsets.topic.replication.factor": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "share.coordinator.state.topic.replication.factor": 1,
    "share.coordinator.state.topic.min.isr": 1,
}


def missing_program() -> str | None:
    """The name of a program that the broker needs and this machine lacks."""
    return next((name for name in ("java", "mvn") if not shutil.which(name)), None)


def free_port() -> int:
    """A server can bind it, and for about a minute the system hands it to no one else."""
    with socket.create_server((HOST, 0)) as server, socket.create_connection(server.getsockname()):
        server.accept()[0].close()  # The end that closes first keeps its port in TIME_WAIT.
        return int(server.getsockname()[1])


class Broker:
    """A KRaft node that keeps its data in `folder`. It can be stopped and started again.

    With `secured`, it enforces ACLs and also listens with SASL, SASL over TLS, and TLS that asks
    the client for the node's own certificate: see `address`. It then has `POLICY` too.
    """

    def __init__(
        self, folder: Path, port: int | None = None, *, secured: bool = False, quick: bool = True
    ) -> None:
        self.folder = folder
        self.certificate = folder / "certificate.pem"
        self.keys = folder / "keys.p12"
        self.signing_key = folder / "signing-key.pem"
        """It takes the OAUTHBEARER tokens that this key has signed: see oauth.py."""
        self._token_keys = folder / "jwks.json"
        self._secured, self._quick = secured, quick
        self.ports = {"PLAINTEXT": port or free_port(), "CONTROLLER": free_port()}
        if secured:
            self.ports |= {name: free_port() for name in ("SSL", "SASL_PLAINTEXT", "SASL_SSL")}
        self._process: subprocess.Popen[bytes] | None = None
        self.quorum = [self]
        """Every node of its cluster, in the order of their ids."""

    def __enter__(self) -> "Broker":
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    @property
    def bootstrap_servers(self) -> str:
        return self.address("PLAINTEXT")

    @property
    def id(self) -> int:
        return self.quorum.index(self) + 1

    def address(self, protocol: str) -> str:
        return f"{HOST}:{self.ports[protocol]}"

    def start(self) -> None:
        """Return once the node answers."""
        self.folder.mkdir(parents=True, exist_ok=True)
        properties = self.folder / "server.properties"
        properties.write_text("".join(f"{k}={v}\n" for k, v in self._properties().items()))
        if not (self.folder / "data").exists():
            self._format(properties)
        log = self.folder / "broker.log"
        with log.open("wb") as file:
            command = [*self._java(), "kafka.Kafka", str(properties)]
            self._process = subprocess.Popen(command, stdout=file, stderr=file)
        deadline = time.monotonic() + _START_SECONDS
        while b"Kafka Server started" not in (output := log.read_bytes()):
            if self._process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                raise RuntimeError(f"Kafka did not start:\n{output[-3000:].decode()}")
            time.sleep(0.1)

    def stop(self) -> None:
        self._end(signal.SIGTERM)

    def kill(self) -> None:
        self._end(signal.SIGKILL)

    def wait(self) -> None:
        if self._process:
            self._process.wait()

    def _end(self, how: signal.Signals) -> None:
        if self._process:
            self._process.send_signal(how)
            self._process.wait()

    def _java(self) -> list[str]:
        logs = "-Dorg.slf4j.simpleLogger."
        classpath = os.pathsep.join([_classpath(), str(self.folder / "classes")])
        return [
            *("java", "-Xmx512m", "-XX:+UseSerialGC", "-cp", classpath),
            *(_QUICK_JAVA if self._quick else ()),
            *(f"{logs}defaultLogLevel=warn", f"{logs}log.kafka.server.KafkaRaftServer=info"),
            f"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={self._token_keys.as_uri()}",
        ]

    def _properties(self) -> dict[str, object]:
        voters = [f"{node.id}@{node.address('CONTROLLER')}" for node in self.quorum]
        settings = {
            **_SETTINGS,
            **(_QUICK_SETTINGS if self._quick else {}),
            **(_UNREPLICATED if len(voters) < 3 else {}),
            "node.id": self.id,
            "log.dirs": self.folder / "data",
            "listeners": ",".join(f"{name}://{self.address(name)}" for name in self.ports),
            "listener.security.protocol.map": ",".join(
                f"{name}:{'PLAINTEXT' if name == 'CONTROLLER' else name}" for name in self.ports
            ),
            "controller.quorum.voters": ",".join(voters),
        }
        if not self._secured:
            return settings
        modules = "org.apache.kafka.common.security"
        users = " ".join(f'user_{name}="{PASSWORD}"' for name in (USERNAME, GUEST))
        plain = f"{modules}.plain.PlainLoginModule required {users};"
        scram = f"{modules}.scram.ScramLoginModule required;"
        logins = {"plain": plain, "scram-sha-256": scram, "scram-sha-512": scram}
        logins["oauthbearer"] = f"{modules}.oauthbearer.OAuthBearerLoginModule required;"
        validator = f"{modules}.oauthbearer.OAuthBearerValidatorCallbackHandler"
        for listener in ("sasl_plaintext", "sasl_ssl"):
            oauth = f"listener.name.{listener}.oauthbearer"
            settings[f"{oauth}.sasl.server.callback.handler.class"] = validator
            settings[f"{oauth}.connections.max.reauth.ms"] = 3_600_000  # or until the token ends
            for mechanism, login in logins.items():
                settings[f"listener.name.{listener}.{mechanism}.sasl.jaas.config"] = login
        return settings | {
            "sasl.enabled.mechanisms": ",".join(logins).upper(),
            "sasl.oauthbearer.jwks.endpoint.url": self._token_keys.as_uri(),
            "sasl.oauthbearer.expected.audience": AUDIENCE,
            "sasl.oauthbearer.expected.issuer": ISSUER,
            "sasl.oauthbearer.clock.skew.seconds": 0,
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": f"User:ANONYMOUS;User:{USERNAME};User:CN=ketflow",
            "create.topic.policy.class.name": POLICY.stem,
            "listener.name.ssl.ssl.client.auth": "required",
            "ssl.truststore.location": self.certificate,
            "ssl.truststore.type": "PEM",
            "ssl.keystore.location": self.keys,
            "ssl.keystore.type": "PKCS12",
            "ssl.keystore.password": PASSWORD,
        }

    def _format(self, properties: Path) -> None:
        command = [*self._java(), "kafka.tools.StorageTool", "format"]
        command += ["-t", _CLUSTER_ID, "-c", str(properties)]
        if self._secured:
            for bits in (256, 512):
                command += ["-S", f"SCRAM-SHA-{bits}=[name={USERNAME},password={PASSWORD}]"]
            store = ["-keystore", str(self.keys), "-storepass", PASSWORD]
            name = ["-dname", "CN=ketflow", "-ext", f"san=ip:{HOST}"]
            _run(["keytool", "-genkeypair", "-keyalg", "EC", *name, *store])
            _run(["keytool", "-exportcert", "-rfc", "-file", str(self.certificate), *store])
            # Debian's runtime has the compiler's module, though not its command.
            javac = ["java", "-m", "jdk.compiler/com.sun.tools.javac.Main", "-cp", _classpath()]
            _run([*javac, "-d", str(self.folder / "classes"), str(POLICY)])
            self._write_token_keys()
        _run(command)

    def _write_token_keys(self) -> None:
        # Only tests have these packages, and only they ask for a secured node.
        from cryptography.hazmat.primitives import serialization as pem
        from cryptography.hazmat.primitives.asymmetric import rsa
        from jwt.algorithms import RSAAlgorithm

        key = rsa.generate_private_key(65537, 2048)
        form = pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption()
        self.signing_key.write_bytes(key.private_bytes(*form))
        public = RSAAlgorithm.to_jwk(key.public_key(), as_dict=True)
        self._token_keys.write_text(json.dumps({"keys": [public]}))


class Brokers:
    """A cluster in which every node is a broker and a controller. Three can lose one."""

    def __init__(self, folder: Path, count: int = 3, first_port: int | None = None) -> None:
        self.nodes = [
            Broker(folder / f"node-{i + 1}" if count > 1 else folder, first_port and first_port + i)
            for i in range(count)
        ]
        for node in self.nodes:
            node.quorum = self.nodes
        self.bootstrap_servers = ",".join(node.bootstrap_servers for node in self.nodes)

    def __enter__(self) -> "Brokers":
        """Start them together, since none answers before a majority runs."""
        _classpath()
        with ThreadPoolExecutor(len(self.nodes)) as pool:
            try:
                list(pool.map(Broker.start, self.nodes))
            except BaseException:
                self.__exit__()
                raise
        return self

    def __exit__(self, *_: object) -> None:
        for node in self.nodes:
            node.kill()


def _classpath() -> str:
    listing = CACHE / f"classpath-{hashlib.sha256(POM.read_bytes()).hexdigest()[:12]}"
    jars = listing.read_text().split(os.pathsep) if listing.exists() else []
    if not jars or not all(Path(jar).exists() for jar in jars):
        goal = ["dependency:build-classpath", f"-Dmdep.outputFile={listing}"]
        _run(["mvn", "--batch-mode", "--quiet", "--file", str(POM), *goal])
    return listing.read_text()


def _run(command: list[str]) -> None:
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        raise RuntimeError(f"{command[0]} failed:\n{result.stdout}{result.stderr}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=9092, help="further nodes take the next ones")
    parser.add_argument("--nodes", type=int, default=1, choices=[1, 3])
    parser.add_argument("--data", type=Path, help="keep topics here (default: discard them)")
    arguments = parser.parse_args()
    if program := missing_program():
        sys.exit(f"A local Kafka needs Java 17+ and Maven, and `{program}` is not on the PATH.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="kafka-") as scratch:
        folder = (arguments.data or Path(scratch)).resolve()
        try:
            with Brokers(folder, arguments.nodes, arguments.port) as kafka:
                print(f"Kafka is ready at {kafka.bootstrap_servers}. Ctrl-C stops it.", flush=True)
                with suppress(KeyboardInterrupt):
                    for node in kafka.nodes:
                        node.wait()
                kafka.nodes[0].stop()  # The last nodes of a cluster would wait for a majority.
        except KeyboardInterrupt:
            pass
        except RuntimeError as error:
            sys.exit(str(error))


if __name__ == "__main__":
    main()
