# Does what CRI-O does, with the real conmon and crun and the systemd cgroup driver.
# Each function works on the pod in POD, and notes what conmon said in /out/truth.jsonl.

declare -A SLICES UIDS IDS

# fact CONTAINER KIND JSON
fact() {
    echo "{\"pod\": \"$POD\", \"container\": \"$1\", \"$2\": $3}" | tee --append /out/truth.jsonl
}

random_hex() {
    od --address-radix=n --format=x1 --read-bytes="$1" /dev/urandom | tr --delete ' \n'
}

start_bus() {
    echo 'messagebus:x:900:65534::/:/bin/false' >>/etc/passwd
    systemctl start dbus.service
    await "systemd is on the bus" busctl status org.freedesktop.systemd1
    mkdir -p /run/rootfs /run/exits /var/log/containers
    cp /usr/local/bin/pod /run/rootfs/
}

# make_pod PARENT_SLICE
make_pod() {
    UIDS[$POD]=$(</proc/sys/kernel/random/uuid)
    SLICES[$POD]=$1-pod${UIDS[$POD]//-/_}.slice
    mkdir -p "/var/log/pods/shop_${POD}_${UIDS[$POD]}"
    systemctl start "${SLICES[$POD]}"
}

pod_cgroup() {
    echo "/sys/fs/cgroup$(systemctl show --value --property=ControlGroup "${SLICES[$POD]}")"
}

# scope_of CONTAINER
scope_of() {
    echo "$(pod_cgroup)/crio-${IDS[$POD/$1]}.scope"
}

# process ARGUMENT...: an OCI process that runs /pod.
process() {
    local arguments
    printf -v arguments ', "%s"' "$@"
    echo "{\"args\": [\"/pod\"${1+$arguments}], \"cwd\": \"/\", \"user\": {\"uid\": 0, \"gid\": 0},
        \"env\": [\"HEALTH=cpu:$HANDLER_MS\", \"PORT=$PORT\"]}"
}

# run_container CONTAINER MILLICORES ARGUMENT...: conmon goes where the pod's name says.
run_container() {
    local name=$1 quota=$(($2 * 100)) id bundle slice=system.slice
    shift 2
    id=$(random_hex 32)
    IDS[$POD/$name]=$id
    bundle=/run/bundles/$id
    mkdir -p "$bundle" "/run/control/$POD/$name"
    cat >"$bundle/config.json" <<EOF
{"ociVersion": "1.0.2", "root": {"path": "/run/rootfs"}, "process": $(process "$@"),
 "mounts": [{"destination": "/proc", "type": "proc", "source": "proc"},
            {"destination": "/dev", "type": "tmpfs", "source": "tmpfs"},
            {"destination": "/control", "type": "bind", "source": "/run/control/$POD/$name", "options": ["bind"]}],
 "linux": {"cgroupsPath": "${SLICES[$POD]}:crio:$id", "namespaces": [{"type": "pid"}, {"type": "mount"}],
           "resources": {"cpu": {"quota": $quota, "period": 100000}}}}
EOF
    [ "$POD" = outside ] || slice=${SLICES[$POD]}
    systemd-run --quiet --scope --slice="$slice" --unit="crio-conmon-$id" \
        conmon --systemd-cgroup --cid="$id" --cuuid="$id" --name="$name" --runtime=/usr/bin/crun \
        --bundle="$bundle" --container-pidfile="$bundle/pid" --exit-dir=/run/exits \
        --socket-dir-path=/run --log-path="/var/log/containers/${POD}_shop_$name-$id.log"
    await "$POD/$name is made" test -s "$bundle/pid"
    crun start "$id"
}

# exec_probe CONTAINER ARGUMENT: with IN_CONTAINER, conmon is first moved there, as CRI-O's
# `monitor_exec_cgroup = "container"` has it.
exec_probe() {
    local id=${IDS[$POD/$1]} dir conmon
    dir=$(mktemp --directory)
    process "$2" >"$dir/process.json"
    mkfifo "$dir/start"
    _OCI_SYNCPIPE=3 _OCI_STARTPIPE=4 conmon --systemd-cgroup --sync --exec --timeout=3 --cid="$id" \
        --name="$1" --runtime=/usr/bin/crun --container-pidfile="$dir/pid" --log-path="$dir/log" \
        --socket-dir-path=/run --exec-process-spec="$dir/process.json" 3>"$dir/result" 4<>"$dir/start" &
    conmon=$!
    if [ -v IN_CONTAINER ]; then
        await "conmon runs" grep -q conmon "/proc/$conmon/comm"
        echo "$conmon" >"$(scope_of "$1")/container/cgroup.procs"
    fi
    echo >"$dir/start"
    wait "$conmon" || true
    fact "$1" exec "$(<"$dir/result")"
}

# reap CONTAINER
reap() {
    local id=${IDS[$POD/$1]}
    await "$POD/$1 has ended" test -s "/run/exits/$id"
    fact "$1" exit "$(<"/run/exits/$id")"
    crun delete --force "$id"
}

# stop_container CONTAINER: its first process has no handler for SIGTERM, so it outlives that.
stop_container() {
    crun kill "${IDS[$POD/$1]}" TERM
    sleep 1
    crun kill "${IDS[$POD/$1]}" KILL
    reap "$1"
}
