import java.io.BufferedReader;
import java.io.File;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.util.Arrays;
import org.apache.hadoop.hbase.TableName;
import org.apache.hadoop.hbase.client.*;
import org.apache.hadoop.hbase.util.Bytes;

/**
 * Sends CSV files through the write path, with a thread and a BufferedMutator for each core. The first column is the
 * row key, and the header names the qualifiers.
 *
 * <pre>Puts TABLE FAMILY CSV_FOLDER</pre>
 */
public final class Puts {
    private static final int BUFFER_BYTES = 8 << 20;

    public static void main(String[] arguments) throws IOException {
        BufferedMutatorParams table = new BufferedMutatorParams(TableName.valueOf(arguments[0]));
        File[] files = new File(arguments[2]).listFiles((folder, name) -> name.endsWith(".csv"));
        try (Connection connection = ConnectionFactory.createConnection()) {
            Arrays.stream(files).parallel().forEach(file -> {
                try (BufferedMutator mutator = connection.getBufferedMutator(table.clone().writeBufferSize(BUFFER_BYTES))) {
                    send(file, Bytes.toBytes(arguments[1]), mutator);
                } catch (IOException error) {
                    throw new UncheckedIOException(error);
                }
            });
        }
    }

    private static void send(File file, byte[] family, BufferedMutator mutator) throws IOException {
        try (BufferedReader lines = Files.newBufferedReader(file.toPath())) {
            byte[][] qualifiers = Bytes.toByteArrays(lines.readLine().split(","));
            for (String line; (line = lines.readLine()) != null; ) {
                byte[][] fields = Bytes.toByteArrays(line.split(","));
                Put put = new Put(fields[0]);
                for (int index = 1; index < fields.length; index++) {
                    put.addColumn(family, qualifiers[index], fields[index]);
                }
                mutator.mutate(put);
            }
        }
    }
}
