apiVersion: v2
name: bulkload
description: Bulk loads files from S3 into HBase and Cassandra
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.33.0-0"
keywords: [hbase, cassandra, s3, bulk-load]
