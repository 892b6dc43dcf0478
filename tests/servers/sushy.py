"""OpenStack's Redfish emulator, over TLS with a self-signed certificate. It has Thermal, but no Power."""

import subprocess
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support import free_port, is_listening, program, running, wait_for


@contextmanager
def sushy(folder):
    """Gives its address and its certificate's fingerprint."""
    fingerprint = _self_sign(folder / "bmc.pem")
    (folder / "sushy.conf").write_text(f"SUSHY_EMULATOR_STATE_DIR = {str(folder)!r}\n")
    port = free_port()
    command = [program("sushy-emulator"), "--config", folder / "sushy.conf", "--fake"]
    command += ["-i", "127.0.0.1", "-p", port]
    command += ["--ssl-certificate", folder / "bmc.pem", "--ssl-key", folder / "bmc.pem"]
    with running(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL):
        wait_for(lambda: is_listening(port), "sushy-emulator")
        yield f"redfish://127.0.0.1:{port}", fingerprint


def _self_sign(path):
    key = ec.generate_private_key(ec.SECP256R1())
    name, now = x509.Name.from_rfc4514_string("CN=bmc"), datetime.now(UTC)
    certificate = x509.CertificateBuilder(name, name, key.public_key(), 1, now, now + timedelta(days=1)).sign(
        key, hashes.SHA256()
    )
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(secret + certificate.public_bytes(pem))
    return certificate.fingerprint(hashes.SHA256()).hex()
