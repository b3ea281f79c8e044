import java.io.File;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.permission.FsPermission;
import org.apache.hadoop.hdfs.HdfsConfiguration;
import org.apache.hadoop.hdfs.server.datanode.DataNode;
import org.apache.hadoop.hdfs.server.namenode.NameNode;
import org.apache.hadoop.metrics2.lib.DefaultMetricsSystem;

/** Runs a NameNode and a DataNode, and gives the users `hbase` and `loader` a folder each. */
public final class Hdfs {
    public static void main(String[] arguments) {
        try {
            start(new HdfsConfiguration());
            System.out.println("HDFS is ready");
        } catch (Exception error) {
            error.printStackTrace();
            Runtime.getRuntime().halt(1);
        }
    }

    private static void start(Configuration configuration) throws Exception {
        DefaultMetricsSystem.setMiniClusterMode(true);
        if (!new File(configuration.get("hadoop.tmp.dir"), "dfs/name").exists()) {
            NameNode.format(configuration);
        }
        NameNode nameNode = NameNode.createNameNode(new String[0], configuration);
        DataNode.createDataNode(new String[0], new Configuration(configuration));
        while (nameNode.getNamesystem().getNumLiveDataNodes() == 0 || nameNode.isInSafeMode()) {
            Thread.sleep(100);
        }
        FileSystem files = FileSystem.get(configuration);
        for (String user : new String[] {"hbase", "loader"}) {
            files.mkdirs(new Path("/" + user), new FsPermission("711"));
            files.setOwner(new Path("/" + user), user, user);
        }
    }
}
