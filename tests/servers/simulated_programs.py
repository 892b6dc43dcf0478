"""The nvidia-smi, ssh and workload of `simulated_rack`. They start quickly, and reach only that rack."""

import getopt
import json
import os
import select
import socket
import sys

NODE_VARIABLE = "SIMULATED_NODE"
SSH_OPTIONS = "46AaCfGgKkMNnqsTtVvXxYyB:b:c:D:E:e:F:I:i:J:L:l:m:O:o:p:Q:R:S:W:w:"


def ask_rack():
    connection = socket.socket()
    connection.connect(("127.0.0.1", int(port)))
    hostname = os.environ.get(NODE_VARIABLE, hostnames.split(",")[0])
    connection.sendall(json.dumps([hostname, program, *arguments]).encode() + b"\n")
    return connection, json.loads(connection.makefile().readline())


def nvidia_smi():
    _, (exit_status, stdout, stderr) = ask_rack()
    sys.stdout.write(stdout)
    sys.stderr.write(stderr)
    sys.exit(exit_status)


def workload():
    connection, log = ask_rack()
    with open(log, "rb") as progress:  # noqa: PTH123 - pathlib is slow to import
        while not select.select([connection], [], [], 0.02)[0]:  # until the rack is gone
            sys.stdout.buffer.write(progress.read())
            sys.stdout.buffer.flush()


def ssh():
    _, (destination, *rest) = getopt.getopt(arguments, SSH_OPTIONS)
    _, words = getopt.getopt(rest, SSH_OPTIONS)
    hostname = destination.rpartition("@")[2]
    if hostname not in hostnames.split(","):
        print(f"ssh: Could not resolve hostname {hostname}: Name or service not known", file=sys.stderr)
        sys.exit(255)
    os.execve("/bin/sh", ["sh", "-c", " ".join(words)], {**os.environ, NODE_VARIABLE: hostname})


if __name__ == "__main__":
    port, hostnames, program, *arguments = sys.argv[1:]
    {"nvidia-smi": nvidia_smi, "ssh": ssh, "workload": workload}[program]()
