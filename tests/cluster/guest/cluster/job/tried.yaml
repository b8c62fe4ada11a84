# A pod of stages/try.sh, which fills in the words in capitals. Its probe needs 150 ms of CPU.
apiVersion: v1
kind: Pod
metadata: { name: NAME }
spec:
  automountServiceAccountToken: false
  terminationGracePeriodSeconds: 1
  containers:
    - name: app
      image: e2e.invalid/pod:1
      imagePullPolicy: Never
      command: [/pod, serve]
      env: [{ name: HEALTH, value: "cpu:150" }]
      resources: { requests: { cpu: REQUEST, memory: 48Mi }, limits: { cpu: 100m, memory: 48Mi } }
      FIELD
