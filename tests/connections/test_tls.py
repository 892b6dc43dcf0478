import ssl
import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support import program, rackbench


@pytest.fixture
def port(tmp_path):
    """An exporter whose certificate, in cert.pem, names only localhost."""
    words = "req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -keyout key.pem -out cert.pem"
    subprocess.run([program("openssl"), *words.split()], cwd=tmp_path, check=True, capture_output=True)
    (tmp_path / "metrics").write_text('DCGM_FI_DEV_POWER_USAGE{gpu="0"} 81.5\n')
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "cert.pem", tmp_path / "key.pem")
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)
    ) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server.server_port
        server.shutdown()


def test_a_certificate_needs_a_known_authority_and_the_right_name(port, tmp_path):
    known = {"SSL_CERT_FILE": str(tmp_path / "cert.pem")}
    assert "81.5" in rackbench("probe", f"https://localhost:{port}", env=known).stdout
    assert "untrusted" in rackbench("probe", f"https://localhost:{port}", status=4).stderr
    assert "mismatch" in rackbench("probe", f"https://127.0.0.1:{port}", env=known, status=4).stderr
