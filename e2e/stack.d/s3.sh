# shellcheck shell=bash
# MinIO. `mc` knows it as `stack`, and `mc admin trace --json stack` is its request log.
# `s3-secure` is a second one, with TLS and the KMS key `stack-key`. `mc` knows it as `secure`.

S3_ENDPOINT=http://$ADDRESS:9000
S3_REGION=us-east-1
S3_ACCESS_KEY=bulkload-test
S3_SECRET_KEY=only-for-the-test-stack

pin minio conda minio-server=2025.01.20.14.49.07

s3_install() {
    need minio
}

s3_start() {
    local home=$STATE/$1 port=9000 settings=()
    if [[ $1 == s3-secure ]]; then
        port=9443
        settings=("MINIO_KMS_SECRET_KEY=stack-key:$(sha256sum <"$SECRETS/server/tls.key" | head -c 32 | base64)")
        install -D "$SECRETS/server/tls.crt" "$home/certs/public.crt"
        install -D "$SECRETS/server/tls.key" "$home/certs/private.key"
        install -D "$SECRETS/ca/ca.crt" "$STATE/s3/mc/certs/CAs/ca.crt"
    fi
    serve "$1" MINIO_ROOT_USER=$S3_ACCESS_KEY MINIO_ROOT_PASSWORD=$S3_SECRET_KEY "${settings[@]}" \
        MINIO_UPDATE=off MINIO_BROWSER=off MINIO_SCANNER_SPEED=slowest MINIO_CI_CD=on MINIO_API_REQUESTS_MAX=1000 \
        "${FOLDER[minio]}/bin/minio" server --address "$ADDRESS:$port" --certs-dir "$home/certs" "$home/data"
}

s3_await() {
    await_log "$1" '^API: '
}

s3_export() {
    unset "${!AWS_@}"
    export AWS_ENDPOINT_URL=$S3_ENDPOINT AWS_REGION=$S3_REGION AWS_DEFAULT_REGION=$S3_REGION \
        AWS_ACCESS_KEY_ID=$S3_ACCESS_KEY AWS_SECRET_ACCESS_KEY=$S3_SECRET_KEY \
        AWS_CONFIG_FILE=/dev/null AWS_SHARED_CREDENTIALS_FILE=/dev/null AWS_EC2_METADATA_DISABLED=true \
        MC_HOST_stack=http://$S3_ACCESS_KEY:$S3_SECRET_KEY@${S3_ENDPOINT#http://} \
        S3_SECURE_ENDPOINT=https://$ADDRESS:9443 MC_HOST_secure=https://$S3_ACCESS_KEY:$S3_SECRET_KEY@$ADDRESS:9443 \
        MC_CONFIG_DIR=$STATE/s3/mc MC_UPDATE=off
}
