"""A stand-in for sshd and ssh, over a socket in the working folder.

`serve NAME` is process 1 of a simulated host. `call FOLDER [-x] NAME WORD…` hands it our streams,
so that what it starts is no descendant of ours, and lives on if we are killed.
"""

import os
import signal
import socket
import subprocess
import sys


def serve(name):
    socket.sethostname(name)
    server = socket.create_server(f"{name}.new", family=socket.AF_UNIX)
    os.rename(f"{name}.new", f"{name}.socket")
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        with server.accept()[0] as caller:
            if os.fork() == 0:
                run_for(caller)
                os._exit(0)


def run_for(caller):
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    line, (stdin, stdout, stderr), _, _ = socket.recv_fds(caller, 1 << 16, 3)
    streams = {"stdin": stdin, "stdout": stdout, "stderr": stderr}
    code = subprocess.call(line, shell=True, start_new_session=True, **streams)
    caller.send(bytes([code % 256]))


def call(folder, *words):
    name, *command = (word for word in words if word != "-x")
    with socket.socket(socket.AF_UNIX) as host:
        host.connect(f"{folder}/{name}.socket")
        socket.send_fds(host, [" ".join(command).encode()], [0, 1, 2])
        sys.exit(host.recv(1)[0])


{"serve": serve, "call": call}[sys.argv[1]](*sys.argv[2:])
