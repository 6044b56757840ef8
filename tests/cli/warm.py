"""Runs commands in forks of a process that has done the imports, which are most of a short command's time.

`warm.py serve` listens in its working directory, and `warm.py THAT_DIRECTORY ARGUMENT...` stands for the command.
"""

import marshal
import os
import socket
import sys


def serve():
    import atexit
    import importlib
    import signal
    import threading

    from flowline.cli import main

    for name in (
        "cli.bench",
        "cli.commands",
        "cli.jobs",
        "jobs.skipping",
        "observing.profiling",
        "io.table.incoming",
    ):
        importlib.import_module(f"flowline.{name}")
    importlib.import_module("pandas")
    server = socket.create_server("warm", family=socket.AF_UNIX)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    threading.Thread(target=lambda: (os.read(0, 1), os._exit(0)), daemon=True).start()  # It ends with the tests.
    print("ready", flush=True)
    while True:
        connection, _ = server.accept()
        if not os.fork():
            break
        connection.close()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    request, descriptors, *_ = socket.recv_fds(connection, 1 << 16, 3)
    for number, descriptor in enumerate(descriptors):
        os.dup2(descriptor, number)
        os.close(descriptor)
    folder, arguments = marshal.loads(request)
    os.chdir(folder)
    try:
        status = main(arguments)
    except SystemExit as ended:
        status = ended.code
    atexit._run_exitfuncs()
    connection.send(bytes([status]))
    os._exit(0)


def ask(servers_folder, *arguments):
    folder, client = os.getcwd(), socket.socket(socket.AF_UNIX)
    os.chdir(servers_folder)  # The path of a socket must be short.
    client.connect("warm")
    socket.send_fds(client, [marshal.dumps((folder, arguments))], [0, 1, 2])
    sys.exit(client.recv(1)[0])


if __name__ == "__main__":
    serve() if sys.argv[1:] == ["serve"] else ask(*sys.argv[1:])
