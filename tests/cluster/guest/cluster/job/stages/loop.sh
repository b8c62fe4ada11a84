# A liveness probe kills a pod again and again. `try` and the pasted resize both begin in a back-off.

# in_back_off POD
in_back_off() {
    pod_has "$1" '"state":\{"waiting":\{"reason":"CrashLoopBackOff"'
}

# create_looping NAME: one failure kills it.
create_looping() {
    local probe='livenessProbe: { httpGet: { path: /healthz, port: 8080 }, initialDelaySeconds: 6, periodSeconds: 3, failureThreshold: 1 }'
    sed "s|NAME|$1|; s|REQUEST|50m|; s|FIELD|$probe|" /job/tried.yaml | kubectl create -f -
    await "$1 runs" pod_has "$1" '"state":\{"running"'
}

# longest_back_off TIME: the other stages have one too short for a pod to be seen in it.
longest_back_off() {
    sed -i "s/maxContainerRestartPeriod: [0-9]*s/maxContainerRestartPeriod: $1/" /etc/kubernetes/kubelet.yaml
    systemctl restart e2e-kubelet
    await "kubelet is back" api /api/v1/nodes/node1/proxy/healthz
}

install
allow_try
longest_back_off 15s

create_looping pasted
kubectl throttletrace pasted --duration 40s --capture pasted.jsonl --kubeconfig "$KUBECONFIG" >short.txt 2>stderr.txt
# The command is on the lines from the first that has kubectl to the first with no backslash.
sed -n '/^ *kubectl .* wait /,/[^\\]$/p' short.txt >command.sh
await "pasted is in a back-off" in_back_off pasted
env -u KUBECONFIG bash command.sh
await "pasted runs again" pod_has pasted '"state":\{"running"'
restarts pasted >before.txt
# Three of its lives.
sleep 40
restarts pasted >after.txt
kubectl delete pod pasted --wait=false

create_looping looping
record dry "${PLUGIN[@]}" try looping --dry-run
await "looping is in a back-off" in_back_off looping
start_tracer tried "${PLUGIN[@]}" try looping --yes --up-to 600m --phase 9s
plugin=$!
while ! gone "$plugin"; do sleep 1; done
end_tracer tried "$plugin"
kubectl get pod looping -o 'jsonpath={.spec.containers[0].resources.limits.cpu}' >limit.txt

kubectl delete pod looping --wait=false

# kubelet is held still until the raise has been asked for and the container has ended, so that the
# resize surely finds it not running.
probe='readinessProbe: { httpGet: { path: /healthz, port: 8080 }, periodSeconds: 3 }'
sed "s|NAME|missed|; s|REQUEST|50m|; s|FIELD|$probe|" /job/tried.yaml | kubectl create -f -
await "missed runs" pod_has missed '"state":\{"running"'
start_tracer missed "${PLUGIN[@]}" try missed --yes --up-to 600m --phase 15s
plugin=$!
await "missed has failed a probe" grep -q timeout missed/stderr.txt
systemctl kill --signal STOP e2e-kubelet
await "missed is to be raised" pod_has missed '"spec":\{.*"limits":\{"cpu":"[2-6][0-9]0m"'
pkill --full --exact '/pod serve' --signal KILL
sleep 2
systemctl kill --signal CONT e2e-kubelet
await "missed has its limit" grep -q 'Phase 2' missed/stderr.txt
kill -INT "$plugin"
end_tracer missed "$plugin"
kubectl delete pod missed --wait=false
longest_back_off 5s

# A rule that is younger than this Guaranteed pod would let it go up, and not come down.
sed "s|NAME|ranged|; s|REQUEST|100m|; s|FIELD||" /job/tried.yaml | kubectl create -f -
await "ranged runs" pod_has ranged '"state":\{"running"'
kubectl create -f - <<'END'
{ "apiVersion": "v1", "kind": "LimitRange", "metadata": { "name": "least" },
  "spec": { "limits": [{ "type": "Container", "min": { "cpu": "200m" } }] } }
END
sleep 2
record range "${PLUGIN[@]}" try ranged --dry-run
kubectl delete limitrange least
kubectl delete pod ranged --wait=false
