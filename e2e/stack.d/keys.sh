# shellcheck shell=bash
# Certificates for the protected servers and their clients, made anew for each stack. $SECRETS is laid out as a pod's
# Secrets are:
#
#   ca, other-ca   ca.crt of the authority that the servers trust, and of one that they don't
#   server         for the addresses of the servers, and for the name server.stack.test. Also as Java's key stores
#   client         a good client certificate
#   expired        like `server`, but long expired
#   stranger       signed by other-ca

pin openssl conda openssl=3.6

SECRETS=$STATE/secrets
KEY_STORE=$SECRETS/server/keys.p12
TRUST_STORE=$SECRETS/server/trust.p12
STORE_PASSWORD=only-for-the-test-stack

# certificate FOLDER FILE_NAME OPTION…
certificate() {
    mkdir -p "$SECRETS/$1"
    "${FOLDER[openssl]}/bin/openssl" req -quiet -x509 -config /dev/null -newkey ec -pkeyopt ec_paramgen_curve:P-256 \
        -noenc -subj "/CN=$1" -keyout "$SECRETS/$1/$2.key" -out "$SECRETS/$1/$2.crt" "${@:3}" 2>>"$STATE/keys.log"
}

# signed FOLDER AUTHORITY OPTION…
signed() {
    certificate "$1" tls -CA "$SECRETS/$2/ca.crt" -CAkey "$SECRETS/$2/ca.key" \
        -addext "subjectAltName=IP:$ADDRESS,IP:$SUBNET.5,DNS:server.stack.test" "${@:3}"
}

keys_make() {
    [[ ! -e $TRUST_STORE ]] || return 0
    local authority
    for authority in ca other-ca; do
        certificate $authority ca -days 365 -addext basicConstraints=critical,CA:true
    done
    signed server ca -days 365
    signed client ca -days 365
    signed stranger other-ca -days 365
    signed expired ca -not_before 20200101000000Z -not_after 20200102000000Z
    local export=("${FOLDER[openssl]}/bin/openssl" pkcs12 -export -passout "pass:$STORE_PASSWORD")
    "${export[@]}" -in "$SECRETS/server/tls.crt" -inkey "$SECRETS/server/tls.key" -out "$KEY_STORE"
    "${export[@]}" -nokeys -jdktrust anyExtendedKeyUsage -in "$SECRETS/ca/ca.crt" -out "$TRUST_STORE"
}
