- name: Set the agent's firewall driver
  ansible.builtin.lineinfile:
    path: "{{ ovsfw_agent_config | last }}"
    regexp: "{{ ovsfw_driver_line }}"
    line: "firewall_driver = {{ ovsfw_next_driver }}"

- name: Start the agent
  ansible.builtin.command:
    argv: "{{ ovsfw_agent_start }}"
  changed_when: true
