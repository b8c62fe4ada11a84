# A namespace in which the plugin's user may create pods, but Pod Security refuses the debug pod.
apiVersion: v1
kind: Namespace
metadata:
  name: baseline
  labels: { pod-security.kubernetes.io/enforce: baseline }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: { name: operator, namespace: baseline }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: system:aggregate-to-edit }
subjects: [{ apiGroup: rbac.authorization.k8s.io, kind: User, name: operator }]
