# A liveness probe kills a pod again and again. `try` and the pasted resize both begin in a back-off.

# in_back_off POD
in_back_off() {
    pod_has "$1" '"state":\{"(waiting|terminated)"'
}

# create_looping NAME: one failure kills it, so the resize that follows one finds it not running.
create_looping() {
    local probe='livenessProbe: { httpGet: { path: /healthz, port: 8080 }, initialDelaySeconds: 6, periodSeconds: 3, failureThreshold: 1 }'
    sed "s|NAME|$1|; s|REQUEST|50m|; s|FIELD|$probe|" /job/tried.yaml | kubectl create -f -
    await "$1 runs" pod_has "$1" '"state":\{"running"'
}

install
allow_try

create_looping pasted
kubectl throttletrace pasted --duration 30s --capture pasted.jsonl --kubeconfig "$KUBECONFIG" >short.txt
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
