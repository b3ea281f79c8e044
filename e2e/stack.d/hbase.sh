# shellcheck shell=bash
# HBase 2.6: ZooKeeper, the master and two RegionServers in one JVM, with the local disk as their file system.
# `hbase-secure` has one RegionServer, keeps its data in HDFS, and demands Kerberos, permissions, and TLS with a client
# certificate. HBase 2.5 has no TLS, and runs with quotas, which change what a load checks first.

if [[ -n ${STACK_OLDER:-} ]]; then
    HBASE_VERSION=2.5.13 HADOOP_VERSION=3.4.2 HBASE_TLS=false HBASE_QUOTAS=true
else
    HBASE_VERSION=2.6.1 HADOOP_VERSION=3.3.5 HBASE_TLS=true HBASE_QUOTAS=false
fi

pin hbase maven org.apache.hbase:hbase-mapreduce:$HBASE_VERSION-hadoop3 org.slf4j:slf4j-reload4j:1.7.36 \
    org.apache.hadoop:hadoop-{aws,mapreduce-client-common}:$HADOOP_VERSION \
    org.apache.hbase:hbase-compression-{lz4,snappy,zstd}:2.6.1! \
    com.github.luben:zstd-jni:1.5.5-2 org.lz4:lz4-java:1.8.0 io.airlift:aircompressor:0.27

hbase_install() {
    need jdk-17 hbase
    [[ $1 != hbase-secure ]] || hdfs_install
}

hbase_jvm() {
    use_jdk 17 1536m
    LIB=${FOLDER[hbase]}/lib
    CLASS_PATH="$STATE/$1/conf:$LIB/*"
    JVM_FLAGS+=(-Dorg.apache.hbase.thirdparty.io.netty.tryReflectionSetAccessible=true)
    open_packages opens java.base/{java.{io,nio,lang,lang.reflect,util,util.concurrent},sun.nio.ch,jdk.internal.ref}
    open_packages exports java.base/jdk.internal.misc java.security.jgss/sun.security.krb5
}

# Turns the KEY=VALUE lines of its input into Hadoop's XML.
hadoop_xml() {
    echo '<configuration>'
    sed -E '/^#/d; s|^([^=]+)=(.*)|  <property><name>\1</name><value>\2</value></property>|'
    echo '</configuration>'
}

log4j_settings() {
    cat <<'SETTINGS'
level=ERROR
log4j.rootLogger=${level},stderr
log4j.appender.stderr=org.apache.log4j.ConsoleAppender
log4j.appender.stderr.Target=System.err
log4j.appender.stderr.layout=org.apache.log4j.PatternLayout
log4j.appender.stderr.layout.ConversionPattern=%d{ISO8601} %p %c{1}: %m%n
SETTINGS
}

# They replace the plain server's settings of the same name. The judge logs in as HBase itself, a superuser.
hbase_protection() {
    local role access=org.apache.hadoop.hbase.security.access.AccessController
    for role in master regionserver client; do echo "hbase.$role.keytab.file=$SECRETS/hbase/keytab"; done
    for role in {master,regionserver}.kerberos client.keytab; do echo "hbase.$role.principal=hbase/$ADDRESS@$REALM"; done
    cat <<SETTINGS
hbase.rootdir=$HDFS_URI/hbase
hbase.master.port=16100
hbase.master.wait.on.regionservers.mintostart=1
hbase.zookeeper.property.clientPort=2281
hbase.security.authentication=kerberos
hbase.rpc.protection=privacy,integrity,authentication
hbase.security.authorization=true
hbase.coprocessor.master.classes=$access
hbase.coprocessor.regionserver.classes=$access
hbase.coprocessor.region.classes=$access,org.apache.hadoop.hbase.security.token.TokenProvider
hbase.client.netty.tls.enabled=$HBASE_TLS
hbase.server.netty.tls.enabled=$HBASE_TLS
hbase.server.netty.tls.supportplaintext=false
hbase.server.netty.tls.verify.client.hostname=false
hbase.rpc.tls.keystore.location=$KEY_STORE
hbase.rpc.tls.keystore.password=$STORE_PASSWORD
hbase.rpc.tls.truststore.location=$TRUST_STORE
hbase.rpc.tls.truststore.password=$STORE_PASSWORD
SETTINGS
}

hbase_configure() {
    local home=$STATE/$1 protection='#' file_system='#'
    [[ $1 != hbase-secure ]] || protection=$(hbase_protection) file_system=$(hdfs_settings)
    mkdir -p "$home/conf"
    hadoop_xml >"$home/conf/hbase-site.xml" <<SETTINGS
hbase.cluster.distributed=false
hbase.rootdir=file://$home/data
hbase.tmp.dir=$home/tmp
hbase.fs.tmp.dir=$home/staging
hbase.unsafe.stream.capability.enforce=false
hbase.wal.provider=filesystem
hbase.quota.enabled=$HBASE_QUOTAS
hbase.master.hostname=$ADDRESS
hbase.master.ipc.address=$ADDRESS
hbase.master.info.port=-1
hbase.master.wait.on.regionservers.mintostart=2
hbase.unsafe.regionserver.hostname=$ADDRESS
hbase.regionserver.ipc.address=$ADDRESS
hbase.regionserver.port=0
hbase.regionserver.info.port=-1
hbase.zookeeper.quorum=$ADDRESS
hbase.zookeeper.property.clientPortAddress=0.0.0.0
hbase.zookeeper.property.dataDir=$home/zookeeper
zookeeper.session.timeout.localHBaseCluster=600000
hbase.zookeeper.property.tickTime=30000
# The master otherwise gathers region moves for 150 ms, twice for each table that is made or dropped.
hbase.assignment.dispatch.wait.msec=10
hbase.procedure.remote.dispatcher.delay.msec=10
# Hadoop's own ZSTD codec needs its native library, which Maven does not have.
hbase.io.compress.zstd.codec=org.apache.hadoop.hbase.io.compress.zstd.ZstdCodec
$protection
SETTINGS
    # The RegionServers' load path reads the S3A keys from this file only.
    hadoop_xml >"$home/conf/core-site.xml" <<SETTINGS
hadoop.tmp.dir=$home/tmp
fs.s3a.endpoint=$S3_ENDPOINT
fs.s3a.endpoint.region=$S3_REGION
fs.s3a.path.style.access=true
fs.s3a.access.key=$S3_ACCESS_KEY
fs.s3a.secret.key=$S3_SECRET_KEY
fs.s3a.aws.credentials.provider=org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider
# For the tests of a staging area that the RegionServers cannot read.
fs.s3a.bucket.unreadable.secret.key=wrong
$file_system
SETTINGS
    log4j_settings >"$home/conf/log4j.properties"
}

hbase_start() {
    local servers=2
    [[ $1 != hbase-secure ]] || servers=1
    # After a restart, the old servers' sessions would make the master take them for alive for ten minutes.
    rm -rf "${STATE:?}/$1/zookeeper"
    hbase_configure "$1"
    hbase_jvm "$1"
    serve "$1" "$JDK/bin/java" "${JVM_FLAGS[@]}" -Dlevel=INFO -cp "$CLASS_PATH" \
        org.apache.hadoop.hbase.master.HMaster --localRegionServers=$servers start
}

hbase_await() {
    await_log "$1" 'Master has completed initialization'
}

hbase_export() {
    export HBASE_MASTER=$ADDRESS:16000 HBASE_ZOOKEEPER=$ADDRESS:2181 HDFS_URI \
        HBASE_SECURE_MASTER=$ADDRESS:16100 HBASE_SECURE_ZOOKEEPER=$ADDRESS:2281 HBASE_SECURE_TLS=$HBASE_TLS
}
