# What `kubectl throttletrace top` and `incidents` need. Put your own group in place of
# throttletrace-viewers. It can create, change and run nothing.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: throttletrace-view
  namespace: throttletrace
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  # This reaches the loopback of each running pod here, and so what the recorders know of every namespace.
  - apiGroups: [""]
    resources: [pods/portforward]
    verbs: [create, get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: throttletrace-view
  namespace: throttletrace
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: throttletrace-view
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: throttletrace-viewers
---
# For `top`, to know which pods no recorder saw, and for `-l` and `svc/NAME`.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: throttletrace-view
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  - apiGroups: [""]
    resources: [services]
    verbs: [get]
---
# Leave this out for a group that may already list the pods that it asks about.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: throttletrace-view
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: throttletrace-view
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: throttletrace-viewers
