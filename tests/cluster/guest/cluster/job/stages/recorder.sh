# Lets the DaemonSet's pod find the example's restart by itself after a calm, and fetches it with the plugin.

install
sed 's/^\( *\)- --events$/&\n\1- --idle-after=10s/' /job/deploy/recorder.yaml | kubectl apply -f -
logs='/var/log/pods/throttletrace_throttletrace-recorder-*/recorder/0.log'
await "the recorder is live" eval "grep -q ' Tracing ' $logs"
await "the recorder has an address" pod_has 'throttletrace-recorder-[a-z0-9]*' '"podIP":"([^"]+)"'
metrics=http://${BASH_REMATCH[1]}:9790/metrics
# kubelet's probes of the recorder itself show it who probes.
await "the recorder is idle" eval "curl --silent $metrics | grep -q '^throttletrace_tier_seconds_total{tier=\"idle\"} [1-9]'"
now >from.txt
sed 's/name: restart-loop/name: unwatched/' /job/deploy/examples/restart-loop.yaml | kubectl apply -f -
await "the recorder has saved a restart" eval "grep -q '\"trigger\":\"restart\"' /var/lib/throttletrace/*_unwatched.jsonl"
await "unwatched has restarted" restarted unwatched 1
now >until.txt
record list "${PLUGIN[@]}" incidents unwatched --fetch fetched --json
record top "${PLUGIN[@]}" top unwatched --json --timeout 30s
throttletrace report fetched/*_default_unwatched.jsonl --json >report.json

curl --silent --fail "$metrics" >metrics.txt
eval "cat $logs" >log.txt
api /api/v1/namespaces/default/pods/unwatched --request DELETE >/dev/null
remove_recorders
