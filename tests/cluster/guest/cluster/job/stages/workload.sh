# Three replicas on two nodes: traced through a restart and a rollout, told of by the recorders, and
# mended by the one pasted command. docs/walkthrough.md shows these commands. It comes last, as its
# second node stays.

. /job/second-node.sh
# A rollout replaces one pod at a time, and two emulated nodes are slow to start each.
PATIENCE=400

replicas() {
    api "/api/v1/namespaces/default/pods?labelSelector=app%3Dapi" | grep -o '"name": *"api-[a-z0-9]*-[a-z0-9]*"' | cut -d'"' -f4
}

# each COMMAND POD...: whether COMMAND holds for every POD.
each() {
    for pod in "${@:2}"; do "$1" "$pod" || return 1; done
}

runs() { pod_has "$1" '"state":\{"running"'; }
has_restarted() { restarted "$1" 1; }
is_deleted() { pod_has "$1" '"type":"DELETED"'; }
three_replicas() { [ "$(replicas | wc -l)" = 3 ]; }

# is_told POD: whether the recorder has posted a verdict on a pod whose name starts with POD.
is_told() {
    grep '"reportingComponent":"throttletrace"' /out/events.jsonl | grep -q "\"kind\":\"Pod\",\"namespace\":\"default\",\"name\":\"$1"
}

install
start_second_node
kubectl apply -f /job/deploy/examples/deployment.yaml
await "there are three replicas" three_replicas
old=$(replicas)
await "they run" each runs $old

start_tracer before "${PLUGIN[@]}" deploy/api --html page.html
plugin=$!
await_tracer before "$plugin"
now >from.txt
for pod in $old; do
    await "$pod has restarted while traced" restarted "$pod" $(($(restarts "$pod") + 1))
done
kubectl rollout restart deployment/api
await "the old replicas have gone" each is_deleted $old
await "there are three new ones" three_replicas
new=$(replicas)
await "they have restarted" each has_restarted $new
now >until.txt
sleep 2
kill -INT "$plugin"
end_tracer before "$plugin"
printf '%s\n' $old $new >pods.txt
"${PLUGIN[@]}" report before/capture.jsonl >short.txt
cat short.txt

kubectl apply -f /job/deploy/recorder.yaml -f /job/deploy/rbac-view.yaml
add_user viewer throttletrace-viewers
VIEWER=(env KUBECONFIG=/etc/kubernetes/viewer.conf kubectl throttletrace)
mkdir /run/control/decoy
kubectl apply -f /job/decoy.yaml
for logs in {,/node2}/var/log/pods; do
    await "a recorder is live" eval "grep -q ' Tracing ' $logs/throttletrace_throttletrace-recorder-*/recorder/0.log"
done
touch /run/control/decoy/trouble
for pod in decoy $new; do
    await "$pod has its Event" is_told "$pod"
done
record throttled kubectl describe pod "${new%%$'\n'*}"
record decoy kubectl describe pod decoy
record owner kubectl describe deployment api
record top "${VIEWER[@]}" top -A --timeout 30s --json
record top-text "${VIEWER[@]}" top -A --timeout 30s
record incidents "${VIEWER[@]}" incidents deploy/api --fetch fetched --json
record fetched-report "${VIEWER[@]}" report fetched --pod deploy/api --json
kubectl delete -f /job/decoy.yaml --wait=false
remove_recorders

grep -m 1 '^ *kubectl .* set resources ' short.txt >command.sh
cat command.sh
bash command.sh
kubectl rollout status deployment/api
await "the failing replicas have gone" each is_deleted $new
replicas >mended.txt
# Three lives of a container that was not mended.
start_tracer after "${PLUGIN[@]}" deploy/api --duration 70s
end_tracer after $!
record compare "${PLUGIN[@]}" compare before/capture.jsonl after/capture.jsonl --json

kubectl expose deployment api --port 8080
start_tracer killed "${PLUGIN[@]}" svc/api
await_tracer killed $!
kill -KILL $!
for pod in $(grep -o 'throttletrace-[0-9a-f]\{8\}' killed/stderr.txt); do
    await "$pod has gone" is_deleted "$pod"
done
