# shellcheck shell=bash
# Servers as detached processes. Each holds a lock on $STATE/NAME.lock for as long as it lives, so a stale PID file
# can never pass for a server, and no other process is ever signalled.

say() {
    echo "stack: $*" >&2
}

fail() {
    say "$*"
    exit 1
}

# locked NAME CMD…: runs a command while no other checkout runs one under the same name.
locked() {
    mkdir -p "$CACHE/locks"
    (
        flock 9
        "${@:2}"
    ) 9>"$CACHE/locks/$1"
}

is_running() {
    [[ -e $STATE/$1.lock ]] && ! flock --shared --nonblock "$STATE/$1.lock" true
}

pid_of() {
    echo "$(<"$STATE/$1.pid")"
}

running_servers() {
    local lock name
    for lock in "$STATE"/*.lock; do
        name=$(basename "$lock" .lock)
        if is_running "$name"; then echo "$name"; fi
    done
}

# spawn NAME CMD…: starts a server that outlives the caller. Its output goes to $STATE/NAME.log.
spawn() {
    (
        flock 8
        cd "$STATE" || exit
        : >"$1.log"
        setsid "${@:2}" </dev/null >>"$1.log" 2>&1 9>&- &
        echo $! >"$1.pid"
    ) 8>"$STATE/$1.lock"
}

# serve NAME CMD…: the same, inside the stack's network and with none of the caller's settings or credentials.
serve() {
    say "starting $1"
    spawn "$1" nsenter --target "$(pid_of network)" --net \
        env -i PATH="$PATH" HOME="$STATE/$1" LANG=C.UTF-8 AWS_EC2_METADATA_DISABLED=true "${@:2}"
}

# end NAME SIGNAL: stops a server and waits until it is gone.
end() {
    is_running "$1" || return 0
    kill "-$2" "$(pid_of "$1")"
    flock --shared --timeout 120 "$STATE/$1.lock" true || fail "$1 did not stop; see $STATE/$1.log"
}

# await NAME CMD…: waits until a command succeeds, for as long as the server lives.
await() {
    local deadline=$((SECONDS + 600))
    until "${@:2}" &>/dev/null; do
        if ! is_running "$1" || ((SECONDS > deadline)); then
            tail -n 30 "$STATE/$1.log" >&2
            fail "$1 did not become ready; see $STATE/$1.log"
        fi
        sleep 0.5
    done
}

await_log() {
    await "$1" grep -q "$2" "$STATE/$1.log"
}
