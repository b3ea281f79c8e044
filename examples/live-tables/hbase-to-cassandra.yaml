# Copies orders with each cell's write time and expiry, into
#   CREATE TABLE shop.orders (id text PRIMARY KEY, customer text, cents bigint)
apiVersion: bulkload.dev/v1alpha1
kind: BulkLoad
metadata:
  name: hbase-to-cassandra
spec:
  staging:
    uri: s3://scratch/bulkload
  sources:
    - name: orders
      hbase: {masters: ["hbase-master:16000"]}
      table: shop:orders
      columns: {"o:customer": text, "o:cents": bigint}
  targets:
    - name: shop
      cassandra: {contactPoints: ["cassandra:9042"]}
      tables:
        - name: shop.orders
          select: |
            SELECT rowkey AS id,
                   "o:customer" AS customer,
                   "_timestamp:o:customer" AS "_timestamp:customer",
                   "_ttl:o:customer" AS "_ttl:customer",
                   "o:cents" AS cents,
                   "_timestamp:o:cents" AS "_timestamp:cents",
                   "_ttl:o:cents" AS "_ttl:cents"
            FROM orders
