# A pod of stages/charts.sh. Its server answers after 4.8 s at its limit, and its script waits for 3.
apiVersion: v1
kind: Pod
metadata: { name: script }
spec:
  automountServiceAccountToken: false
  terminationGracePeriodSeconds: 1
  # The image has no shell, so it borrows the node's.
  volumes:
    - { name: usr, hostPath: { path: /usr } }
    - { name: lib, hostPath: { path: /usr/lib } }
    - { name: lib64, hostPath: { path: /usr/lib64 } }
  containers:
    - name: app
      image: e2e.invalid/pod:1
      imagePullPolicy: Never
      command: [/pod, serve]
      env: [{ name: HEALTH, value: "cpu:1200" }]
      resources: { requests: { cpu: 50m }, limits: { cpu: 250m, memory: 96Mi } }
      volumeMounts:
        - { name: usr, mountPath: /usr, readOnly: true }
        - { name: lib, mountPath: /lib, readOnly: true }
        - { name: lib64, mountPath: /lib64, readOnly: true }
      readinessProbe:
        exec: { command: [/usr/bin/bash, -c, 'reply=$(timeout 3 /pod ask 8080); [ "$reply" = ok ]'] }
        periodSeconds: 15
        timeoutSeconds: 14
