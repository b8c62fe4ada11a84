# Applies the patch that the plugin wrote in example.sh, in the way that it said, and traces again.

kubectl patch --local -f /job/deploy/examples/restart-loop.yaml --patch-file ../example/patch.json -o yaml |
    sed 's/name: restart-loop/name: patched/' | tee pod.yaml | kubectl apply -f -
await "patched runs" pod_has patched '"state":\{"running"'
# Three lives of the container that was not patched.
start_tracer after "${PLUGIN[@]}" patched --duration 70s
end_tracer after $!
record compare "${PLUGIN[@]}" compare ../example/plugin/capture.jsonl after/capture.jsonl --json
