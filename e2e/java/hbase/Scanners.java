import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.concurrent.atomic.LongAdder;
import org.apache.hadoop.hbase.Cell;
import org.apache.hadoop.hbase.TableName;
import org.apache.hadoop.hbase.client.*;

/**
 * Reads every cell of a table, with a scanner for each core, and prints the rows and the bytes of their values.
 *
 * <pre>Scanners TABLE</pre>
 */
public final class Scanners {
    private static final int CACHING = 10_000;

    public static void main(String[] arguments) throws IOException {
        TableName name = TableName.valueOf(arguments[0]);
        LongAdder rows = new LongAdder();
        LongAdder bytes = new LongAdder();
        try (Connection connection = ConnectionFactory.createConnection()) {
            connection.getRegionLocator(name).getAllRegionLocations().parallelStream().forEach(location -> {
                RegionInfo region = location.getRegion();
                Scan scan = new Scan().withStartRow(region.getStartKey()).withStopRow(region.getEndKey())
                        .setCaching(CACHING).setCacheBlocks(false);
                try (Table table = connection.getTable(name); ResultScanner scanner = table.getScanner(scan)) {
                    for (Result row : scanner) {
                        long size = 0;
                        for (Cell cell : row.rawCells()) {
                            size += cell.getValueLength();
                        }
                        rows.increment();
                        bytes.add(size);
                    }
                } catch (IOException error) {
                    throw new UncheckedIOException(error);
                }
            });
        }
        System.out.println(rows + " " + bytes);
    }
}
