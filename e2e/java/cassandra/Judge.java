import com.datastax.driver.core.BoundStatement;
import com.datastax.driver.core.CodecRegistry;
import com.datastax.driver.core.ColumnDefinitions;
import com.datastax.driver.core.ConsistencyLevel;
import com.datastax.driver.core.DataType;
import com.datastax.driver.core.PreparedStatement;
import com.datastax.driver.core.ProtocolVersion;
import com.datastax.driver.core.QueryOptions;
import com.datastax.driver.core.ResultSetFuture;
import com.datastax.driver.core.Row;
import com.datastax.driver.core.Session;
import com.datastax.driver.core.SocketOptions;
import com.datastax.driver.core.TypeCodec;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collection;
import java.util.HashMap;
import java.util.HexFormat;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import javax.management.MBeanServerConnection;
import javax.management.ObjectName;
import javax.management.remote.JMXConnectorFactory;
import javax.management.remote.JMXServiceURL;

/**
 * Speaks to Cassandra through its own Java driver and through JMX. Reads one JSON request a line, and answers each
 * with a line of {"ok": value} or {"error": text}. The requests are made in e2e/src/cassandra.rs.
 */
public final class Judge {
    private static final String SERVICE = "org.apache.cassandra.db:type=StorageService";
    private static final int WRITES_IN_FLIGHT = 64;

    private final Map<String, Session> sessions = new HashMap<>();
    private final Map<String, MBeanServerConnection> nodes = new HashMap<>();

    public static void main(String[] arguments) throws Exception {
        PrintStream replies = System.out;
        System.setOut(System.err);
        ((ch.qos.logback.classic.Logger) org.slf4j.LoggerFactory.getLogger("ROOT"))
                .setLevel(ch.qos.logback.classic.Level.ERROR);
        ObjectMapper json = new ObjectMapper();
        Judge judge = new Judge();
        BufferedReader requests = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line; (line = requests.readLine()) != null; ) {
            Map<String, Object> reply = new HashMap<>();
            try {
                reply.put("ok", judge.answer(json.readTree(line)));
            } catch (Exception error) {
                reply.put("error", error.toString());
            }
            replies.write(json.writeValueAsBytes(reply));
            replies.println();
            replies.flush();
        }
        Runtime.getRuntime().halt(0);
    }

    private Object answer(JsonNode request) throws Exception {
        String address = request.get("address").asText();
        String operation = request.get("op").asText();
        return switch (operation) {
            case "query" -> query(session(address), request.get("cql").asText(), request.get("raw").asBoolean());
            case "write" -> write(session(address), request.get("statements"));
            default -> manage(node(address), operation, request);
        };
    }

    /** Each row as a map from its columns' names to hexadecimal bytes if `raw`, and otherwise to text. */
    private static Object query(Session session, String cql, boolean raw) {
        List<Map<String, String>> rows = new ArrayList<>();
        for (Row row : session.execute(cql)) {
            Map<String, String> values = new LinkedHashMap<>();
            ColumnDefinitions columns = row.getColumnDefinitions();
            for (int index = 0; index < columns.size(); index++) {
                ByteBuffer bytes = row.getBytesUnsafe(index);
                String value = bytes == null ? null : raw ? hex(bytes) : text(columns.getType(index), bytes);
                values.put(columns.getName(index), value);
            }
            rows.add(values);
        }
        return rows;
    }

    /** Runs prepared statements. The driver stamps them with rising times, so they take effect in their order. */
    private static Object write(Session session, JsonNode statements) {
        Map<String, PreparedStatement> prepared = new HashMap<>();
        ArrayDeque<ResultSetFuture> inFlight = new ArrayDeque<>();
        for (JsonNode statement : statements) {
            BoundStatement bound = prepared.computeIfAbsent(statement.get(0).asText(), session::prepare).bind();
            JsonNode values = statement.get(1);
            for (int index = 0; index < values.size(); index++) {
                if (!values.get(index).isNull()) {
                    DataType type = bound.preparedStatement().getVariables().getType(index);
                    bound.setBytesUnsafe(index, bytes(type, values.get(index).asText()));
                }
            }
            inFlight.add(session.executeAsync(bound));
            if (inFlight.size() > WRITES_IN_FLIGHT) {
                inFlight.remove().getUninterruptibly();
            }
        }
        inFlight.forEach(ResultSetFuture::getUninterruptibly);
        return null;
    }

    private static Object manage(MBeanServerConnection node, String operation, JsonNode request) throws Exception {
        String keyspace = request.get("keyspace").asText();
        String table = request.get("table").asText();
        String[] tables = {table};
        String store = "org.apache.cassandra.db:type=Tables,keyspace=" + keyspace + ",table=" + table;
        List<Object> answers = new ArrayList<>();
        switch (operation) {
            case "flush":
                return call(node, SERVICE, "forceKeyspaceFlush", keyspace, tables);
            case "compact":
                return call(node, SERVICE, "forceKeyspaceCompaction", false, keyspace, tables);
            case "verify":
                // As `nodetool verify --extended-verify --check-tokens`.
                return call(node, SERVICE, "verify", true, false, false, false, true, false, keyspace, tables);
            case "metric":
                String metric = "org.apache.cassandra.metrics:type=Table,keyspace=" + keyspace + ",scope=" + table;
                return node.getAttribute(new ObjectName(metric + ",name=" + request.get("input").asText()), "Value");
            case "holds":
                for (JsonNode key : request.get("input")) {
                    answers.add(!((Collection<?>) call(node, store, "getSSTablesForKey", key.asText())).isEmpty());
                }
                return answers;
            case "owners":
                for (JsonNode key : request.get("input")) {
                    answers.add(call(node, SERVICE, "getNaturalEndpointsWithPort", keyspace, table, key.asText()));
                }
                return answers;
            default:
                throw new IllegalArgumentException("there is no operation " + operation);
        }
    }

    private static Object call(MBeanServerConnection node, String bean, String method, Object... arguments)
            throws Exception {
        String[] signature = Arrays.stream(arguments)
                .map(argument -> argument instanceof Boolean ? "boolean" : argument.getClass().getName())
                .toArray(String[]::new);
        return node.invoke(new ObjectName(bean), method, arguments, signature);
    }

    private static boolean isText(DataType type) {
        return List.of(DataType.text(), DataType.varchar(), DataType.ascii()).contains(type);
    }

    /** Text stands for itself, and any other value is a CQL literal. */
    private static ByteBuffer bytes(DataType type, String text) {
        TypeCodec<Object> codec = CodecRegistry.DEFAULT_INSTANCE.codecFor(type);
        return codec.serialize(isText(type) ? text : codec.parse(text), ProtocolVersion.V4);
    }

    private static String text(DataType type, ByteBuffer bytes) {
        TypeCodec<Object> codec = CodecRegistry.DEFAULT_INSTANCE.codecFor(type);
        Object value = codec.deserialize(bytes, ProtocolVersion.V4);
        return isText(type) ? (String) value : codec.format(value);
    }

    private static String hex(ByteBuffer buffer) {
        byte[] bytes = new byte[buffer.remaining()];
        buffer.get(bytes);
        return HexFormat.of().formatHex(bytes);
    }

    private Session session(String contact) {
        return sessions.computeIfAbsent(contact, unused -> Cql.reaching(contact)
                .withProtocolVersion(ProtocolVersion.V4)
                .withoutMetrics()
                .withMaxSchemaAgreementWaitSeconds(60)
                .withSocketOptions(new SocketOptions().setConnectTimeoutMillis(60_000).setReadTimeoutMillis(120_000))
                .withQueryOptions(
                        new QueryOptions().setConsistencyLevel(ConsistencyLevel.ALL).setMetadataEnabled(false))
                .build()
                .connect());
    }

    private MBeanServerConnection node(String address) throws Exception {
        try {
            if (nodes.containsKey(address)) {
                nodes.get(address).getDefaultDomain();
            }
        } catch (IOException restarted) {
            nodes.remove(address);
        }
        if (!nodes.containsKey(address)) {
            JMXServiceURL url = new JMXServiceURL("service:jmx:rmi:///jndi/rmi://" + address + "/jmxrmi");
            nodes.put(address, JMXConnectorFactory.connect(url).getMBeanServerConnection());
        }
        return nodes.get(address);
    }
}
