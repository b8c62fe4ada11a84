# restart-loop.yaml, mended: a limit with room for the warm-up, a startup probe that holds liveness
# back until the server answers, and a longer timeout.
apiVersion: v1
kind: Pod
metadata:
  name: fixed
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
        limits: { cpu: "1", memory: 64Mi }
      startupProbe:
        httpGet: { path: /healthz, port: http }
        timeoutSeconds: 3
        periodSeconds: 5
        failureThreshold: 24
      livenessProbe:
        httpGet: { path: /healthz, port: http }
        timeoutSeconds: 3
        periodSeconds: 5
      securityContext:
        allowPrivilegeEscalation: false
        capabilities: { drop: [ALL] }
        readOnlyRootFilesystem: true
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: { type: RuntimeDefault }
