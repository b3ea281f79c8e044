# Rebuilds an index from its base table. Entries of orders that are gone, or have another customer, are deleted.
apiVersion: bulkload.dev/v1alpha1
kind: BulkLoad
metadata:
  name: rebuild-index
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
      hbase: {masters: ["hbase-master:16000"]}
      tables:
        - name: shop:by_customer
          mode: replace
          maxDeletedPercent: 50
          select: |
            SELECT "o:customer" || ':' || rowkey AS rowkey, "o:cents" AS "i:cents"
            FROM orders
            WHERE "o:customer" IS NOT NULL
