# A restart loop. The server warms up with 10 s of CPU on 4 threads, which takes 100 s at this limit.
# Meanwhile /healthz, which needs 60 ms of CPU, misses its 1 s timeout. kubelet restarts the
# container after three misses, and the warm-up begins again.
apiVersion: v1
kind: Pod
metadata:
  name: restart-loop
spec:
  automountServiceAccountToken: false
  # The server has no SIGTERM handler, so a kill ends in exit code 137.
  terminationGracePeriodSeconds: 2
  containers:
    - name: app
      image: localhost/throttletrace:0.1.0
      command: [throttletrace, example-server]
      ports:
        - { name: http, containerPort: 8080 }
      resources:
        requests: { cpu: 100m, memory: 16Mi }
        limits: { cpu: 100m, memory: 64Mi }
      livenessProbe:
        httpGet: { path: /healthz, port: http }
        initialDelaySeconds: 5
        periodSeconds: 5
      securityContext:
        allowPrivilegeEscalation: false
        capabilities: { drop: [ALL] }
        readOnlyRootFilesystem: true
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: { type: RuntimeDefault }
