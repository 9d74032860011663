"""One end of a transfer through Mooncake's engine. With a peer's name, it fetches that peer's buffer."""

import ctypes
import socket
import sys
import time

from mooncake.engine import TransferEngine

SIZE = 4 << 20
PORT = 7000
CONTENT = bytes(range(256)) * (SIZE // 256)

engine, memory = TransferEngine(), ctypes.create_string_buffer(SIZE)
address = ctypes.addressof(memory)
assert engine.initialize(socket.gethostname(), "P2PHANDSHAKE", "rdma", "") == 0
assert engine.register_memory(address, SIZE) == 0

if len(sys.argv) == 1:
    memory.raw = CONTENT
    caller, _ = socket.create_server(("", PORT)).accept()
    caller.sendall(b"%d %d\n" % (engine.get_rpc_port(), address))
    caller.recv(1)
else:
    while (holder := socket.socket()).connect_ex((sys.argv[1], PORT)):
        time.sleep(0.01)
    port, remote = map(int, holder.makefile().readline().split())
    assert engine.transfer_sync_read(f"{sys.argv[1]}:{port}", address, remote, SIZE) == 0
    assert memory.raw == CONTENT
    print("the bytes arrived")
