import java.io.File;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.permission.FsPermission;
import org.apache.hadoop.hdfs.HdfsConfiguration;
import org.apache.hadoop.hdfs.server.datanode.DataNode;
import org.apache.hadoop.hdfs.server.datanode.fsdataset.impl.FsVolumeImpl;
import org.apache.hadoop.hdfs.server.namenode.NameNode;
import org.apache.hadoop.metrics2.lib.DefaultMetricsSystem;

/**
 * Runs a NameNode and a DataNode, and gives the users `hbase` and `loader` a folder each. While its own folder has a
 * file named `nearly-full`, the DataNode claims a capacity beside which the disk's free space is next to nothing.
 */
public final class Hdfs {
    public static void main(String[] arguments) {
        try {
            Configuration configuration = new HdfsConfiguration();
            DataNode dataNode = start(configuration);
            System.out.println("HDFS is ready");
            File marker = new File(configuration.get("hadoop.tmp.dir"), "nearly-full");
            FsVolumeImpl volume = (FsVolumeImpl) dataNode.getFSDataset().getFsVolumeReferences().get(0);
            while (true) {
                volume.setCapacityForTesting(marker.exists() ? 1L << 50 : -1);
                Thread.sleep(500);
            }
        } catch (Exception error) {
            error.printStackTrace();
            Runtime.getRuntime().halt(1);
        }
    }

    private static DataNode start(Configuration configuration) throws Exception {
        DefaultMetricsSystem.setMiniClusterMode(true);
        if (!new File(configuration.get("hadoop.tmp.dir"), "dfs/name").exists()) {
            NameNode.format(configuration);
        }
        NameNode nameNode = NameNode.createNameNode(new String[0], configuration);
        DataNode dataNode = DataNode.createDataNode(new String[0], new Configuration(configuration));
        while (nameNode.getNamesystem().getNumLiveDataNodes() == 0 || nameNode.isInSafeMode()) {
            Thread.sleep(100);
        }
        FileSystem files = FileSystem.get(configuration);
        for (String user : new String[] {"hbase", "loader"}) {
            files.mkdirs(new Path("/" + user), new FsPermission("711"));
            files.setOwner(new Path("/" + user), user, user);
        }
        return dataNode;
    }
}
