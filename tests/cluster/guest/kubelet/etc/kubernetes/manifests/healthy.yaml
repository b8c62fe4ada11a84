# It has no limit and no trouble.
apiVersion: v1
kind: Pod
metadata: { name: healthy, namespace: shop }
spec:
  terminationGracePeriodSeconds: 5
  volumes: [{ name: control, hostPath: { path: /run/control } }]
  containers:
    - name: web
      image: e2e.invalid/pod:1
      imagePullPolicy: Never
      command: [/pod, serve]
      env: [{ name: HEALTH, value: "cpu:1" }]
      volumeMounts: [{ name: control, mountPath: /control }]
      resources: { requests: { cpu: 100m } }
      livenessProbe:
        httpGet: { path: /healthz, port: 8080 }
        initialDelaySeconds: 3
        periodSeconds: 4
