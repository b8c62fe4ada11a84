# Rendered from deploy/chart by `cargo xtask chart`. Apply namespace.yaml first.
---
# Source: throttletrace/templates/openshift.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: throttletrace-recorder-scc
  namespace: throttletrace
rules:
  - apiGroups: [security.openshift.io]
    resources: [securitycontextconstraints]
    resourceNames: [throttletrace-recorder]
    verbs: [use]
---
# Source: throttletrace/templates/openshift.yaml
# Debug pods run under the namespace's other service accounts.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: throttletrace-recorder-scc
  namespace: throttletrace
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: throttletrace-recorder-scc
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: system:serviceaccounts:throttletrace
---
# Source: throttletrace/templates/openshift.yaml
# What the recorder and the plugin's debug pods ask for, and no more.
apiVersion: security.openshift.io/v1
kind: SecurityContextConstraints
metadata:
  name: throttletrace-recorder
  labels:
    app.kubernetes.io/name: throttletrace
    app.kubernetes.io/component: recorder
    app.kubernetes.io/instance: "throttletrace"
allowHostPID: true
allowHostDirVolumePlugin: true
allowHostIPC: false
allowHostNetwork: false
allowHostPorts: false
allowPrivilegedContainer: false
allowPrivilegeEscalation: false
allowedCapabilities: [BPF, PERFMON, SYS_PTRACE, DAC_READ_SEARCH, NET_ADMIN]
readOnlyRootFilesystem: true
runAsUser: { type: RunAsAny }
seLinuxContext: { type: RunAsAny }
fsGroup: { type: RunAsAny }
supplementalGroups: { type: RunAsAny }
seccompProfiles: ["*"]
volumes: [emptyDir, hostPath, projected]
