# Prometheus alerts for "fwctl daemon --metrics-address", scraped as the job "ovsfw".
groups:
  - name: ovsfw
    rules:
      - alert: OvsfwDown
        expr: up{job="ovsfw"} == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "The daemon is down. The flows stand, but nothing follows changes."}
      - alert: OvsfwUnhealthy
        expr: ovsfw_healthy == 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "Run fwctl status on {{ $labels.instance }}."}
      - alert: OvsfwPolicyStale
        # In driver mode the age grows between changes; drop this alert there.
        expr: ovsfw_policy_age_seconds > 600
        labels: {severity: warning}
        annotations: {summary: "The source has not confirmed the policy for ten minutes."}
      - alert: OvsfwDrift
        expr: increase(ovsfw_drift_repairs_total[15m]) > 5
        labels: {severity: warning}
        annotations: {summary: "Something else keeps changing the firewall's flows."}
      - alert: OvsfwPortClosed
        expr: ovsfw_ports{state="closed"} > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "A port passes nothing. fwctl status says why."}
      - alert: OvsfwVMUnfiltered
        expr: ovsfw_unfiltered_vms > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "A VM that the policy does not name is not filtered. fwctl status lists it."}
      - alert: OvsfwPortInAudit
        expr: ovsfw_ports{state="audit"} > 0
        for: 1h
        labels: {severity: warning}
        annotations: {summary: "A port is in audit mode, so what its rules deny passes. fwctl status lists it."}
      - alert: OvsfwPortInQuarantine
        expr: ovsfw_quarantined_ports > 0
        for: 1d
        labels: {severity: info}
        annotations: {summary: "A VM has been in quarantine for a day. fwctl quarantine lists it."}
      - alert: OvsfwPortWithoutAddress
        expr: ovsfw_ports_without_address > 0
        for: 2m
        labels: {severity: warning}
        annotations: {summary: "A VM sends, and has learned no address. fwctl status says why."}
      - alert: OvsfwAddressRefused
        expr: ovsfw_refused_addresses > 0
        for: 15m
        labels: {severity: info}
        annotations: {summary: "A VM keeps trying an address that it may not have. fwctl status says why."}
      - alert: OvsfwConntrackFull
        expr: ovsfw_port_conntrack_full == 1
        for: 2m
        labels: {severity: warning}
        annotations: {summary: "Port {{ $labels.port }} is at its limit, and loses new connections."}
