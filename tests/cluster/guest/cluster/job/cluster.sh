# What the stages share.

# follow RESOURCE: writes each change to /out/RESOURCE.jsonl, which is the truth for the checks.
follow() {
    # With no version, the server asks for progress notices that Debian's etcd does not give.
    "${CURL[@]}" "https://$API_IP/api/v1/$1?watch=true&resourceVersion=0" >"/out/$1.jsonl" &
}

# pod_has POD PATTERN: whether the latest state of POD matches.
pod_has() {
    [[ $(grep "\"metadata\":{\"name\":\"$1\"" /out/pods.jsonl | tail -n 1) =~ $2 ]]
}

# restarted POD COUNT: whether POD runs, after at least COUNT restarts.
restarted() {
    pod_has "$1" '"state":\{"running".*"restartCount":([0-9]+)' && ((BASH_REMATCH[1] >= $2))
}

restarts() {
    pod_has "$1" '"restartCount":([0-9]+)' && echo "${BASH_REMATCH[1]}"
}

await_namespace() {
    await "namespace $1 can run pods" api "/api/v1/namespaces/$1/serviceaccounts/default"
}

# Applies the namespace and the roles, and makes the user `operator`, who has only the plugin's.
install() {
    [ ! -e /etc/kubernetes/operator.conf ] || return 0
    kubectl apply -f /job/deploy/namespace.yaml -f /job/deploy/rbac-plugin.yaml \
        -f /job/deploy/rbac-service-account.yaml
    add_user operator throttletrace-users
    await_namespace throttletrace
}

# Lets `operator` use `try` in the namespace default.
allow_try() {
    kubectl apply -f /job/deploy/rbac-try.yaml
    kubectl create rolebinding throttletrace-resize --clusterrole throttletrace-resize \
        --group throttletrace-users --dry-run=client -o yaml | kubectl apply -f -
}

# record FOLDER COMMAND...: keeps the output and the exit status of a command that may fail.
record() {
    local status=0
    mkdir -p "$1"
    "${@:2}" >"$1/stdout.txt" 2>"$1/stderr.txt" || status=$?
    echo "$status" >"$1/status"
}

# start_tracer FOLDER COMMAND...: $! is then its process.
start_tracer() {
    mkdir "$1"
    "${@:2}" --json --capture "$1/capture.jsonl" >"$1/report.json" 2>"$1/stderr.txt" &
}

# await_tracer FOLDER PID
await_tracer() {
    await "$1 has started" tracing "$2" "$1/stderr.txt"
    grep -q '^Tracing ' "$1/stderr.txt" || { cat "$1/stderr.txt" && false; }
}

# end_tracer FOLDER PID
end_tracer() {
    await "$1 has ended" gone "$2"
    wait "$2" || { cat "$1/stderr.txt" && false; }
}

PLUGIN=(env KUBECONFIG=/etc/kubernetes/operator.conf kubectl throttletrace)

await_plugin_pod_gone() {
    local debug_pod
    debug_pod=$(grep -o 'throttletrace-[0-9a-f]\{8\}' plugin/stderr.txt | head -n 1)
    await "the plugin's pod is gone" pod_has "$debug_pod" '"type":"DELETED"'
}

# debug_node PROFILE ARGUMENTS: the line of docs/cluster.md, on a terminal whose keys are stdin.
debug_node() {
    script --quiet --return --flush /dev/null --command "stty columns 120 rows 50
        kubectl debug node/node1 -n throttletrace -it --profile=$1 --image=$IMAGE -- throttletrace $2"
}

# The cluster has no garbage collector, so a DaemonSet's pods would stay.
remove_recorders() {
    kubectl delete -f /job/deploy/recorder.yaml --wait=false
    kubectl delete pods -n throttletrace -l app.kubernetes.io/component=recorder --wait=false
}
