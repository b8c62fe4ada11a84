# Traces the example's restart loop with the plugin and with `kubectl debug` at once.

install
kubectl apply -f /job/deploy/examples/restart-loop.yaml
await "restart-loop has a sandbox" compgen -G '/var/log/pods/default_restart-loop_*/app'

start_tracer plugin "${PLUGIN[@]}" restart-loop --patch patch.json --html page.html
plugin=$!
mkdir debug
mkfifo /run/keys
debug_node sysadmin "--cgroup restart-loop --capture /host$PWD/debug/capture.jsonl" \
    <>/run/keys >debug/terminal.txt 2>&1 &
debug=$!
await_tracer plugin "$plugin"
await "kubectl debug has started" test -s debug/capture.jsonl
now >from.txt

# The first of these containers may have begun to fail, or ended, before tracing did.
await "restart-loop has had a whole life and a restart" restarted restart-loop $(($(restarts restart-loop) + 2))
now >until.txt
sleep 2
kill -INT "$plugin"
printf '\003' 1<>/run/keys
end_tracer plugin "$plugin"
await "kubectl debug has ended" gone "$debug"
wait "$debug"
throttletrace report debug/capture.jsonl --json >debug/report.json

await_plugin_pod_gone
api /api/v1/namespaces/default/pods/restart-loop --request DELETE >/dev/null
