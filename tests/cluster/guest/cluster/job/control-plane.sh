# Brings up etcd, the API server, the controllers and the scheduler. The keys die with the guest.

PKI=/etc/kubernetes/pki
# With no kube-proxy, the API server listens on the address of its own service.
API_IP=10.96.0.1
export KUBECONFIG=/etc/kubernetes/admin.conf

new_key() {
    openssl ecparam -genkey -name prime256v1 -noout -out "$PKI/$1.key"
}

# certify NAME SUBJECT EXTENSION
certify() {
    new_key "$1"
    openssl req -new -key "$PKI/$1.key" -subj "$2" |
        openssl x509 -req -CA "$PKI/ca.crt" -CAkey "$PKI/ca.key" -extfile <(echo "$3") \
            -out "$PKI/$1.crt" 2>>/out/openssl.log
}

# kubeconfig NAME CREDENTIALS: writes /etc/kubernetes/NAME.conf.
kubeconfig() {
    cat >"/etc/kubernetes/$1.conf" <<EOF
apiVersion: v1
kind: Config
current-context: e2e
contexts: [{ name: e2e, context: { cluster: e2e, user: $1 } }]
clusters: [{ name: e2e, cluster: { server: "https://$API_IP", certificate-authority: $PKI/ca.crt } }]
users: [{ name: $1, user: { $2 } }]
EOF
}

# add_user NAME GROUP
add_user() {
    certify "$1" "/CN=$1/O=$2" extendedKeyUsage=clientAuth
    kubeconfig "$1" "client-certificate: $PKI/$1.crt, client-key: $PKI/$1.key"
}

# Under emulation, curl starts far sooner than kubectl.
CURL=(curl --silent --show-error --fail --no-buffer --user-agent e2e
    --cacert "$PKI/ca.crt" --cert "$PKI/admin.crt" --key "$PKI/admin.key")

# api PATH CURL_FLAG...
api() {
    "${CURL[@]}" --max-time 60 "https://$API_IP$1" "${@:2}"
}

# answers PATH PATTERN
answers() {
    [[ $(api "$1") == *$2* ]]
}

start_api_server() {
    mkdir -p "$PKI"
    new_key ca
    openssl req -x509 -key "$PKI/ca.key" -subj /CN=e2e -out "$PKI/ca.crt"
    certify server /CN=node1 "subjectAltName=IP:$API_IP,IP:$NODE_IP"
    add_user admin system:masters
    ip address add "$API_IP/32" dev lo

    service etcd etcd --data-dir=/run/etcd
    service apiserver env GOGC=300 kube-apiserver --etcd-servers=http://127.0.0.1:2379 \
        --bind-address="$API_IP" --secure-port=443 --advertise-address="$NODE_IP" \
        --service-cluster-ip-range="${API_IP%.*}.0/24" \
        --tls-cert-file="$PKI/server.crt" --tls-private-key-file="$PKI/server.key" \
        --client-ca-file="$PKI/ca.crt" --authorization-mode=RBAC --allow-privileged \
        --service-account-issuer=https://e2e.invalid --service-account-key-file="$PKI/server.crt" \
        --service-account-signing-key-file="$PKI/server.key" \
        --kubelet-preferred-address-types=InternalIP --enable-priority-and-fairness=false \
        --disable-admission-plugins=TaintNodesByCondition
}

await_api_server() {
    await "the API server is ready" api /readyz
}

start_controllers() {
    local flags=(--kubeconfig="$KUBECONFIG" --leader-elect=false --secure-port=0)
    service controllers kube-controller-manager "${flags[@]}" --root-ca-file="$PKI/ca.crt" \
        --controllers=serviceaccount,root-ca-cert-publisher,daemonset,deployment,replicaset
    service scheduler kube-scheduler "${flags[@]}"
}
