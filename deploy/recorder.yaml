# Rendered from deploy/chart by `cargo xtask chart`. Apply namespace.yaml first.
---
# Source: throttletrace/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: throttletrace-recorder
  namespace: throttletrace
  labels:
    app.kubernetes.io/name: throttletrace
    app.kubernetes.io/component: recorder
    app.kubernetes.io/instance: "throttletrace"
---
# Source: throttletrace/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: throttletrace-recorder
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [get]
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
  # Each verdict is a new Event, and none is ever changed.
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
  # These name the Deployment, CronJob or DeploymentConfig of a pod.
  - apiGroups: [apps]
    resources: [replicasets]
    verbs: [get]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get]
  - apiGroups: [""]
    resources: [replicationcontrollers]
    verbs: [get]
---
# Source: throttletrace/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: throttletrace-recorder
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: throttletrace-recorder
subjects:
  - kind: ServiceAccount
    name: throttletrace-recorder
    namespace: throttletrace

---
# Source: throttletrace/templates/service.yaml
apiVersion: v1
kind: Service
metadata:
  name: throttletrace-recorder
  namespace: throttletrace
  labels:
    app.kubernetes.io/name: throttletrace
    app.kubernetes.io/component: recorder
    app.kubernetes.io/instance: "throttletrace"
spec:
  # Each node's recorder is scraped by itself.
  clusterIP: None
  selector:
    app.kubernetes.io/name: throttletrace
    app.kubernetes.io/component: recorder
    app.kubernetes.io/instance: "throttletrace"
  ports:
    - { name: metrics, port: 9790, targetPort: metrics }

---
# Source: throttletrace/templates/daemonset.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: throttletrace-recorder
  namespace: throttletrace
  labels:
    app.kubernetes.io/name: throttletrace
    app.kubernetes.io/component: recorder
    app.kubernetes.io/instance: "throttletrace"
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: throttletrace
      app.kubernetes.io/component: recorder
      app.kubernetes.io/instance: "throttletrace"
  template:
    metadata:
      labels:
        app.kubernetes.io/name: throttletrace
        app.kubernetes.io/component: recorder
        app.kubernetes.io/instance: "throttletrace"
    spec:
      serviceAccountName: throttletrace-recorder
      automountServiceAccountToken: true
      enableServiceLinks: false
      hostPID: true
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      containers:
        - name: recorder
          image: "localhost/throttletrace:0.1.0"
          command: [throttletrace]
          args:
            - record
            - --dir=/incidents
            - --max-size=512Mi
            - --max-age=14d
            - --listen=[$(POD_IP)]:9790
            - --plugin-port=9791
            - --events
          env:
            - name: POD_IP
              valueFrom: { fieldRef: { fieldPath: status.podIP } }
            - name: NODE_NAME
              valueFrom: { fieldRef: { fieldPath: spec.nodeName } }
          ports:
            - { name: metrics, containerPort: 9790 }
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
            timeoutSeconds: 10
            periodSeconds: 30
            failureThreshold: 4
          resources:
            limits:
              memory: 384Mi
            requests:
              cpu: 20m
              memory: 96Mi
          securityContext:
            runAsUser: 0
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
              add: [BPF, PERFMON, SYS_PTRACE, DAC_READ_SEARCH, NET_ADMIN]
            seccompProfile: { type: Unconfined }
            appArmorProfile: { type: Unconfined }
            seLinuxOptions: { type: spc_t }
          volumeMounts:
            - { name: incidents, mountPath: /incidents }
            - { name: cgroups, mountPath: /host/sys/fs/cgroup, readOnly: true, recursiveReadOnly: IfPossible }
            - { name: logs, mountPath: /host/var/log, readOnly: true, recursiveReadOnly: IfPossible }
      volumes:
        - { name: incidents, hostPath: { path: "/var/lib/throttletrace", type: DirectoryOrCreate } }
        - { name: cgroups, hostPath: { path: /sys/fs/cgroup, type: Directory } }
        - { name: logs, hostPath: { path: /var/log, type: Directory } }
