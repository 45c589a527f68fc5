- name: Find the agent's firewall driver
  ansible.builtin.import_tasks: find_driver.yml

- name: Ask whether ovsfw has a policy here
  ansible.builtin.command:
    argv: "{{ ovsfw_fwctl + ['export', '--last-good'] }}"
  register: ovsfw_policy
  changed_when: false
  check_mode: false
  # Only a takeover that failed early may leave an agent that is set up for ovsfw without one.
  failed_when: ovsfw_policy.rc != 0 and ovsfw_present_driver != ovsfw_previous_driver and ovsfw_failure is undefined

- name: Go back
  when: ovsfw_policy.rc == 0 or ovsfw_present_driver != ovsfw_previous_driver or ovsfw_failure is defined
  vars:
    ovsfw_step_aside: "{{ ovsfw_fwctl + ['step-aside'] + (['--for-iptables'] if 'iptables' in ovsfw_previous_driver | lower else []) }}"
  block:
    - name: Want a way back for every VM, before anything is stopped
      ansible.builtin.command:
        argv: "{{ ovsfw_step_aside + ['--dry-run'] }}"
      changed_when: false
      check_mode: false
      when: ovsfw_policy.rc == 0

    - name: Stop the agent
      ansible.builtin.command:
        argv: "{{ ovsfw_agent_stop }}"
      changed_when: true

    - name: Stop the daemon, whose flows stay
      ansible.builtin.command: "systemctl {{ item }} ovsfw"
      loop: [disable, stop]
      changed_when: true

    - name: Make room for Neutron's driver
      ansible.builtin.command:
        argv: "{{ ovsfw_step_aside }}"
      changed_when: true
      when: ovsfw_policy.rc == 0

    - name: Start the agent with its old driver
      ansible.builtin.import_tasks: start_agent.yml
      vars:
        ovsfw_next_driver: "{{ ovsfw_previous_driver }}"

    - name: Take ovsfw off the bridge once that driver is in charge
      ansible.builtin.command:
        argv: "{{ ovsfw_fwctl + ['remove', '--wait', ovsfw_patience] }}"
      changed_when: true
      when: ovsfw_policy.rc == 0
