- name: Find out what the host is
  ansible.builtin.setup:
    gather_subset: ["!all", "!min", platform, pkg_mgr, selinux]

- name: Install the packages
  vars:
    ovsfw_is_debian: "{{ ansible_facts.pkg_mgr == 'apt' }}"
    ovsfw_machine: "{{ ansible_facts.architecture }}"
    ovsfw_patterns:
      deb: ["ovsfw_*_{{ {'x86_64': 'amd64', 'aarch64': 'arm64'}[ovsfw_machine] }}.deb", "python3-ovsfw-neutron_*.deb"]
      rpm: ["ovsfw-*.{{ ovsfw_machine }}.rpm", "python3-ovsfw-neutron-*.rpm"]
    ovsfw_wanted: "{{ ovsfw_patterns['deb' if ovsfw_is_debian | bool else 'rpm'][:2 if ovsfw_mode == 'driver' else 1] }}"
    ovsfw_files: "{{ query('fileglob', *(ovsfw_wanted | map('regex_replace', '^', ovsfw_packages ~ '/') | list)) }}"
    ovsfw_copies: "{{ ovsfw_files | map('basename') | map('regex_replace', '^', '/var/cache/ovsfw/') | list }}"
  block:
    - name: Want one file of each package
      ansible.builtin.assert:
        that: ovsfw_files | length == ovsfw_wanted | length
        quiet: true
        fail_msg: "{{ ovsfw_packages }} must have one each of {{ ovsfw_wanted | join(' and ') }}; give its full path"

    - name: Copy them
      ansible.builtin.copy:
        src: "{{ item }}"
        dest: /var/cache/ovsfw/
        mode: "0644"
      loop: "{{ ovsfw_files }}"
      register: ovsfw_copied

    - name: Look for an installed fwctl
      ansible.builtin.stat:
        path: /usr/bin/fwctl
      register: ovsfw_installed

    - name: Install them
      ansible.builtin.command:
        argv: "{{ (['dpkg', '--install', '--force-confold'] if ovsfw_is_debian | bool else ['rpm', '--upgrade', '--replacepkgs']) + ovsfw_copies }}"
      changed_when: true
      when: ovsfw_copied is changed or not ovsfw_installed.stat.exists
  rescue:
    - name: Delete the copies, so that the next run installs again
      ansible.builtin.file:
        path: /var/cache/ovsfw
        state: absent
    - name: Stop here
      ansible.builtin.fail:
        msg: The packages could not be installed. The reason is above.

- name: Let the agent reach the driver's socket under SELinux
  ansible.builtin.command: "{{ item }}"
  loop:
    - semodule -i /usr/share/ovsfw/selinux/ovsfw.cil
    - restorecon -RFi /run/ovsfw
  changed_when: ovsfw_copied is changed
  when: ovsfw_mode == 'driver' and ansible_facts.selinux.status | default('') == 'enabled'
