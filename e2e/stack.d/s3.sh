# shellcheck shell=bash
# MinIO. `mc` knows it as `stack`, and `mc admin trace --json stack` is its request log.

S3_ENDPOINT=http://$ADDRESS:9000
S3_REGION=us-east-1
S3_ACCESS_KEY=bulkload-test
S3_SECRET_KEY=only-for-the-test-stack

pin minio conda minio-server=2025.01.20.14.49.07

s3_install() {
    need minio
}

s3_start() {
    serve s3 MINIO_ROOT_USER=$S3_ACCESS_KEY MINIO_ROOT_PASSWORD=$S3_SECRET_KEY \
        MINIO_UPDATE=off MINIO_BROWSER=off MINIO_SCANNER_SPEED=slowest MINIO_CI_CD=on MINIO_API_REQUESTS_MAX=1000 \
        "${FOLDER[minio]}/bin/minio" server --address "$ADDRESS:9000" "$STATE/s3/data"
}

s3_await() {
    await_log s3 '^API: '
}

s3_export() {
    unset "${!AWS_@}"
    export AWS_ENDPOINT_URL=$S3_ENDPOINT AWS_REGION=$S3_REGION AWS_DEFAULT_REGION=$S3_REGION \
        AWS_ACCESS_KEY_ID=$S3_ACCESS_KEY AWS_SECRET_ACCESS_KEY=$S3_SECRET_KEY \
        AWS_CONFIG_FILE=/dev/null AWS_SHARED_CREDENTIALS_FILE=/dev/null AWS_EC2_METADATA_DISABLED=true \
        MC_HOST_stack=http://$S3_ACCESS_KEY:$S3_SECRET_KEY@${S3_ENDPOINT#http://} \
        MC_CONFIG_DIR=$STATE/s3/mc MC_UPDATE=off
}
