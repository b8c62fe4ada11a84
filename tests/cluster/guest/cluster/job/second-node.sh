# A second node in the same guest. It has its own network, mounts, host name and tree of cgroups, and
# its own containerd and kubelet. It shares the kernel and the process ids.

SECOND_IP=10.78.0.2

# Runs in the new namespaces.
be_second_node() {
    set -euo pipefail
    echo node2 >/proc/sys/kernel/hostname
    umount --lazy /sys/fs/cgroup
    mount -t cgroup2 none /sys/fs/cgroup
    mkdir /sys/fs/cgroup/daemons
    echo $$ >/sys/fs/cgroup/daemons/cgroup.procs
    sed 's/\([a-z]\+\)/+\1/g' /sys/fs/cgroup/cgroup.controllers >/sys/fs/cgroup/cgroup.subtree_control
    for folder in /var/log /var/lib/{kubelet,containerd,cni,throttletrace} /run/{containerd,netns} /etc/cni/net.d; do
        mkdir -p "$folder" "/node2$folder"
        mount --bind "/node2$folder" "$folder"
    done
    mount --make-rshared /
    containerd --config /node2/containerd.toml >/out/containerd2.log 2>&1 &
    until ctr --namespace=k8s.io images import /job/throttletrace.oci.tar >/dev/null; do sleep 1; done
    import_image pod
    import_image pause
    exec kubelet --config=/node2/kubelet.yaml --node-ip="$SECOND_IP" --kubeconfig=/etc/kubernetes/admin.conf >>/out/kubelet.log 2>&1
}

start_second_node() {
    ip netns add node2
    ip link add to-node2 type veth peer name eth0 netns node2
    ip address add "${SECOND_IP%.*}.1/24" dev to-node2
    ip link set to-node2 up
    ip -n node2 -batch - <<END
link set lo up
address add $SECOND_IP/24 dev eth0
link set eth0 up
route add default via ${SECOND_IP%.*}.1
END
    ip route add 10.89.0.0/24 via "$SECOND_IP"

    mkdir -p /node2/etc/cni/net.d
    sed 's/10\.88\./10.89./' /etc/cni/net.d/10-bridge.conflist >/node2/etc/cni/net.d/10-bridge.conflist
    sed 's/SystemdCgroup = true/SystemdCgroup = false/' /etc/containerd/config.toml >/node2/containerd.toml
    sed 's/cgroupDriver: systemd/cgroupDriver: cgroupfs/' /etc/kubernetes/kubelet.yaml >/node2/kubelet.yaml
    # Beside the first node's daemons, and not among them, or it would get a sliver of the CPUs.
    service node2 --slice=node2.slice nsenter --net=/run/netns/node2 unshare --cgroup --mount --uts \
        bash -c '. /job/node.sh && . /job/second-node.sh && be_second_node'
    await "the second node is ready" answers /api/v1/nodes/node2 KubeletReady
}
