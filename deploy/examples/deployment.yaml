# Three replicas of the pod in restart-loop.yaml, each of which restarts again and again.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: api
spec:
  replicas: 3
  selector:
    matchLabels: { app: api }
  template:
    metadata:
      labels: { app: api }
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
