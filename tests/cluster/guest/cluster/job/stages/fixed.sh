# Traces the mended example with the plugin until --duration ends it, and meets each refusal.

install
kubectl apply -f /job/deploy/examples/fixed.yaml -f /job/baseline.yaml
await "fixed is ready" pod_has fixed '"ready":true'
await_namespace baseline

start_tracer plugin "${PLUGIN[@]}" fixed --duration 25s
plugin=$!
record pod-security "${PLUGIN[@]}" fixed --duration 1s --debug-namespace baseline
# An open pipe, as the end of input would be typed into the terminal.
mkfifo /run/no-keys
record profile debug_node general "--cgroup fixed" <>/run/no-keys
end_tracer plugin "$plugin"

await_plugin_pod_gone
