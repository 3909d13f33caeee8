"""Stand-ins for launchers that are too large to install for a test.

fake_launchers.py pmi N COMMAND...    starts N ranks, as Hydra does
fake_launchers.py agent PORT          serves a store, as torchrun's agent does
"""

import os
import socket
import socketserver
import struct
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor


def serve_pmi(connection, values, barrier):
    """Returns whether the rank said finalize, without which Hydra kills the job."""
    with connection, connection.makefile("rw") as stream:
        for line in stream:
            ask = dict(word.split("=", 1) for word in line.split())
            if ask["cmd"] == "init":
                answer = "response_to_init pmi_version=1 pmi_subversion=1 rc=0"
            elif ask["cmd"] == "get_my_kvsname":
                answer = "my_kvsname kvsname=space"
            elif ask["cmd"] == "put":
                assert len(line) < 1024 and ask["key"] not in values
                values[ask["key"]] = ask["value"]
                answer = "put_result rc=0"
            elif ask["cmd"] == "barrier_in":
                barrier.wait()
                answer = "barrier_out"
            elif ask["cmd"] == "get":
                answer = f"get_result rc=0 value={values[ask['key']]}"
            else:
                assert ask["cmd"] == "finalize"
                print("cmd=finalize_ack", file=stream, flush=True)
                return True
            print(f"cmd={answer}", file=stream, flush=True)
    return False


def pmi(size, command):
    values, barrier = {}, threading.Barrier(size, timeout=30)

    def run_rank(rank):
        ours, theirs = socket.socketpair()
        seat = {"PMI_FD": theirs.fileno(), "PMI_RANK": rank, "PMI_SIZE": size}
        seat |= {"MPI_LOCALRANKID": rank, "MPI_LOCALNRANKS": size}
        environment = os.environ | {name: str(value) for name, value in seat.items()}
        with theirs:
            process = subprocess.Popen(command, env=environment, pass_fds=[theirs.fileno()])
        return serve_pmi(ours, values, barrier) and process.wait() == 0

    with ThreadPoolExecutor(size) as pool:
        return 0 if all(pool.map(run_rank, range(size))) else 1


def agent(port):
    values = {}

    class Client(socketserver.StreamRequestHandler):
        def text(self):
            return self.rfile.read(struct.unpack("<Q", self.rfile.read(8))[0])

        def handle(self):
            assert self.rfile.read(5) == struct.pack("<BI", 0, 0x3C85F7CE)
            while query := self.rfile.read(1):
                key, value = self.text(), self.text()
                if query == b"\1":
                    values[key] = value
                    print("set", value.decode(), flush=True)
                else:
                    assert query == b"\2" and self.text() == value
                    value = values.get(key, value)
                    self.wfile.write(struct.pack("<Q", len(value)) + value)
                    print("read", flush=True)

    with socketserver.ThreadingTCPServer(("127.0.0.2", port), Client) as server:
        print("ready", flush=True)
        server.serve_forever()


if __name__ == "__main__":
    number = int(sys.argv[2])
    sys.exit(pmi(number, sys.argv[3:]) if sys.argv[1] == "pmi" else agent(number))
