// The argument of MultiTableHFileOutputFormat.configureIncrementalLoad has a type that only this package can name.
package org.apache.hadoop.hbase.mapreduce;

import java.io.IOException;
import java.nio.ByteBuffer;
import java.time.Instant;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.hbase.*;
import org.apache.hadoop.hbase.client.*;
import org.apache.hadoop.hbase.io.ImmutableBytesWritable;
import org.apache.hadoop.hbase.util.Bytes;
import org.apache.hadoop.io.LongWritable;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.mapreduce.*;
import org.apache.hadoop.mapreduce.lib.input.FileInputFormat;
import org.apache.hadoop.mapreduce.lib.output.FileOutputFormat;
import org.apache.hadoop.util.GenericOptionsParser;

/**
 * The tables of examples/ad-events as one MapReduce job. An event is shuffled as its line, and counters as 24 bytes
 * that a combiner adds up.
 *
 * <pre>ThreeTables [-DSETTING…] INPUT OUTPUT EVENTS_TABLE ADS_TABLE SITES_TABLE</pre>
 */
public final class ThreeTables {
    private static final String TABLES = "three.tables";

    public static void main(String[] options) throws Exception {
        Configuration configuration = HBaseConfiguration.create();
        String[] arguments = new GenericOptionsParser(configuration, options).getRemainingArgs();
        String[] names = Arrays.copyOfRange(arguments, 2, 5);
        configuration.setStrings(TABLES, names);
        Job job = Job.getInstance(configuration);
        FileInputFormat.setInputPaths(job, arguments[0]);
        FileOutputFormat.setOutputPath(job, new Path(arguments[1]));
        job.setMapperClass(Derive.class);
        job.setMapOutputKeyClass(ImmutableBytesWritable.class);
        job.setMapOutputValueClass(Text.class);
        try (Connection connection = ConnectionFactory.createConnection(configuration)) {
            List<HFileOutputFormat2.TableInfo> tables = new ArrayList<>();
            for (String name : names) {
                Table table = connection.getTable(TableName.valueOf(name));
                tables.add(new HFileOutputFormat2.TableInfo(table.getDescriptor(), table.getRegionLocator()));
            }
            MultiTableHFileOutputFormat.configureIncrementalLoad(job, tables);
        }
        job.setCombinerClass(Combine.class);
        job.setReducerClass(Write.class);
        System.exit(job.waitForCompletion(false) ? 0 : 1);
    }

    private static byte[] eventsPrefix(JobContext context) {
        return Bytes.toBytes(context.getConfiguration().getStrings(TABLES)[0] + ";");
    }

    private static boolean startsWith(ImmutableBytesWritable key, byte[] prefix) {
        return key.getLength() >= prefix.length
                && Bytes.equals(key.get(), key.getOffset(), prefix.length, prefix, 0, prefix.length);
    }

    /** Clicks, impressions and spend, in the order of their qualifiers. */
    private static Text counters(long clicks, long impressions, long spend) {
        return new Text(ByteBuffer.allocate(24).putLong(clicks).putLong(impressions).putLong(spend).array());
    }

    private static Text sum(Iterable<Text> parts) {
        long[] totals = new long[3];
        for (Text part : parts) {
            Arrays.setAll(totals, index -> totals[index] + Bytes.toLong(part.getBytes(), 8 * index));
        }
        return counters(totals[0], totals[1], totals[2]);
    }

    public static final class Derive extends Mapper<LongWritable, Text, ImmutableBytesWritable, Text> {
        private byte[][] tables;

        @Override
        protected void setup(Context context) {
            tables = Bytes.toByteArrays(context.getConfiguration().getStrings(TABLES));
        }

        @Override
        protected void map(LongWritable offset, Text line, Context context) throws IOException, InterruptedException {
            if (offset.get() == 0) {
                return;
            }
            String[] fields = line.toString().split(",");
            Text counters = counters(fields[5].equals("click") ? 1 : 0, fields[5].equals("impression") ? 1 : 0,
                    Long.parseLong(fields[6]));
            context.write(key(0, fields[0]), line);
            context.write(key(1, fields[3] + ":" + fields[4]), counters);
            context.write(key(2, fields[7].split("/", 4)[2]), counters);
        }

        private ImmutableBytesWritable key(int table, String row) {
            return new ImmutableBytesWritable(
                    MultiTableHFileOutputFormat.createCompositeKey(tables[table], Bytes.toBytes(row)));
        }
    }

    public static final class Combine extends Reducer<ImmutableBytesWritable, Text, ImmutableBytesWritable, Text> {
        private byte[] events;

        @Override
        protected void setup(Context context) {
            events = eventsPrefix(context);
        }

        @Override
        protected void reduce(ImmutableBytesWritable key, Iterable<Text> values, Context context)
                throws IOException, InterruptedException {
            for (Text value : startsWith(key, events) ? values : List.of(sum(values))) {
                context.write(key, value);
            }
        }
    }

    public static final class Write extends Reducer<ImmutableBytesWritable, Text, ImmutableBytesWritable, Cell> {
        private static final byte[][] FAMILIES = Bytes.toByteArrays(new String[] {"e", "c"});
        private static final byte[][] COUNTERS = Bytes.toByteArrays(new String[] {"clicks", "impressions", "spend"});
        private static final byte[][] COLUMNS =
                Bytes.toByteArrays(new String[] {"ad", "campaign", "cost", "type", "url", "user"});
        private static final int[] FIELDS = {4, 3, 6, 5, 7, 2};
        private static final int COST = 6;
        private byte[] events;

        @Override
        protected void setup(Context context) {
            events = eventsPrefix(context);
        }

        @Override
        protected void reduce(ImmutableBytesWritable key, Iterable<Text> values, Context context)
                throws IOException, InterruptedException {
            byte[] row = MultiTableHFileOutputFormat.getSuffix(key.copyBytes());
            if (!startsWith(key, events)) {
                byte[] totals = sum(values).getBytes();
                for (int index = 0; index < COUNTERS.length; index++) {
                    context.write(key, new KeyValue(row, FAMILIES[1], COUNTERS[index], Bytes.copy(totals, 8 * index, 8)));
                }
                return;
            }
            String[] fields = values.iterator().next().toString().split(",");
            long time = Instant.parse(fields[1]).toEpochMilli();
            for (int index = 0; index < COLUMNS.length; index++) {
                String field = fields[FIELDS[index]];
                byte[] value = FIELDS[index] == COST ? Bytes.toBytes(Long.parseLong(field)) : Bytes.toBytes(field);
                context.write(key, new KeyValue(row, FAMILIES[0], COLUMNS[index], time, value));
            }
        }
    }
}
