# Gives each host the firewall driver that it had before the takeover.
- name: Put Neutron's firewall driver back
  hosts: "{{ ovsfw_hosts | default('compute') }}"
  serial: 1
  max_fail_percentage: 0
  become: true
  gather_facts: false
  tasks:
    - name: Go back
      ansible.builtin.import_role:
        name: ovsfw
        tasks_from: back
