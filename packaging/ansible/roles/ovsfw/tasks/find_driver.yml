# The file may have the password of the message bus.
- name: Read the agent's settings
  ansible.builtin.slurp:
    src: "{{ ovsfw_agent_config | last }}"
  register: ovsfw_agent_file
  no_log: true

- name: Read which driver the agent had before ovsfw
  ansible.builtin.slurp:
    src: "{{ ovsfw_memo }}"
  register: ovsfw_memo_file
  failed_when: false

- name: Take note of the agent's driver
  ansible.builtin.set_fact:
    ovsfw_present_driver: "{{ ([''] + ovsfw_agent_file.content | b64decode | regex_findall(ovsfw_driver_line, multiline=True)) | last }}"

- name: Take note of the driver to go back to
  ansible.builtin.set_fact:
    ovsfw_previous_driver: >-
      {{ ovsfw_memo_file.content | default('') | b64decode | trim if ovsfw_present_driver in ['ovsfw', 'noop'] else ovsfw_present_driver }}

- name: Want a driver to go back to
  ansible.builtin.assert:
    that: ovsfw_previous_driver | length > 0
    quiet: true
    fail_msg: >-
      {{ ovsfw_agent_config | last }} names none of Neutron's drivers as its firewall_driver.
      {{ 'If ovsfw was set up by hand, write the name of the earlier driver into ' ~ ovsfw_memo if ovsfw_present_driver
      else 'End ovsfw_agent_config with the file that sets it' }}.
