import com.datastax.driver.core.*;
import java.util.concurrent.ForkJoinPool;
import java.util.stream.LongStream;

/**
 * Prints a table's number of rows. It pages through the keys of 64 token ranges, two for each core at a time.
 *
 * <pre>Count TABLE PARTITION_KEY</pre>
 */
public final class Count {
    public static void main(String[] arguments) throws Exception {
        String token = "token(" + arguments[1] + ")";
        try (Cluster cluster = Cql.cluster(); Session session = cluster.connect()) {
            PreparedStatement select = session.prepare("SELECT " + arguments[1] + " FROM " + arguments[0]
                    + " WHERE " + token + " >= ? AND " + token + " <= ?");
            select.setConsistencyLevel(ConsistencyLevel.LOCAL_QUORUM);
            ForkJoinPool threads = new ForkJoinPool(2 * Runtime.getRuntime().availableProcessors());
            LongStream firstTokens = LongStream.range(-32, 32).parallel().map(range -> range << 58);
            System.out.println(threads.submit(() -> firstTokens.map(first -> {
                long rows = 0;
                for (Row unused : session.execute(select.bind(first, first + (1L << 58) - 1).setFetchSize(5000))) {
                    rows++;
                }
                return rows;
            }).sum()).get());
        }
    }
}
