"""Serves a `{uri: body}` tree on loopback as a BMC would: with sessions and `$expand`."""

import base64
import json
import secrets
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

from tests.support import sample

USER, PASSWORD = "operator", "correct horse"
LOGIN = {"RACKBENCH_USER": USER, "RACKBENCH_PASSWORD": PASSWORD}
ROOT = "/redfish/v1"
SESSIONS = f"{ROOT}/SessionService/Sessions"


def recorded(name):
    return json.loads(sample(f"redfish/{name}.json").read_text())


class Bmc(ThreadingHTTPServer):
    def __init__(self, tree, expands):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.tree, self.expands = tree, expands
        self.url = f"redfish+http://127.0.0.1:{self.server_port}"
        self.sessions = set()
        self.logins = 0
        self.gets = []
        self.faults = {}  # path: (status, body[, headers]), in place of the right answer
        self.hung = set()  # paths that are not answered
        self.stopped = threading.Event()
        self.takes_basic = False
        self.connections = 0
        self.may_answer_login = threading.Event()
        self.may_answer_login.set()

    def verify_request(self, *arguments):
        self.connections += 1
        return True

    def resource(self, path):
        if path.rstrip("/") in self.tree:
            return self.tree[path.rstrip("/")]
        path, _, query = path.partition("?")
        body = self.tree.get(path.rstrip("/"))
        if not (body and self.expands and query == "$expand=."):
            return None
        members = [self.tree.get(each["@odata.id"].rstrip("/"), each) for each in body["Members"]]
        return body | {"Members": members}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        bmc, path = self.server, unquote(self.path)
        bmc.gets.append(path)
        basic = f"Basic {base64.b64encode(f'{USER}:{PASSWORD}'.encode()).decode()}"
        is_known = self.headers["X-Auth-Token"] in bmc.sessions or (
            bmc.takes_basic and self.headers["Authorization"] == basic
        )
        if path.rstrip("/") != ROOT and not is_known:
            return self.answer(401, b"<html>broken")
        if path in bmc.hung:
            self.close_connection = True
            return bmc.stopped.wait()
        if path in bmc.faults:
            return self.answer(*bmc.faults[path])
        body = bmc.resource(path)
        return self.answer(404) if body is None else self.answer(200, json.dumps(body).encode())

    def do_POST(self):
        bmc = self.server
        given = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        bmc.logins += 1
        bmc.may_answer_login.wait()
        if SESSIONS in bmc.faults:
            return self.answer(*bmc.faults[SESSIONS])
        if given != {"UserName": USER, "Password": PASSWORD}:
            return self.answer(401)
        bmc.sessions.add(token := secrets.token_hex())
        return self.answer(201, headers={"X-Auth-Token": token, "Location": f"{SESSIONS}/{token}"})

    def do_DELETE(self):
        self.server.sessions -= {self.path.rpartition("/")[2]} & {self.headers["X-Auth-Token"]}
        self.answer(200)

    def answer(self, status, body=b"{}", headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@contextmanager
def serving(tree, expands=True):
    with Bmc(tree, expands) as bmc:
        thread = threading.Thread(target=bmc.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield bmc
        finally:
            bmc.stopped.set()
            bmc.shutdown()
            thread.join()
