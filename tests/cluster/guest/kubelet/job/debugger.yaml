# The pod that `kubectl debug node/node1 --profile=sysadmin` makes.
# It uses the hook set that the run on the node does not choose.
apiVersion: v1
kind: Pod
metadata: { name: debugger, namespace: default }
spec:
  restartPolicy: Never
  hostIPC: true
  hostNetwork: true
  hostPID: true
  volumes: [{ name: host-root, hostPath: { path: / } }]
  containers:
    - name: debugger
      image: e2e.invalid/throttletrace:1
      imagePullPolicy: Never
      command: [/throttletrace, --hooks=tracepoints, --json, --capture=/host/out/pod/capture.jsonl]
      args: [--cgroup, TARGETS]
      securityContext: { privileged: true }
      volumeMounts: [{ name: host-root, mountPath: /host }]
