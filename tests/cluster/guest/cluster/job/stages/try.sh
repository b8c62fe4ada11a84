# Runs `kubectl throttletrace try` to its end for each QoS class, and then ends it in each other way.

PATH_OF_PODS=/api/v1/namespaces/default/pods
TRY=("${PLUGIN[@]}" try --yes --up-to 600m)

# create NAME REQUEST [FIELD]
create() {
    sed "s|NAME|$1|; s|REQUEST|$2|; s|FIELD|${3:-}|" /job/tried.yaml |
        api "$PATH_OF_PODS" --header 'Content-Type: application/yaml' --data-binary @- >/dev/null
    await "$1 runs" pod_has "$1" '"state":\{"running"'
}

remove() {
    api "$PATH_OF_PODS/$1" --request DELETE >/dev/null
}

# has_limit POD LIMIT: whether kubelet says that it is in force.
has_limit() {
    pod_has "$1" '"containerStatuses".*"limits":\{"cpu":"'"$2"'"'
}

# How far it is raised depends on the CPU that the node has free.
is_raised() {
    pod_has "$1" '"containerStatuses".*"limits":\{"cpu":"([0-9]+)m"' && ((BASH_REMATCH[1] > 100))
}

# raise POD: returns once its limit is raised. $! is then the plugin.
raise() {
    create "$1" 50m
    start_tracer "$1" "${TRY[@]}" "$1" --phase 10s
    await "$1 is raised" is_raised "$1"
}

# finish POD PID LIMIT
finish() {
    local status=0
    wait "$2" || status=$?
    echo "$status" >"$1/status"
    await "$1 has $3" has_limit "$1" "$3"
    remove "$1"
}

install
create restarting 50m 'resizePolicy: [{ resourceName: cpu, restartPolicy: RestartContainer }]'
record policy "${TRY[@]}" restarting
remove restarting
probe='readinessProbe: { httpGet: { path: /healthz, port: 8080 }, periodSeconds: 3 }'
create burstable 50m "$probe"
record no-role "${TRY[@]}" burstable
allow_try

start_tracer burstable "${TRY[@]}" burstable --phase 9s
finish burstable $! 100m
create guaranteed 100m "$probe"
start_tracer guaranteed "${TRY[@]}" guaranteed --phase 9s
finish guaranteed $! 100m

raise interrupted
plugin=$!
pkill --full --exact '/pod serve' --signal KILL
await "interrupted has restarted" restarted interrupted 1
kill -INT "$plugin"
finish interrupted "$plugin" 100m

raise shot
plugin=$!
pkill --full '^throttletrace try ' --signal KILL
finish shot "$plugin" 100m

raise overruled
plugin=$!
kubectl patch pod overruled --subresource resize \
    -p '{"spec": {"containers": [{"name": "app", "resources": {"limits": {"cpu": "700m"}}}]}}'
finish overruled "$plugin" 700m

# As when a laptop loses its connection. With no probes, the experiment ends after four phases.
raise lost
plugin=$!
kill -KILL "$plugin"
record second "${PLUGIN[@]}" try --yes --up-to 900m lost
debug_pod=$(grep -o 'throttletrace-[0-9a-f]\{8\}' lost/stderr.txt | head -n 1)
await "its debug pod has ended" pod_has "$debug_pod" '"phase":"Succeeded"'
finish lost "$plugin" 100m
