import com.datastax.driver.core.*;
import java.nio.charset.StandardCharsets;
import java.util.Date;
import java.util.StringJoiner;
import java.util.concurrent.atomic.LongAdder;
import java.util.stream.IntStream;
import java.util.zip.CRC32;

/**
 * Turns a table's rows back into CSV lines, and prints their number and the sum of their CRC-32s. The ring is cut into
 * 256 slices, and one in every STEP is read.
 *
 * <pre>Digest TABLE COLUMNS STEP</pre> The first of the columns is the partition key.
 */
public final class Digest {
    public static void main(String[] arguments) {
        String token = "token(" + arguments[1].split(",")[0] + ")";
        String select = "SELECT " + arguments[1] + " FROM " + arguments[0]
                + " WHERE " + token + " >= ? AND " + token + " <= ?";
        int step = Integer.parseInt(arguments[2]);
        LongAdder rows = new LongAdder();
        LongAdder sum = new LongAdder();
        try (Cluster cluster = Cql.cluster(); Session session = cluster.connect()) {
            IntStream.range(-128, 128).filter(slice -> slice % step == 0).parallel().forEach(slice -> {
                long first = (long) slice << 56;
                for (Row row : session.execute(select, first, first + (1L << 56) - 1)) {
                    rows.increment();
                    sum.add(checksum(row));
                }
            });
        }
        System.out.println(rows + " " + sum);
    }

    private static long checksum(Row row) {
        StringJoiner line = new StringJoiner(",");
        for (int column = 0; column < row.getColumnDefinitions().size(); column++) {
            Object value = row.getObject(column);
            line.add(String.valueOf(value instanceof Date ? ((Date) value).toInstant() : value));
        }
        CRC32 checksum = new CRC32();
        checksum.update(line.toString().getBytes(StandardCharsets.UTF_8));
        return checksum.getValue();
    }
}
