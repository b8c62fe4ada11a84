# Traces the mended example while the API server forbids, and while it does not answer.

install
pod_has fixed . || kubectl apply -f /job/deploy/examples/fixed.yaml
await "fixed is ready" pod_has fixed '"ready":true'
add_user nobody nothing

start_tracer forbidden throttletrace --kubeconfig /etc/kubernetes/nobody.conf --cgroup fixed --duration 16s
forbidden=$!
record plugin env KUBECONFIG=/etc/kubernetes/nobody.conf kubectl throttletrace fixed
end_tracer forbidden "$forbidden"

trap 'systemctl kill --signal=CONT e2e-apiserver' EXIT
systemctl kill --signal=STOP e2e-apiserver
start_tracer down throttletrace --kubeconfig "$KUBECONFIG" --cgroup fixed --duration 16s
end_tracer down $!
