"""Run the OVS scenario of Neutron's functional firewall suite, unmodified, through our driver.

Takes the path of fwctl, and needs the switch in OVS_RUNDIR and its network namespace.

The suite builds OVSFirewallDriver by name, so that name is pointed at ours, with a daemon for
each test's bridge. Bridges use the userspace datapath, and scratch files go to OVS_RUNDIR.
"""

import neutron.tests.functional  # noqa: F401  # First: it applies eventlet's monkey patch.

# isort: split
import os
import subprocess
import sys
import time
import unittest
from pathlib import Path
from typing import Any

RUN_DIR = Path(os.environ["OVS_RUNDIR"])
os.environ.update(
    OS_SUDO_TESTING="1",
    OS_ROOTWRAP_CMD="timeout --foreground 900",  # Like sudo it forks, but it keeps OVS_RUNDIR.
    OS_LOG_PATH=str(RUN_DIR),
    OS_TEST_TIMEOUT="180",
)

import testscenarios
from neutron.agent.common import ovs_lib
from neutron.tests.common.exclusive_resources import resource_allocator
from neutron.tests.functional.agent import test_firewall
from oslo_config import cfg

from ovsfw_neutron import driver


def use_userspace_datapath() -> None:
    stock_init = ovs_lib.OVSBridge.__init__

    def netdev_init(self: Any, br_name: str, datapath_type: str = "") -> None:
        stock_init(self, br_name, "netdev")

    ovs_lib.OVSBridge.__init__ = netdev_init


def use_our_driver(test: unittest.TestCase) -> None:
    def build(bridge: Any) -> driver.OvsfwFirewallDriver:
        socket = RUN_DIR / f"{bridge.br_name}.driver"
        command = [
            sys.argv[1],
            "daemon",
            "--bridge",
            bridge.br_name,
            "--driver-socket",
            str(socket),
        ]
        daemon = subprocess.Popen(command, stderr=subprocess.DEVNULL)
        test.addCleanup(daemon.wait)
        test.addCleanup(daemon.terminate)
        while not socket.exists() and daemon.poll() is None:
            time.sleep(0.01)
        cfg.CONF.set_override("socket", str(socket), "ovsfw")
        return driver.OvsfwFirewallDriver(bridge)

    test_firewall.openvswitch_firewall.OVSFirewallDriver = build


class Result(unittest.TextTestResult):
    def startTest(self, test: unittest.TestCase) -> None:
        use_our_driver(test)
        super().startTest(test)


def main() -> None:
    use_userspace_datapath()
    resource_allocator.TMP_DIR = str(RUN_DIR / "resources")
    # Neutron's default OVSDB address, here on the namespace's own loopback.
    remote = ["ovsdb-server/add-remote", "ptcp:6640:127.0.0.1"]
    subprocess.run(["ovs-appctl", "-t", "ovsdb-server", *remote], check=True)
    suite = unittest.TestSuite()
    for case in test_firewall.FirewallTestCase, test_firewall.FirewallTestCaseIPv6:
        case.scenarios = case.scenarios_ovs_fw_interfaces
        tests = unittest.TestLoader().loadTestsFromTestCase(case)
        suite.addTests(testscenarios.generate_scenarios(tests))
    runner = unittest.TextTestRunner(verbosity=2, resultclass=Result)  # type: ignore[arg-type]
    result = runner.run(suite)
    sys.exit(not result.wasSuccessful())


if __name__ == "__main__":
    main()
