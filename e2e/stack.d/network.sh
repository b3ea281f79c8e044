# shellcheck shell=bash
# A network namespace with no route out: nothing in it can reach another host, and it takes no port of the user's.
#
#   10.77.0.1        S3, HBase, HDFS, the KDC, Cassandra 5.0 and the Kubernetes node
#   10.77.0.4        Cassandra 4.1
#   10.77.0.5        Cassandra with TLS
#   10.77.0.6        a node that joins Cassandra 5.0
#   10.77.0.11-13    the Cassandra ring
#   10.77.1.0 up     pods
#   10.78.0.1        the `kubernetes` Service, which pods thus reach without kube-proxy
#
# With STACK_IPV6, the node is fd77::1 and that Service fd78::1, and pods have only IPv6 addresses.

SUBNET=10.77.0
ADDRESS=$SUBNET.1
API_ADDRESS=10.78.0.1
BRIDGE=stack0
ADDRESS_V6=fd77::1
API_ADDRESS_V6=fd78::1

in_network() {
    nsenter --target "$(pid_of network)" --net "$@"
}

network_up() {
    is_running network && return
    require ip
    # Whatever a killed stack left behind was not shut down cleanly.
    down
    mkdir -p "$STATE"
    chmod 700 "$STATE"
    # The JVMs resolve names from this file alone.
    echo "127.0.0.1 localhost $HOSTNAME" >"$STATE/hosts"
    spawn network unshare --net sh -c 'echo unshared && exec sleep infinity'
    await_log network unshared
    # The veth pair gives the bridge a carrier, and the fixed MAC address keeps it from taking a pod's.
    in_network ip -batch - <<COMMANDS
link set lo up
link add $BRIDGE address 02:00:00:77:00:01 type bridge
link add carrier0 type veth peer name carrier1
link set carrier0 master $BRIDGE up
link set carrier1 up
link set $BRIDGE up
address add $ADDRESS/16 dev $BRIDGE
$(printf "address add %s/32 dev lo\n" $SUBNET.{4,5,6,11,12,13} $API_ADDRESS)
COMMANDS
    [[ -z ${STACK_IPV6:-} ]] || in_network ip -batch - <<COMMANDS
address add $ADDRESS_V6/64 dev $BRIDGE nodad
address add $API_ADDRESS_V6/128 dev lo
COMMANDS
}
