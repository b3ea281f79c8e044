import com.datastax.driver.core.*;
import java.io.IOException;
import java.nio.charset.StandardCharsets;

/** Runs the statements on standard input, each ended by a semicolon, on the stack's 5.0 node, and prints their rows. */
public final class Cql {
    public static void main(String[] arguments) throws IOException {
        try (Cluster cluster = cluster(); Session session = cluster.connect()) {
            for (String statement : new String(System.in.readAllBytes(), StandardCharsets.UTF_8).strip().split(";")) {
                ResultSet rows = session.execute(statement);
                if (!rows.isExhausted()) {
                    System.out.println("\n" + statement.strip());
                }
                for (Row row : rows) {
                    row.getColumnDefinitions().forEach(column ->
                            System.out.print("  " + column.getName() + "=" + row.getObject(column.getName())));
                    System.out.println();
                }
            }
        }
    }

    /** Logs in as the superuser. TLS takes its keys from the JVM's properties. */
    static Cluster.Builder reaching(String contact) {
        String[] hostAndPort = contact.split(":");
        Cluster.Builder builder = Cluster.builder()
                .addContactPoint(hostAndPort[0])
                .withPort(Integer.parseInt(hostAndPort[1]))
                .withCredentials("cassandra", "cassandra");
        return contact.equals(System.getenv("CASSANDRA_SECURE_CONTACT")) ? builder.withSSL() : builder;
    }

    /**
     * The node of CONTACT, or else of CASSANDRA_CONTACT. Closing it does not linger, which would count against a
     * benchmark's peer.
     */
    static Cluster cluster() {
        return reaching(System.getenv().getOrDefault("CONTACT", System.getenv("CASSANDRA_CONTACT")))
                .withSocketOptions(new SocketOptions().setConnectTimeoutMillis(60_000).setReadTimeoutMillis(120_000))
                .withNettyOptions(new NettyOptions() {
                    @Override
                    public void onClusterClose(com.datastax.shaded.netty.channel.EventLoopGroup threads) {
                        threads.shutdownGracefully(0, 1, java.util.concurrent.TimeUnit.SECONDS);
                    }
                })
                .withoutMetrics()
                .withoutJMXReporting()
                .build();
    }
}
