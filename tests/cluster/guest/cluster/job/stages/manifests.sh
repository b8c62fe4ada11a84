# Gives each plain manifest a dry run. It comes first, as kubectl does not send what is unchanged.

dry_run() {
    record "$1" kubectl apply --dry-run=server -f "/job/deploy/$1"
    say "$1 has had its dry run"
}

# The others need the namespace.
dry_run namespace.yaml
kubectl apply -f /job/deploy/namespace.yaml
await_namespace throttletrace
# The chart is there as it renders. The guest knows neither the Prometheus Operator's kinds nor OpenShift's.
shopt -s globstar
(cd /job/deploy && printf '%s\n' **/*.y*ml) | grep -Ev '^(chart/|(monitoring|openshift)\.yaml$)' >list.txt
for manifest in $(<list.txt); do
    [ "$manifest" = namespace.yaml ] || dry_run "$manifest"
done
