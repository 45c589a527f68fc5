- name: Install the packages
  ansible.builtin.include_tasks: install.yml
  when: ovsfw_packages | length > 0

- name: Find the agent's firewall driver
  ansible.builtin.import_tasks: find_driver.yml

# A fact, because the way back reads the agent's driver anew, and must not be skipped for what it finds.
- name: Take note of whether the host is yet to be taken over
  ansible.builtin.set_fact:
    ovsfw_is_new: "{{ ovsfw_present_driver != ovsfw_modes[ovsfw_mode].firewall_driver }}"

- name: Want a driver that the agent can load
  ansible.builtin.command:
    argv: "{{ ovsfw_agent_python + ['-c', 'import ovsfw_neutron'] }}"
  changed_when: false
  check_mode: false
  when: ovsfw_mode == 'driver' and ovsfw_is_new | bool

- name: Ask the doctor, which changes nothing
  ansible.builtin.command:
    argv: "{{ ovsfw_fwctl + ['doctor'] + ovsfw_flags + ovsfw_doctor_flags + ovsfw_agent_config | map('regex_replace', '^', '--agent-config=') | list }}"
  changed_when: false
  check_mode: false
  when: ovsfw_is_new | bool

- name: Remember the driver for the way back
  ansible.builtin.copy:
    content: "{{ ovsfw_previous_driver }}"
    dest: "{{ ovsfw_memo }}"
    mode: "0644"

- name: Write the daemon's settings
  ansible.builtin.lineinfile:
    path: /etc/ovsfw/ovsfw.env
    regexp: "^{{ item.key }}="
    line: "{{ item.key }}={{ item.value | trim }}"
  loop: "{{ {'FWCTL_BRIDGE': ovsfw_bridge, 'FWCTL_ARGS': (ovsfw_flags | join(' ')) ~ ' ' ~ ovsfw_daemon_flags} | dict2items }}"
  register: ovsfw_settings

- name: Take over, or else go back
  when: ovsfw_is_new | bool
  block:
    - name: Take over
      ansible.builtin.import_tasks: takeover.yml
  rescue:
    - name: Keep the reason
      ansible.builtin.set_fact:
        ovsfw_failure: "{{ ansible_failed_result.stdout | default('') }} {{ ansible_failed_result.stderr | default('') }} {{ ansible_failed_result.msg | default('') }}"
    - name: Go back
      ansible.builtin.import_tasks: back.yml
    - name: Stop here
      ansible.builtin.fail:
        msg: "The takeover failed, and the host is back with {{ ovsfw_previous_driver }}: {{ ovsfw_failure }}"

- name: Restart a daemon whose settings have changed
  ansible.builtin.command: systemctl restart ovsfw
  changed_when: true
  when: ovsfw_settings is changed and not ovsfw_is_new | bool

- name: Want the host healthy before the next one is touched
  ansible.builtin.command:
    argv: "{{ ovsfw_fwctl + ['status', '--wait', ovsfw_patience] }}"
  changed_when: false
