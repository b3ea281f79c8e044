# The way back. HBase counts milliseconds, so the finer part of a write time is dropped on purpose.
apiVersion: bulkload.dev/v1alpha1
kind: BulkLoad
metadata:
  name: cassandra-to-hbase
spec:
  staging:
    uri: s3://scratch/bulkload
  sources:
    - name: orders
      cassandra: {contactPoints: ["cassandra:9042"]}
      table: shop.orders
  targets:
    - name: shop
      hbase: {masters: ["hbase-master:16000"]}
      tables:
        - name: shop:orders
          select: |
            SELECT id AS rowkey,
                   customer AS "o:customer",
                   date_trunc('millisecond', "_timestamp:customer") AS "_timestamp:o:customer",
                   "_ttl:customer" AS "_ttl:o:customer",
                   cents AS "o:cents",
                   date_trunc('millisecond', "_timestamp:cents") AS "_timestamp:o:cents",
                   "_ttl:cents" AS "_ttl:o:cents"
            FROM orders
