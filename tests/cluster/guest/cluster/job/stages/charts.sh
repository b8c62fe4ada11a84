# A start that is too slow for its liveness probe, and an exec script with a deadline of its own.

install
kubectl create -f /job/script.yaml
await "script runs" pod_has script '"state":\{"running"'
start_tracer script "${PLUGIN[@]}" script --duration 50s --fail-on throttling
status=0
wait $! || status=$?
echo "$status" >script/status
kubectl delete pod script --wait=false

kubectl create -f /job/slow-start.yaml
await "slow-start runs" pod_has slow-start '"state":\{"running"'
start_tracer api throttletrace --kubeconfig "$KUBECONFIG" --cgroup slow-start
with_api=$!
start_tracer node throttletrace --cgroup slow-start
without_api=$!
await_tracer api "$with_api"
await_tracer node "$without_api"
await "slow-start has restarted twice" restarted slow-start 2
kill -TERM "$with_api" "$without_api"
end_tracer api "$with_api"
end_tracer node "$without_api"

start_tracer tried throttletrace try --yes --up-to 1000m --phase 15s --kubeconfig "$KUBECONFIG" --cgroup slow-start
end_tracer tried $!
kubectl delete pod slow-start --wait=false

limit=$(grep -A 12 '"experiment": {' tried/report.json | grep -m 1 '"millicores"' | tr -dc 0-9)
sed "s/slow-start/in-time/; s/cpu: 100m/cpu: ${limit}m/" /job/slow-start.yaml | kubectl create -f -
await "in-time runs" pod_has in-time '"state":\{"running"'
# Twice what its probes allow.
sleep 30
kubectl get pod in-time -o 'jsonpath={.status.containerStatuses[0].restartCount}' >restarts.txt
kubectl delete pod in-time --wait=false
