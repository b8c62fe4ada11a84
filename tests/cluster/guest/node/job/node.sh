# Brings up a node, and has what every job on one needs.

NODE_IP=10.77.0.1

say() {
    echo "[${SECONDS} s] $*"
}

now() {
    date --utc +%FT%T.%NZ
}

gone() {
    ! kill -0 "$1"
}

# tracing PID LOG: whether a tracer is live. One that has ended never will be.
tracing() {
    grep -Eq '(^| stderr F )Tracing ' "$2" || gone "$1"
}

# await WHAT COMMAND...: waits until COMMAND succeeds.
await() {
    local what=$1 deadline=$((SECONDS + ${PATIENCE:-150}))
    shift
    until "$@" >/dev/null 2>&1; do
        if ((SECONDS > deadline)); then
            say "gave up waiting until $what"
            "$@" || true
            exit 1
        fi
        sleep 1
    done
    say "$what"
}

# service NAME COMMAND...: starts COMMAND in a cgroup of its own, logging to /out/NAME.log.
service() {
    local name=$1
    shift
    systemd-run --quiet --unit="e2e-$name" --property=DefaultDependencies=no \
        --property=Delegate=yes --property=Restart=on-failure \
        --property="StandardOutput=append:/out/$name.log" "$@"
}

# import_image NAME: makes e2e.invalid/NAME:1, which holds only the program NAME.
import_image() {
    local name=$1 dir digest
    dir=$(mktemp --directory)
    tar --create --file="$dir/layer.tar" --directory=/usr/local/bin "$name"
    read -r digest _ < <(sha256sum "$dir/layer.tar")
    cat >"$dir/config.json" <<EOF
{"architecture": "amd64", "os": "linux", "config": {"Cmd": ["/$name"]},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$digest"]}}
EOF
    cat >"$dir/manifest.json" <<EOF
[{"Config": "config.json", "RepoTags": ["e2e.invalid/$name:1"], "Layers": ["layer.tar"]}]
EOF
    tar --create --directory="$dir" manifest.json config.json layer.tar |
        ctr --namespace=k8s.io images import - >/dev/null
}

start_runtime() {
    modprobe --all overlay bridge veth dummy
    ip link add eth0 type dummy
    ip address add "$NODE_IP/24" dev eth0
    ip link set eth0 up
    mountpoint -q /sys/kernel/tracing || mount -t tracefs tracefs /sys/kernel/tracing
    mkdir /run/control

    service containerd containerd
    await "containerd is up" test -S /run/containerd/containerd.sock
    import_image pod
    # A real sandbox's process has this name.
    cp /usr/local/bin/{pod,pause}
    import_image pause
}

# start_kubelet FLAG...
start_kubelet() {
    service kubelet kubelet --config=/etc/kubernetes/kubelet.yaml --node-ip="$NODE_IP" "$@"
}

# logged POD RESTARTS PATTERN: whether that instance of POD's container has logged PATTERN.
logged() {
    grep -q "$3" /var/log/pods/*_"$1"*_*/*/"$2.log"
}
