# Gives each of MANIFESTS a dry run. It comes first, as kubectl does not send what is unchanged.

dry_run() {
    record "$1" kubectl apply --dry-run=server -f "/job/deploy/$1"
    say "$1 has had its dry run"
}

# The others need the namespace.
dry_run namespace.yaml
kubectl apply -f /job/deploy/namespace.yaml
await_namespace throttletrace
for manifest in $MANIFESTS; do
    [ "$manifest" = namespace.yaml ] || dry_run "$manifest"
done
