# Optional: lets `kubectl debug`, or a tracing pod of your own, read specs, events and exit reasons.
# The plugin does not need it, as it asks with its user's credentials.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: throttletrace
  namespace: throttletrace
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: throttletrace-tracer
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [get]
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: throttletrace-tracer
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: throttletrace-tracer
subjects:
  - kind: ServiceAccount
    name: throttletrace
    namespace: throttletrace
  # The pod of `kubectl debug node` runs as this one.
  - kind: ServiceAccount
    name: default
    namespace: throttletrace
