import java.io.File;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.atomic.LongAdder;
import java.util.zip.CRC32;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.hbase.*;
import org.apache.hadoop.hbase.client.*;
import org.apache.hadoop.hbase.io.hfile.*;
import org.apache.hadoop.hbase.util.Bytes;

/**
 * Turns rows back into CSV lines, and prints their number and the sum of their CRC-32s.
 *
 * <pre>Digest TABLE|/FOLDER_OF_HFILES COLUMNS</pre> The first of the columns is the row key; the rest are qualifiers.
 * Those that a row lacks are left out.
 */
public final class Digest {
    private final Configuration configuration = HBaseConfiguration.create();
    private final LongAdder rows = new LongAdder();
    private final LongAdder sum = new LongAdder();
    private final byte[][] columns;

    private Digest(String columns) {
        this.columns = Bytes.toByteArrays(columns.split(","));
    }

    public static void main(String[] arguments) throws IOException {
        Digest digest = new Digest(arguments[1]);
        if (arguments[0].startsWith("/")) {
            File[] files = new File(arguments[0]).listFiles(file -> !file.isHidden());
            Arrays.stream(files).parallel().forEach(digest::addFile);
        } else {
            try (Connection connection = ConnectionFactory.createConnection(digest.configuration)) {
                List<RegionInfo> regions = connection.getAdmin().getRegions(TableName.valueOf(arguments[0]));
                regions.parallelStream().forEach(region -> digest.addRegion(connection, region));
            }
        }
        System.out.println(digest.rows + " " + digest.sum);
    }

    private void addRegion(Connection connection, RegionInfo region) {
        Scan scan = new Scan().withStartRow(region.getStartKey()).withStopRow(region.getEndKey()).setCacheBlocks(false);
        try (Table table = connection.getTable(region.getTable()); ResultScanner scanner = table.getScanner(scan)) {
            scanner.forEach(row -> addRow(row.listCells()));
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    private void addFile(File file) {
        try (HFile.Reader reader = HFile.createReader(FileSystem.getLocal(configuration),
                new Path(file.toURI()), CacheConfig.DISABLED, true, configuration)) {
            HFileScanner scanner = reader.getScanner(configuration, false, true);
            List<Cell> row = new ArrayList<>();
            for (boolean more = scanner.seekTo(); more; ) {
                row.add(KeyValueUtil.copyToNewKeyValue(scanner.getCell()));
                more = scanner.next();
                if (!more || !CellUtil.matchingRows(scanner.getCell(), row.get(0))) {
                    addRow(row);
                    row.clear();
                }
            }
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    private void addRow(List<Cell> cells) {
        // ImportTsv takes the files' header for a row.
        if (CellUtil.matchingRows(cells.get(0), columns[0])) {
            return;
        }
        CRC32 checksum = new CRC32();
        checksum.update(CellUtil.cloneRow(cells.get(0)));
        for (byte[] column : columns) {
            for (Cell cell : cells) {
                if (CellUtil.matchingQualifier(cell, column)) {
                    checksum.update(',');
                    checksum.update(CellUtil.cloneValue(cell));
                }
            }
        }
        rows.increment();
        sum.add(checksum.getValue());
    }
}
