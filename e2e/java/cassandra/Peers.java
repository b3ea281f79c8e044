import com.datastax.driver.core.*;
import com.google.common.util.concurrent.MoreExecutors;
import java.io.BufferedReader;
import java.io.File;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Instant;
import java.util.Arrays;
import java.util.Date;
import java.util.List;
import java.util.concurrent.*;
import java.util.concurrent.atomic.AtomicReference;
import java.util.stream.Collectors;
import org.apache.cassandra.io.sstable.CQLSSTableWriter;

/**
 * The programs that one writes to load the benchmark's events without bulkload. Each has a thread for every core.
 *
 * <pre>
 * Peers sstables INSERT CSV_FOLDER CREATE_TABLE OUTPUT_FOLDER
 * Peers inserts INSERT CSV_FOLDER
 * </pre>
 */
public final class Peers {
    private static final int SSTABLE_MIB = 64;
    private static final int REQUESTS_IN_FLIGHT = 512;

    private interface Task<T> {
        void run(T input) throws Exception;
    }

    public static void main(String[] arguments) throws Exception {
        List<File> files = Arrays.asList(new File(arguments[2]).listFiles((folder, name) -> name.endsWith(".csv")));
        if (arguments[0].equals("sstables")) {
            writeSSTables(files, arguments[1], arguments[3], arguments[4]);
        } else {
            insert(files, arguments[1]);
        }
        System.exit(0);
    }

    @SuppressWarnings("deprecation") // The newer name of withBufferSizeInMiB is not in 4.1.
    private static void writeSSTables(List<File> files, String insert, String ddl, String output) throws Exception {
        inParallel(files, file -> {
            // Writers that share a folder would choose the same file names.
            Path own = Files.createDirectories(Path.of(output, file.getName()));
            try (CQLSSTableWriter writer = CQLSSTableWriter.builder().inDirectory(own.toString())
                    .forTable(ddl).using(insert).withBufferSizeInMiB(SSTABLE_MIB).build()) {
                forEachEvent(file, writer::addRow);
            }
        });
        // Renumbers them into one folder, so that sstableloader need start only once.
        for (int index = 0; index < files.size(); index++) {
            Path own = Path.of(output, files.get(index).getName());
            for (String name : own.toFile().list()) {
                String[] parts = name.split("-", 3);
                int generation = Integer.parseInt(parts[1]) * files.size() + index;
                Files.move(own.resolve(name), Path.of(output, parts[0] + "-" + generation + "-" + parts[2]));
            }
            Files.delete(own);
        }
    }

    private static void insert(List<File> files, String insert) throws Exception {
        try (Cluster cluster = Cql.cluster(); Session session = cluster.connect()) {
            PreparedStatement prepared = session.prepare(insert);
            Semaphore slots = new Semaphore(REQUESTS_IN_FLIGHT);
            AtomicReference<RuntimeException> failure = new AtomicReference<>();
            inParallel(files, file -> forEachEvent(file, values -> {
                slots.acquire();
                ResultSetFuture reply = session.executeAsync(prepared.bind(values));
                reply.addListener(() -> {
                    try {
                        reply.getUninterruptibly();
                    } catch (RuntimeException error) {
                        failure.set(error);
                    }
                    slots.release();
                }, MoreExecutors.directExecutor());
            }));
            slots.acquire(REQUESTS_IN_FLIGHT);
            if (failure.get() != null) {
                throw failure.get();
            }
        }
    }

    private static void forEachEvent(File file, Task<Object[]> task) throws Exception {
        try (BufferedReader lines = Files.newBufferedReader(file.toPath())) {
            lines.readLine();
            for (String line; (line = lines.readLine()) != null; ) {
                String[] fields = line.split(",");
                Object[] values = Arrays.copyOf(fields, fields.length, Object[].class);
                values[1] = Date.from(Instant.parse(fields[1]));
                values[6] = Long.parseLong(fields[6]);
                task.run(values);
            }
        }
    }

    private static void inParallel(List<File> files, Task<File> task) throws Exception {
        ExecutorService threads = Executors.newFixedThreadPool(Runtime.getRuntime().availableProcessors());
        List<Callable<Void>> calls = files.stream().<Callable<Void>>map(file -> () -> {
            task.run(file);
            return null;
        }).collect(Collectors.toList());
        List<Future<Void>> results = threads.invokeAll(calls);
        threads.shutdown();
        for (Future<Void> result : results) {
            result.get();
        }
    }
}
