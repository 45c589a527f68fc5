- name: Stop the agent, whose flows and rules stay
  ansible.builtin.command:
    argv: "{{ ovsfw_agent_stop }}"
  changed_when: true

- name: Start the daemon
  ansible.builtin.command: "systemctl {{ item }} ovsfw"
  loop: [enable, restart]
  changed_when: true

- name: Wait until the watcher filters, because the agent will delete the old flows
  ansible.builtin.command:
    argv: "{{ ovsfw_fwctl + ['status', '--output=json', '--wait', ovsfw_patience] }}"
  changed_when: false
  register: ovsfw_status
  failed_when: ovsfw_status.rc != 0 or not ovsfw_daemon_runs | bool
  when: ovsfw_mode == 'watcher'

- name: Start the agent with its new driver
  ansible.builtin.import_tasks: start_agent.yml
  vars:
    ovsfw_next_driver: "{{ ovsfw_modes[ovsfw_mode].firewall_driver }}"

- name: Wait until the host is healthy
  ansible.builtin.command:
    argv: "{{ ovsfw_fwctl + ['status', '--output=json', '--wait', ovsfw_patience] }}"
  changed_when: false
  register: ovsfw_status
  failed_when: ovsfw_status.rc != 0 or not ovsfw_daemon_runs | bool
