# Takes the hosts over one at a time. If one fails, it goes back, and the rest are left alone.
- name: Put ovsfw in the place of Neutron's firewall driver
  hosts: "{{ ovsfw_hosts | default('compute') }}"
  serial: 1
  max_fail_percentage: 0
  become: true
  gather_facts: false
  tasks:
    - name: Take the host over
      ansible.builtin.import_role:
        name: ovsfw
