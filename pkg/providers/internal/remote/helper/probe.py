"""Finds out whether this machine reaches a web server. It is sent alone, not with the other modules."""

import json
import socket
import ssl
import sys
import threading

SECONDS = 2.0


def answers(address: str, host: str, port: int, tls: bool) -> bool:
    """A firewall that goes by names accepts every connection, so only a reply counts."""
    try:
        with socket.create_connection((address, port), SECONDS) as conn:
            if not tls:
                conn.sendall(f"HEAD / HTTP/1.0\r\nHost: {host}\r\n\r\n".encode())
                return conn.recv(1) != b""
            # Nothing is sent, and a machine that lacks the roots must not seem to be cut off.
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
            context.wrap_socket(conn, server_hostname=host).close()
            return True
    except OSError:
        return False


def main() -> None:
    target = json.loads(sys.argv[1])
    reached = threading.Event()

    def attempt(address: str) -> None:
        if answers(address, target["host"], target["port"], target["tls"]):
            reached.set()

    threads = [threading.Thread(target=attempt, args=(address,), daemon=True) for address in target["addresses"]]
    for thread in threads:
        thread.start()
    # The first address may be a name, whose look-up has no time limit.
    threads[0].join(SECONDS)
    for thread in threads[1:]:
        thread.join(2 * SECONDS)
    print("\nsandyard-probe " + ("reached" if reached.is_set() else "silent"), flush=True)


main()
