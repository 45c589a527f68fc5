"""Run one of Neutron's programs, such as neutron-server, with the arguments that follow its name.

Debian's python3-neutron has no executables, and the modules behind them move between releases.
"""

import sys
from importlib import metadata
from unittest import mock


def main() -> None:
    del sys.argv[0]
    if sys.argv[0] == "neutron-keepalived-state-change":
        # oslo.log would give logging a lock of eventlet's, at which real threads can hang for good.
        mock.patch("oslo_log.log._fix_eventlet_logging", create=True).start()
    (program,) = (
        entry
        for entry in metadata.distribution("neutron").entry_points
        if entry.group == "console_scripts" and entry.name == sys.argv[0]
    )
    sys.exit(program.load()())


if __name__ == "__main__":
    main()
