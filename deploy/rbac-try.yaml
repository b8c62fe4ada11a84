# Only for `kubectl throttletrace try`, whose debug pod resizes the pod under test. Nothing else uses it.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: throttletrace-try
  namespace: throttletrace
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: throttletrace-try
rules:
  - apiGroups: [""]
    resources: [pods/resize]
    verbs: [patch]
  # For a Guaranteed pod it lists the node's pods, to see how large a request the node has room for.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get]
---
# To allow only the Burstable pods of one namespace, make this a RoleBinding there.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: throttletrace-try
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: throttletrace-try
subjects:
  - kind: ServiceAccount
    name: throttletrace-try
    namespace: throttletrace
