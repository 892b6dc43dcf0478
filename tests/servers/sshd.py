"""OpenSSH's server on loopback, with keys and settings of its own."""

import getpass
import os
import subprocess
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from tests.support import free_port, is_listening, program, running, wait_for


class Sshd(NamedTuple):
    port: int
    path: str  # a PATH whose `ssh` has the key, and takes every hostname to this server
    far_programs: Path  # first on the PATH of commands on the far side
    authorized_keys: Path
    log: Path

    def logins(self):
        return self.log.read_text().count("Accepted publickey")


def write_program(path, script):
    path.write_text(script)
    path.chmod(0o755)


@contextmanager
def sshd(folder):
    port, near, far, log = free_port(), folder / "near", folder / "far", folder / "sshd.log"
    near.mkdir()
    far.mkdir()
    for key in ("host_key", "user_key"):
        subprocess.run(
            [program("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True
        )
    (folder / "authorized_keys").write_text((folder / "user_key.pub").read_text())
    (folder / "known_hosts").write_text("test-node " + (folder / "host_key.pub").read_text())
    # The test's PATH follows, for the tripwires that stand before real GPU tools.
    (folder / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host_key\nPidFile none\nStrictModes no\n"
        f"AuthorizedKeysFile {folder}/authorized_keys\nUsePAM no\nPasswordAuthentication no\n"
        "KbdInteractiveAuthentication no\nPermitUserRC no\nAcceptEnv *\n"
        f'SetEnv HOME={far} "PATH={far}:{os.environ["PATH"]}"\n'
    )
    (folder / "ssh_config").write_text(
        f"HostName 127.0.0.1\nPort {port}\nUser {getpass.getuser()}\nIdentityFile {folder}/user_key\n"
        f"IdentitiesOnly yes\nIdentityAgent none\nHostKeyAlias test-node\nSendEnv *\n"
        f"UserKnownHostsFile {folder}/known_hosts\nGlobalKnownHostsFile none\n"
    )
    write_program(near / "ssh", f'#!/bin/sh\nexec {program("ssh")} -F {folder}/ssh_config "$@"\n')
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)  # as root it needs this, which its service would make
    with running([program("sshd"), "-D", "-f", folder / "sshd_config", "-E", log]):
        wait_for(lambda: is_listening(port), "sshd")
        yield Sshd(port, f"{near}:{os.environ['PATH']}", far, folder / "authorized_keys", log)
