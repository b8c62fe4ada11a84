# Only for `kubectl throttletrace try`, whose debug pod resizes the pod under test. Nothing else uses it.
# Whoever may create pods in the throttletrace namespace can use this account, and is root on the nodes anyway.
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
  # To refuse where an autoscaler would defeat it.
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers]
    verbs: [list]
  - apiGroups: [autoscaling.k8s.io]
    resources: [verticalpodautoscalers]
    verbs: [list]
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
---
# What the user needs too, as the plugin tries only a pod that its user may resize. Bind it in each namespace:
#   kubectl create rolebinding throttletrace-resize -n shop --clusterrole throttletrace-resize --group throttletrace-users
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: throttletrace-resize
rules:
  - apiGroups: [""]
    resources: [pods/resize]
    verbs: [patch]
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers]
    verbs: [list]
  - apiGroups: [autoscaling.k8s.io]
    resources: [verticalpodautoscalers]
    verbs: [list]
