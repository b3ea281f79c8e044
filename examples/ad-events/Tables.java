import java.io.IOException;
import java.util.List;
import java.util.Set;
import org.apache.hadoop.hbase.*;
import org.apache.hadoop.hbase.client.*;
import org.apache.hadoop.hbase.io.compress.Compression;
import org.apache.hadoop.hbase.util.Bytes;
import org.apache.hadoop.hbase.util.RegionSplitter;

/**
 * Makes the example's tables, or prints their first rows, with HBase's own client.
 *
 * <pre>java -cp "$(hbase classpath)" Tables.java create|show</pre>
 */
public final class Tables {
    private static final Set<String> NUMBERS = Set.of("cost", "impressions", "clicks", "spend");

    public static void main(String[] arguments) throws IOException {
        try (Connection connection = ConnectionFactory.createConnection(); Admin admin = connection.getAdmin()) {
            switch (String.join(" ", arguments)) {
                case "create" -> {
                    if (!List.of(admin.listNamespaces()).contains("ads")) {
                        admin.createNamespace(NamespaceDescriptor.create("ads").build());
                    }
                    create(admin, "ads:events", "e", new RegionSplitter.HexStringSplit().split(4));
                    create(admin, "ads:by_campaign_and_ad", "c", null);
                    create(admin, "ads:by_site", "c", null);
                }
                case "show" -> {
                    for (TableName name : admin.listTableNamesByNamespace("ads")) {
                        show(connection.getTable(name));
                    }
                }
                default -> throw new IllegalArgumentException("say create or show");
            }
        }
    }

    private static void create(Admin admin, String name, String family, byte[][] splits) throws IOException {
        TableDescriptor table = TableDescriptorBuilder.newBuilder(TableName.valueOf(name))
                .setColumnFamily(ColumnFamilyDescriptorBuilder.newBuilder(Bytes.toBytes(family))
                        .setCompressionType(Compression.Algorithm.LZ4).build())
                .build();
        if (!admin.tableExists(table.getTableName())) {
            admin.createTable(table, splits);
        }
    }

    private static void show(Table table) throws IOException {
        System.out.println("\n" + table.getName());
        for (Result row : table.getScanner(new Scan().setLimit(3))) {
            StringBuilder line = new StringBuilder("  " + Bytes.toString(row.getRow()));
            for (Cell cell : row.rawCells()) {
                String qualifier = Bytes.toString(CellUtil.cloneQualifier(cell));
                byte[] value = CellUtil.cloneValue(cell);
                Object shown = NUMBERS.contains(qualifier) ? Bytes.toLong(value) : Bytes.toString(value);
                line.append("  " + qualifier + "=" + shown);
            }
            System.out.println(line);
        }
    }
}
