# shellcheck shell=bash
# The first process of the Kubernetes node's own PID and mount namespaces. When it ends, every pod ends with it.
# Arguments: the node's folder, its address, and the range of its Services' addresses.
set -eu
cd "$1"
address=$2 services=$3

# Keep the fixed paths of the kubelet and containerd off the host.
mkdir -p var/lib var/log sysctl
mount --bind var/lib /var/lib
mount --bind var/log /var/log
mount -t tmpfs tmpfs /run

# The kubelet rewrites these machine-wide settings unless they already have its values, so show it stand-ins.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    key=${setting%=*}
    echo "${setting#*=}" >"sysctl/${key##*/}"
    mount --bind "sysctl/${key##*/}" "/proc/sys/$key"
done
mount --make-rshared /

# Runs a server with a log of its own. If it ever ends, so does the node.
trap 'exit 1' USR1
start() {
    {
        "$@" &>"$1.log" || true
        echo "$1 ended:" && tail -n 10 "$1.log"
        kill -USR1 $$
    } &
}

start etcd --data-dir etcd --unsafe-no-fsync --logger zap --log-level warn
start containerd --config containerd.toml
# These two features wait for progress reports, which this etcd does not send.
start kube-apiserver --feature-gates WatchList=false,SizeBasedListCostEstimate=false \
    --etcd-servers http://127.0.0.1:2379 --cert-dir certificates --secure-port 443 \
    --advertise-address "$address" --service-cluster-ip-range "$services" \
    --token-auth-file tokens.csv --authorization-mode RBAC --kubelet-preferred-address-types InternalIP \
    --service-account-issuer https://kubernetes.default.svc \
    --service-account-key-file service-accounts.key --service-account-signing-key-file service-accounts.key

until ctr --address containerd.sock --namespace k8s.io images import pause.tar &>/dev/null; do sleep 1; done
until kubectl --kubeconfig kubeconfig get --raw /readyz &>/dev/null; do sleep 1; done

start kube-controller-manager --kubeconfig kubeconfig --leader-elect=false --secure-port 0 \
    --root-ca-file certificates/apiserver.crt --service-account-private-key-file service-accounts.key \
    --flex-volume-plugin-dir volume-plugins --node-monitor-grace-period 1h --kube-api-qps 200 --kube-api-burst 400
start kube-scheduler --kubeconfig kubeconfig --leader-elect=false --secure-port 0
start kubelet --kubeconfig kubeconfig --config kubelet.yaml --hostname-override stack --node-ip "$address" \
    --volume-plugin-dir "$PWD/volume-plugins" --housekeeping-interval 60s
echo 'all started'
wait
