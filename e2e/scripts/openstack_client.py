"""Load the real openstack client once, which is slow, and run it many times.

Each line of input is JSON with "env" and "args". Each line of output has "status" and "stderr".
The first line of output is empty JSON, and says that the client is loaded.
The client notes its home and working directory when it loads, so those stay the same.
"""

import contextlib
import importlib
import io
import json
import logging
import os
import sys

shell = importlib.import_module("openstackclient.shell")


def run(args: list[str]) -> dict[str, object]:
    stderr = io.StringIO()
    logging.getLogger().handlers.clear()
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(stderr):
        try:
            status = shell.main(args)
        except SystemExit:
            status = 2
    return {"status": status, "stderr": stderr.getvalue()}


def main() -> None:
    run(["port", "list", "--help"])  # This loads the plugins.
    print("{}", flush=True)
    for line in sys.stdin:
        request = json.loads(line)
        # The client keeps its first connection for good, so each run needs a copy of the process.
        if os.fork() == 0:
            os.environ.update(request["env"])
            print(json.dumps(run(request["args"])), flush=True)
            os._exit(0)
        if os.wait()[1] != 0:
            sys.exit("the client crashed")


if __name__ == "__main__":
    main()
