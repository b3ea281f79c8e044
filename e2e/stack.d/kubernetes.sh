# shellcheck shell=bash
# Kubernetes with one real node. It has no DNS and no kube-proxy: pods reach servers and each other by address.

NODE=$STATE/kubernetes
PAUSE_IMAGE=localhost/pause:stack
if [[ ${STACK_IPV6:-} ]]; then
    NODE_ADDRESS=$ADDRESS_V6 NODE_HOST="[$ADDRESS_V6]" SERVICES=${API_ADDRESS_V6%1}/112
    PODS=${ADDRESS_V6%1}/64 FIRST_POD=$ADDRESS_V6:0
else
    NODE_ADDRESS=$ADDRESS NODE_HOST=$ADDRESS SERVICES=${API_ADDRESS%.1}.0/24
    PODS=$SUBNET.0/16 FIRST_POD=${SUBNET%.0}.1.0
fi

pin kubernetes conda kubernetes-{server,node}=1.34.3 etcd=3.4.16 runc=1.4.1 cni-plugins=1.3.0 openssl
# Debian serves only a package's latest build, so these are pinned by the host's release.
pin containerd debian containerd busybox-static

kubernetes_install() {
    need kubernetes containerd
}

kubernetes_configure() {
    local token
    token=$(tr -d - </proc/sys/kernel/random/uuid)
    mkdir -p "$NODE"/{cni,pause/bin}
    "${FOLDER[kubernetes]}/bin/openssl" genrsa -out "$NODE/service-accounts.key" 2048
    echo "$token,admin,admin,system:masters" >"$NODE/tokens.csv"
    install -m 600 /dev/stdin "$NODE/kubeconfig" <<SETTINGS
apiVersion: v1
kind: Config
clusters:
  - name: stack
    cluster: {server: "https://$NODE_HOST", certificate-authority: "$NODE/certificates/apiserver.crt"}
users: [{name: admin, user: {token: "$token"}}]
contexts: [{name: stack, context: {cluster: stack, user: admin}}]
current-context: stack
SETTINGS
    cat >"$NODE/cni/stack.conflist" <<SETTINGS
{"cniVersion": "1.0.0", "name": "stack", "plugins": [{
  "type": "bridge", "bridge": "$BRIDGE",
  "ipam": {
    "type": "host-local",
    "ranges": [[{"subnet": "$PODS", "rangeStart": "$FIRST_POD", "gateway": "$NODE_ADDRESS"}]],
    "routes": [{"dst": "$SERVICES", "gw": "$NODE_ADDRESS"}]
  }
}]}
SETTINGS
    cat >"$NODE/containerd.toml" <<SETTINGS
version = 2
grpc.address = "$NODE/containerd.sock"
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "$PAUSE_IMAGE"
restrict_oom_score_adj = true
disable_apparmor = true
cni = {bin_dir = "${FOLDER[kubernetes]}/lib/cni", conf_dir = "$NODE/cni"}
SETTINGS
    # Without cgroups per QoS class, the kubelet needs nothing of the host's cgroup layout, v1 or v2. Each container
    # still gets its own cgroup with its limits.
    cat >"$NODE/kubelet.yaml" <<SETTINGS
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix://$NODE/containerd.sock
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
cgroupDriver: cgroupfs
cgroupsPerQOS: false
enforceNodeAllocatable: []
failSwapOn: false
clusterDNS: ["$NODE_ADDRESS"]
resolvConf: ""
evictionHard: {}
imageGCHighThresholdPercent: 100
makeIPTablesUtilChains: false
SETTINGS
    cp "$(find "${FOLDER[containerd]}" -path '*/bin/busybox')" "$NODE/pause/bin/busybox"
    "$E2E/stack" tool "$E2E/../image/pack" "$PAUSE_IMAGE" "$NODE/pause.tar" \
        '["/bin/busybox", "sleep", "inf"]' "$NODE/pause"
}

kubernetes_start() {
    [[ -e $NODE/pause.tar ]] || kubernetes_configure
    serve kubernetes PATH="${FOLDER[kubernetes]}/bin:${FOLDER[tools]}/bin:${FOLDER[containerd]}/usr/bin:$PATH" \
        unshare --mount --pid --fork --kill-child --mount-proc \
        bash -c "$(<"$E2E/stack.d/node.sh")" node "$NODE" "$NODE_ADDRESS" "$SERVICES"
}

kubectl_succeeds() {
    in_network env -u HTTPS_PROXY -u https_proxy "${FOLDER[tools]}/bin/kubectl" \
        --kubeconfig "$NODE/kubeconfig" --cache-dir "$NODE/cache" "$@"
}

kubernetes_await() {
    await_log kubernetes 'all started'
    await kubernetes kubectl_succeeds wait --for=condition=Ready node/stack
    await kubernetes kubectl_succeeds get serviceaccount default
}

kubernetes_stop() {
    [[ -d $NODE ]] || return 0
    end kubernetes KILL
    # The containers' cgroups outlive them. One that still holds another cluster's process cannot be removed.
    find /sys/fs/cgroup/{,*/}k8s.io -depth -type d -delete 2>/dev/null || true
}

node_ctr() {
    "${FOLDER[containerd]}/usr/bin/ctr" --address "$NODE/containerd.sock" -n k8s.io "$@"
}

image_manifest() {
    node_ctr content get "$(node_ctr images list "name==$1" | grep -o 'sha256:\w*')"
}

load_image() {
    is_running kubernetes || fail "Kubernetes is down; start it with e2e/stack up kubernetes"
    if [[ $1 == *.tar ]]; then
        cat "$1"
    else
        LAYERS=plain "$E2E/stack" tool "$E2E/../image/build" "${2:-$E2E/../target/debug}" "$1" -
    fi | node_ctr images import - >/dev/null
}

kubernetes_export() {
    export KUBECONFIG=$NODE/kubeconfig KUBECACHEDIR=$NODE/cache
}
