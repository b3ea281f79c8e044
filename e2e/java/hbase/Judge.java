import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStream;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.security.PrivilegedExceptionAction;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.SortedSet;
import java.util.TreeMap;
import java.util.TreeSet;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileStatus;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.hbase.*;
import org.apache.hadoop.hbase.client.*;
import org.apache.hadoop.hbase.io.compress.Compression;
import org.apache.hadoop.hbase.io.hfile.*;
import org.apache.hadoop.hbase.regionserver.*;
import org.apache.hadoop.hbase.security.access.Permission;
import org.apache.hadoop.hbase.security.access.UserPermission;
import org.apache.hadoop.hbase.tool.BulkLoadHFilesTool;
import org.apache.hadoop.hbase.util.Bytes;
import org.apache.hadoop.io.compress.CompressionInputStream;
import org.apache.hadoop.io.compress.Decompressor;
import org.apache.hadoop.io.compress.DefaultCodec;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hbase.thirdparty.com.google.common.base.Throwables;
import org.apache.hbase.thirdparty.com.google.gson.*;

/**
 * Speaks to HBase through its own client, and reads and writes store files with its own classes. Reads one JSON
 * request a line, and answers each with a line of {"ok": value} or {"error": text}. Bytes travel as hexadecimal. The
 * requests are made in e2e/src/hbase.rs.
 */
public final class Judge {
    private static final String ZSTD_CODEC = "hbase.io.compress.zstd.codec";
    private static final long PATIENCE_MILLIS = 60_000;

    private final Configuration configuration = HBaseConfiguration.create();
    private Connection connection;
    /** Many mutations push a clock past the real time, which must not make another table's cells newer than its loads. */
    private final Map<TableName, Long> clocks = new HashMap<>();

    /** Reads what Hadoop's ZSTD codec reads, without its native library. */
    public static final class PlainZstd extends DefaultCodec {
        @Override
        public CompressionInputStream createInputStream(InputStream in, Decompressor unused) throws IOException {
            return new io.airlift.compress.zstd.ZstdCodec().createInputStream(in);
        }
    }

    public static void main(String[] arguments) throws Exception {
        PrintStream replies = System.out;
        System.setOut(System.err);
        org.apache.log4j.Logger.getRootLogger().setLevel(org.apache.log4j.Level.OFF);
        Gson json = new GsonBuilder().serializeNulls().create();
        Judge judge = new Judge();
        BufferedReader requests = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line; (line = requests.readLine()) != null; ) {
            Map<String, Object> reply = new HashMap<>();
            try {
                reply.put("ok", judge.answer(JsonParser.parseString(line).getAsJsonObject()));
            } catch (Exception | AssertionError error) {
                Throwable root = Throwables.getRootCause(error);
                reply.put("error", error + (root == error ? "" : ", because of " + root));
            }
            replies.write(json.toJson(reply).getBytes(StandardCharsets.UTF_8));
            replies.println();
            replies.flush();
        }
        Runtime.getRuntime().halt(0);
    }

    private Object answer(JsonObject request) throws Exception {
        String operation = text(request, "op");
        if (operation.equals("readFile")) {
            return readFile(new Path(text(request, "path")), request.get("plainZstd").getAsBoolean());
        }
        if (operation.equals("writeFile")) {
            return writeFile(new Path(text(request, "path")), family(request.get("family")), list(request, "cells"));
        }
        if (connection == null) {
            configuration.setInt("hbase.client.pause", 20);
            // A ZooKeeper client would not survive a restart of the stack's HBase, which empties ZooKeeper.
            if (!"kerberos".equals(configuration.get("hbase.security.authentication"))) {
                configuration.set("hbase.client.registry.impl", "org.apache.hadoop.hbase.client.MasterRegistry");
                configuration.set("hbase.masters", System.getenv("HBASE_MASTER"));
            }
            connection = ConnectionFactory.createConnection(configuration);
        }
        TableName name = TableName.valueOf(text(request, "table"));
        try (Admin admin = connection.getAdmin(); Table table = connection.getTable(name)) {
            switch (operation) {
                case "create" -> create(admin, name, list(request, "families"), list(request, "splits"));
                case "drop" -> drop(admin, name);
                case "disable" -> admin.disableTable(name);
                case "enable" -> admin.enableTable(name);
                case "truncate" -> admin.truncateTable(name, true);
                case "grant" -> grant(admin, name, text(request, "user"), text(request, "actions"));
                case "write" -> write(table, list(request, "mutations"));
                case "split" -> split(admin, name, bytes(request.get("row")));
                case "merge" -> merge(admin, name);
                case "move" -> move(admin, name, bytes(request.get("row")));
                case "flush" -> admin.flush(name);
                case "compact" -> admin.majorCompact(name);
                case "set" -> admin.modifyTable(TableDescriptorBuilder.newBuilder(table.getDescriptor())
                        .setValue(text(request, "attribute"), text(request, "value")).build());
                case "load" -> new BulkLoadHFilesTool(configuration).bulkLoad(name, new Path(text(request, "path")));
                default -> {
                    return read(operation, admin, table, request);
                }
            }
            return null;
        }
    }

    private Object read(String operation, Admin admin, Table table, JsonObject request) throws Exception {
        return switch (operation) {
            case "scan" -> scan(table, request.get("versions").getAsInt(), request.get("raw").getAsBoolean());
            case "get" -> get(table, list(request, "gets"));
            case "increment" -> table.incrementColumnValue(bytes(request.get("row")), bytes(request.get("family")),
                    bytes(request.get("qualifier")), request.get("amount").getAsLong());
            case "entries" -> hdfsSuperuser().doAs(
                    (PrivilegedExceptionAction<Object>) () -> entries(new Path(text(request, "path")), ""));
            case "storeFiles" -> storeFiles(admin, table.getName());
            case "regionServers" -> admin.getRegionServers().stream().map(at -> at.getAddress().toString()).toList();
            default -> throw new IllegalArgumentException("unknown operation " + operation);
        };
    }

    private static void create(Admin admin, TableName name, List<JsonElement> families, List<JsonElement> splits)
            throws IOException {
        if (!List.of(admin.listNamespaces()).contains(name.getNamespaceAsString())) {
            try {
                admin.createNamespace(NamespaceDescriptor.create(name.getNamespaceAsString()).build());
            } catch (NamespaceExistException anotherJudgeWasFirst) {
                // The namespace is there, which is all that was wanted.
            }
        }
        // Tests count store files, so none may be compacted away.
        TableDescriptorBuilder table = TableDescriptorBuilder.newBuilder(name).setCompactionEnabled(false);
        families.forEach(family -> table.setColumnFamily(family(family)));
        if (splits.isEmpty()) {
            admin.createTable(table.build());
        } else {
            admin.createTable(table.build(), splits.stream().map(Judge::bytes).toArray(byte[][]::new));
        }
    }

    private static ColumnFamilyDescriptor family(JsonElement element) {
        JsonObject family = element.getAsJsonObject();
        ColumnFamilyDescriptorBuilder builder =
                ColumnFamilyDescriptorBuilder.newBuilder(Bytes.toBytes(text(family, "name")));
        for (Map.Entry<String, JsonElement> setting : family.getAsJsonObject("settings").entrySet()) {
            if (setting.getKey().contains(".")) {
                builder.setConfiguration(setting.getKey(), setting.getValue().getAsString());
            } else {
                builder.setValue(setting.getKey(), setting.getValue().getAsString());
            }
        }
        return builder.build();
    }

    private static void drop(Admin admin, TableName name) throws IOException {
        if (admin.isTableEnabled(name)) {
            admin.disableTable(name);
        }
        admin.deleteTable(name);
    }

    private static void grant(Admin admin, TableName name, String user, String actions)
            throws IOException, InterruptedException {
        Permission permission = Permission.newBuilder(name).withActionCodes(Bytes.toBytes(actions)).build();
        admin.grant(new UserPermission(user, permission), false);
        long deadline = System.currentTimeMillis() + PATIENCE_MILLIS;
        while (!admin.hasUserPermissions(user, List.of(permission)).get(0)) {
            check(System.currentTimeMillis() < deadline, "the permission did not take effect");
            Thread.sleep(50);
        }
    }

    private UserGroupInformation hdfsSuperuser() throws IOException {
        return UserGroupInformation.loginUserFromKeytabAndReturnUGI(
                configuration.get("dfs.namenode.kerberos.principal"), System.getenv("STACK_SECRETS") + "/hdfs/keytab");
    }

    private List<String> entries(Path folder, String prefix) throws IOException {
        List<String> entries = new ArrayList<>();
        for (FileStatus entry : folder.getFileSystem(configuration).listStatus(folder)) {
            String name = prefix + entry.getPath().getName();
            entries.add(name);
            if (entry.isDirectory()) {
                entries.addAll(entries(entry.getPath(), name + "/"));
            }
        }
        return entries;
    }

    /** Mutations without a timestamp get rising ones, which lets them travel in batches and still apply in order. */
    private void write(Table table, List<JsonElement> mutations) throws IOException, InterruptedException {
        long clock = Math.max(clocks.getOrDefault(table.getName(), 0L), System.currentTimeMillis());
        List<Mutation> batch = new ArrayList<>();
        for (JsonElement element : mutations) {
            JsonObject mutation = element.getAsJsonObject();
            boolean timed = !mutation.get("timestamp").isJsonNull();
            batch.add(mutation(mutation, timed ? mutation.get("timestamp").getAsLong() : ++clock));
            if (timed || batch.size() == 2000) {
                table.batch(batch, new Object[batch.size()]);
                batch.clear();
            }
        }
        clocks.put(table.getName(), clock);
        table.batch(batch, new Object[batch.size()]);
    }

    private static Mutation mutation(JsonObject mutation, long timestamp) {
        Put put = new Put(bytes(mutation.get("row")), timestamp);
        Delete delete = new Delete(put.getRow(), timestamp);
        for (JsonElement element : list(mutation, "columns")) {
            JsonObject column = element.getAsJsonObject();
            put.addColumn(bytes(column.get("family")), bytes(column.get("qualifier")), bytes(column.get("value")));
            delete.addColumns(bytes(column.get("family")), bytes(column.get("qualifier")), timestamp);
        }
        if (!mutation.get("ttl").isJsonNull()) {
            put.setTTL(mutation.get("ttl").getAsLong());
        }
        return mutation.get("delete").getAsBoolean() ? delete : put;
    }

    private static List<Object> scan(Table table, int versions, boolean raw) throws IOException {
        List<Object> cells = new ArrayList<>();
        try (ResultScanner rows = table.getScanner(new Scan().readVersions(versions).setRaw(raw))) {
            for (Result row : rows) {
                row.listCells().forEach(cell -> cells.add(describe(cell)));
            }
        }
        return cells;
    }

    /** A Get that names its column also consults a ROWCOL bloom filter. */
    private static List<Object> get(Table table, List<JsonElement> requests) throws IOException {
        List<Get> gets = new ArrayList<>();
        for (JsonElement element : requests) {
            JsonObject request = element.getAsJsonObject();
            Get get = new Get(bytes(request.get("row")));
            if (request.has("family")) {
                get.addColumn(bytes(request.get("family")), bytes(request.get("qualifier")));
            }
            gets.add(get);
        }
        List<Object> cells = new ArrayList<>();
        for (int start = 0; start < gets.size(); start += 2000) {
            for (Result row : table.get(gets.subList(start, Math.min(start + 2000, gets.size())))) {
                for (Cell cell : row.rawCells()) {
                    cells.add(describe(cell));
                }
            }
        }
        return cells;
    }

    private void split(Admin admin, TableName name, byte[] row) throws IOException, InterruptedException {
        admin.split(name, row);
        long deadline = System.currentTimeMillis() + PATIENCE_MILLIS;
        while (admin.getRegions(name).stream().noneMatch(region -> Bytes.equals(region.getStartKey(), row))
                || !admin.isTableAvailable(name)) {
            check(System.currentTimeMillis() < deadline, "the region did not split");
            Thread.sleep(50);
        }
    }

    private static void merge(Admin admin, TableName name) throws Exception {
        byte[][] regions = admin.getRegions(name).stream().sorted(RegionInfo.COMPARATOR).limit(2)
                .map(RegionInfo::getEncodedNameAsBytes).toArray(byte[][]::new);
        admin.mergeRegionsAsync(regions, false).get();
    }

    private void move(Admin admin, TableName name, byte[] row) throws IOException {
        HRegionLocation now = connection.getRegionLocator(name).getRegionLocation(row, true);
        ServerName other =
                admin.getRegionServers().stream().filter(at -> !at.equals(now.getServerName())).findAny().get();
        admin.move(now.getRegion().getEncodedNameAsBytes(), other);
    }

    private static int storeFiles(Admin admin, TableName name) throws IOException {
        int files = 0;
        for (ServerName server : admin.getRegionServers()) {
            files += admin.getRegionMetrics(server, name).stream().mapToInt(RegionMetrics::getStoreFileCount).sum();
        }
        return files;
    }

    /** Reads every cell in order, then checks that the index, the blooms and the file info lead to each. */
    private Object readFile(Path path, boolean plainZstd) throws IOException {
        Configuration reading = new Configuration(configuration);
        if (plainZstd) {
            reading.set(ZSTD_CODEC, PlainZstd.class.getName());
        }
        Compression.Algorithm.ZSTD.reload(reading);
        StoreFileInfo location = new StoreFileInfo(reading, path.getFileSystem(reading), path, true);
        HStoreFile file = new HStoreFile(location, BloomType.ROW, CacheConfig.DISABLED, new BloomFilterMetrics());
        try {
            file.initReader();
            StoreFileReader reader = file.getReader();
            List<Cell> cells = new ArrayList<>();
            StoreFileScanner scanner = file.getPreadScanner(false, Long.MAX_VALUE, 0, true);
            scanner.seek(KeyValue.LOWESTKEY);
            for (Cell cell; (cell = scanner.next()) != null; ) {
                cells.add(KeyValueUtil.copyToNewKeyValue(cell));
            }
            checkLookups(file, scanner, cells);
            scanner.close();

            FixedFileTrailer trailer = reader.getHFileReader().getTrailer();
            Map<String, String> info = new TreeMap<>();
            reader.loadFileInfo().forEach((key, value) -> info.put(Bytes.toString(key), hex(value)));
            return Map.of("cells", cells.stream().map(Judge::describe).toList(), "info", info,
                    "indexLevels", trailer.getNumDataIndexLevels(), "compression", trailer.getCompressionCodec().name(),
                    "bloom", reader.getBloomFilterType().name(), "falsePositives", falsePositives(file, cells),
                    "midRow", hex(CellUtil.cloneRow(reader.midKey().get())));
        } finally {
            file.closeStoreFile(true);
            Compression.Algorithm.ZSTD.reload(configuration);
        }
    }

    private static void checkLookups(HStoreFile file, StoreFileScanner scanner, List<Cell> cells) throws IOException {
        CellComparator order = file.getComparator();
        StoreFileReader reader = file.getReader();
        check(reader.getEntries() == cells.size(), "the trailer's count of cells is wrong");
        check(order.compare(file.getFirstKey().get(), cells.get(0), true) == 0, "the first key is wrong");
        check(order.compare(file.getLastKey().get(), cells.get(cells.size() - 1), true) == 0, "the last key is wrong");
        // Each lookup reads a block, so a large file gets a few hundred.
        int stride = cells.size() / 300 + 1;
        for (int index = 0; index < cells.size(); index++) {
            Cell cell = cells.get(index);
            byte[] row = CellUtil.cloneRow(cell);
            check(index == 0 || order.compare(cells.get(index - 1), cell, true) < 0, "out of order:", cell);
            check(file.getMinimumTimestamp().getAsLong() <= cell.getTimestamp()
                    && cell.getTimestamp() <= file.getMaximumTimestamp().getAsLong(), "outside TIMERANGE:", cell);
            if (index % stride == 0 || index == cells.size() - 1) {
                check(passes(reader, cell), "the bloom filter hides", cell);
                check(!PrivateCellUtil.isDeleteFamily(cell) || reader.passesDeleteFamilyBloomFilter(row, 0, row.length),
                        "the delete bloom filter hides", cell);
                check(scanner.seek(cell) && order.compare(scanner.peek(), cell, true) == 0, "a seek misses", cell);
                boolean hasEarlierRow = !CellUtil.matchingRows(cell, cells.get(0));
                check(scanner.seekToPreviousRow(cell) == hasEarlierRow, "a backward seek fails from", cell);
            }
        }
    }

    /** Whether a Get of the cell's column would look in this file. */
    private static boolean passes(StoreFileReader reader, Cell cell) {
        try {
            var method = StoreFileReader.class.getDeclaredMethod("passesBloomFilter", Scan.class, SortedSet.class);
            method.setAccessible(true);
            var columns = new TreeSet<byte[]>(Bytes.BYTES_COMPARATOR);
            columns.add(CellUtil.cloneQualifier(cell));
            return (Boolean) method.invoke(reader, new Scan(new Get(CellUtil.cloneRow(cell))), columns);
        } catch (ReflectiveOperationException error) {
            throw new IllegalStateException(error);
        }
    }

    /** The share of absent rows, each next to a present one, that the bloom filter lets through. */
    private static double falsePositives(HStoreFile file, List<Cell> cells) {
        int tries = cells.size() / 100 + 1;
        int passed = 0;
        for (int index = 0; index < tries; index++) {
            Cell near = cells.get((int) ((long) index * cells.size() / tries));
            byte[] start = Bytes.copy(near.getRowArray(), near.getRowOffset(), Math.min(near.getRowLength(), 1000));
            byte[] row = Bytes.add(start, Bytes.toBytes("absent" + index));
            passed += passes(file.getReader(), new KeyValue(row, null, CellUtil.cloneQualifier(near))) ? 1 : 0;
        }
        return (double) passed / tries;
    }

    private Object writeFile(Path path, ColumnFamilyDescriptor family, List<JsonElement> cells) throws IOException {
        HFileContext context = new HFileContextBuilder().withCompression(family.getCompressionType())
                .withDataBlockEncoding(family.getDataBlockEncoding()).withBlockSize(family.getBlocksize())
                .withIncludesTags(true).withIncludesMvcc(true).build();
        StoreFileWriter writer = new StoreFileWriter.Builder(configuration, path.getFileSystem(configuration))
                .withFilePath(path).withBloomType(family.getBloomFilterType()).withFileContext(context).build();
        long sequence = 0;
        for (JsonElement element : cells) {
            JsonObject cell = element.getAsJsonObject();
            List<Tag> tags = cell.get("ttl").isJsonNull() ? List.of()
                    : List.of(new ArrayBackedTag(TagType.TTL_TAG_TYPE, Bytes.toBytes(cell.get("ttl").getAsLong())));
            KeyValue keyValue = new KeyValue(bytes(cell.get("row")), bytes(cell.get("family")),
                    bytes(cell.get("qualifier")), cell.get("timestamp").getAsLong(),
                    KeyValue.Type.valueOf(text(cell, "kind")), bytes(cell.get("value")), tags);
            keyValue.setSequenceId(sequence += 77);
            writer.append(keyValue);
        }
        writer.appendMetadata(sequence, false);
        writer.close();
        return null;
    }

    private static Object describe(Cell cell) {
        Map<String, Object> fields = new HashMap<>(Map.of("row", hex(CellUtil.cloneRow(cell)),
                "family", hex(CellUtil.cloneFamily(cell)), "qualifier", hex(CellUtil.cloneQualifier(cell)),
                "timestamp", cell.getTimestamp(), "kind", cell.getType().name(),
                "value", hex(CellUtil.cloneValue(cell))));
        fields.put("ttl", PrivateCellUtil.getTag(cell, TagType.TTL_TAG_TYPE).map(Tag::getValueAsLong).orElse(null));
        return fields;
    }

    private static void check(boolean holds, String otherwise, Cell... at) {
        if (!holds) {
            throw new AssertionError(otherwise + (at.length == 0 ? "" : " " + at[0]));
        }
    }

    private static String text(JsonObject object, String field) {
        return object.get(field).getAsString();
    }

    private static List<JsonElement> list(JsonObject object, String field) {
        List<JsonElement> elements = new ArrayList<>();
        object.getAsJsonArray(field).forEach(elements::add);
        return elements;
    }

    private static byte[] bytes(JsonElement hex) {
        return HexFormat.of().parseHex(hex.getAsString());
    }

    private static String hex(byte[] bytes) {
        return HexFormat.of().formatHex(bytes);
    }
}
