# Where debug pods and the recorder run. Whoever may create pods here can become root on any node.
apiVersion: v1
kind: Namespace
metadata:
  name: throttletrace
  labels:
    app.kubernetes.io/name: throttletrace
    pod-security.kubernetes.io/enforce: privileged
    pod-security.kubernetes.io/enforce-version: v1.34
    pod-security.kubernetes.io/warn: privileged
    pod-security.kubernetes.io/warn-version: v1.34
    # Each debug pod leaves a mark in the audit log.
    pod-security.kubernetes.io/audit: baseline
    pod-security.kubernetes.io/audit-version: v1.34
  annotations:
    throttletrace/pod-security-reason: >-
      Debug pods and the recorder load eBPF programs that only watch. They need hostPID, hostPath
      mounts and capabilities that the baseline level forbids.
    throttletrace/pod-security-review-by: "2027-06-30"
