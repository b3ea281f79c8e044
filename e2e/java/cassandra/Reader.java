import com.datastax.driver.core.*;
import java.util.Scanner;

/** For each event's id on standard input, in quotes, selects it from a table and answers with the nanoseconds taken. */
public final class Reader {
    public static void main(String[] arguments) {
        try (Cluster cluster = Cql.cluster(); Session session = cluster.connect()) {
            PreparedStatement select = session.prepare("SELECT * FROM " + arguments[0] + " WHERE event_id = ?");
            for (Scanner keys = new Scanner(System.in); keys.hasNextLine(); ) {
                BoundStatement bound = select.bind(keys.nextLine().replace("\"", ""));
                long start = System.nanoTime();
                boolean isMissing = session.execute(bound).isExhausted();
                long taken = System.nanoTime() - start;
                System.out.println(isMissing ? "{\"error\": \"a row is missing\"}" : "{\"ok\": " + taken + "}");
            }
        }
    }
}
