# Ends a container in each way, traced from the node with the API server and without.

PODS=(killed hooked oom crashed evicted drained deleted)
PATH_OF_PODS=/api/v1/namespaces/default/pods

# create NAME COMMAND [FIELDS]
create() {
    sed "s|NAME|$1|; s|COMMAND|$2|; s|FIELD|${3:-}|" /job/ending.yaml |
        api "$PATH_OF_PODS" --header 'Content-Type: application/yaml' --data-binary @- >/dev/null
}

install
probe='{ httpGet: { path: /healthz, port: 8080 }, initialDelaySeconds: 3, periodSeconds: 4 }'
create killed serve "livenessProbe: $probe\n      startupProbe: $probe"
hook='{ preStop: { exec: { command: [/pod, quit] } } }'
create hooked serve "livenessProbe: $probe\n      lifecycle: $hook"
create oom leak
create crashed crash
# A decoy: its probes are failing when it is told to stop, but they are not why.
create evicted serve "readinessProbe: $probe"
create drained serve
create deleted serve
# The tracer gets only the role of deploy/rbac-service-account.yaml.
kubeconfig tracer "token: $(kubectl create token throttletrace --namespace throttletrace)"
for pod in "${PODS[@]}"; do
    await "$pod is ready" pod_has "$pod" '"ready":true'
done

start_tracer api throttletrace --kubeconfig /etc/kubernetes/tracer.conf --cgroup "${PODS[@]}"
with_api=$!
# KUBECONFIG is set, and must go unread.
start_tracer node throttletrace --cgroup "${PODS[@]}"
without_api=$!
await_tracer api "$with_api"
await_tracer node "$without_api"
now >from.txt
# Longer than a probe period, so that both tracers see a pass first.
sleep 5

touch /run/control/{killed,hooked,oom,crashed,evicted}/trouble
await "killed has been told to stop" grep -q '"name":"killed.*failed liveness probe' /out/events.jsonl
pod_has evicted '"uid":"([^"]+)"'
head --bytes=4M /dev/zero >"/var/lib/kubelet/pods/${BASH_REMATCH[1]}/volumes/kubernetes.io~empty-dir/scratch/full"
api "$PATH_OF_PODS/deleted" --request DELETE >/dev/null
api "$PATH_OF_PODS/drained/eviction" --header 'Content-Type: application/json' \
    --data '{"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "drained"}}' >/dev/null

# Its second container is in trouble from the start.
await "killed has failed to start" grep -q '"name":"killed.*failed startup probe' /out/events.jsonl
rm /run/control/killed/trouble
await "killed has restarted twice" restarted killed 2
for pod in hooked oom crashed; do
    await "$pod has restarted" restarted "$pod" 1
done
for pod in drained deleted; do
    await "$pod is gone" pod_has "$pod" '"type":"DELETED"'
done
await "evicted has ended" pod_has evicted '"phase":"Failed".*"state":\{"terminated"'
now >until.txt
sleep 2
kill -TERM "$with_api" "$without_api"
end_tracer api "$with_api"
end_tracer node "$without_api"
api "$PATH_OF_PODS?fieldSelector=metadata.name!=fixed" --request DELETE >/dev/null
