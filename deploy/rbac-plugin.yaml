# What a user of `kubectl throttletrace` needs. Put your own group in place of throttletrace-users.
# Creating pods in the throttletrace namespace amounts to root on the nodes.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: throttletrace-run
  namespace: throttletrace
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, get, list, delete]
  # Exec is for the records that a debug pod's log has lost, and port-forward for `top` and `incidents`.
  - apiGroups: [""]
    resources: [pods/exec, pods/portforward]
    verbs: [create, get]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: throttletrace-run
  namespace: throttletrace
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: throttletrace-run
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: throttletrace-users
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: throttletrace-read
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list]
  # For their selectors.
  - apiGroups: [""]
    resources: [services]
    verbs: [get]
  - apiGroups: [apps]
    resources: [deployments, statefulsets, daemonsets]
    verbs: [get]
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
---
# To narrow this, make it a RoleBinding in each namespace whose pods may be traced.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: throttletrace-read
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: throttletrace-read
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: throttletrace-users
