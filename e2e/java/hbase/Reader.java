import java.io.IOException;
import java.util.Scanner;
import org.apache.hadoop.hbase.TableName;
import org.apache.hadoop.hbase.client.*;
import org.apache.hadoop.hbase.util.Bytes;

/** For each row key on standard input, in quotes, gets that row of a table and answers with the nanoseconds taken. */
public final class Reader {
    public static void main(String[] arguments) throws IOException {
        try (Connection connection = ConnectionFactory.createConnection();
                Table table = connection.getTable(TableName.valueOf(arguments[0]))) {
            for (Scanner keys = new Scanner(System.in); keys.hasNextLine(); ) {
                Get get = new Get(Bytes.toBytes(keys.nextLine().replace("\"", "")));
                long start = System.nanoTime();
                boolean isMissing = table.get(get).isEmpty();
                long taken = System.nanoTime() - start;
                System.out.println(isMissing ? "{\"error\": \"a row is missing\"}" : "{\"ok\": " + taken + "}");
            }
        }
    }
}
