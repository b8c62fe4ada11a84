# Lets the DaemonSet's pod find the example's restart by itself, and fetches it with the plugin.

install
kubectl apply -f /job/deploy/recorder.yaml
logs='/var/log/pods/throttletrace_throttletrace-recorder-*/recorder/0.log'
await "the recorder is live" eval "grep -q ' Tracing ' $logs"
now >from.txt
sed 's/name: restart-loop/name: unwatched/' /job/deploy/examples/restart-loop.yaml | kubectl apply -f -
await "the recorder has saved a restart" eval "grep -q '\"trigger\":\"restart\"' /var/lib/throttletrace/*_unwatched.jsonl"
await "unwatched has restarted" restarted unwatched 1
now >until.txt
record list "${PLUGIN[@]}" incidents unwatched --fetch fetched --json
record top "${PLUGIN[@]}" top unwatched --json --timeout 30s
throttletrace report fetched/*_default_unwatched.jsonl --json >report.json

pod_has 'throttletrace-recorder-[a-z0-9]*' '"podIP":"([^"]+)"'
curl --silent --fail "http://${BASH_REMATCH[1]}:9790/metrics" >metrics.txt
eval "cat $logs" >log.txt
api /api/v1/namespaces/default/pods/unwatched --request DELETE >/dev/null
remove_recorders
