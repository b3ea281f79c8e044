import java.io.BufferedReader;
import java.io.InputStreamReader;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FSDataOutputStream;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.security.UserGroupInformation;

/**
 * Writes a file in steps, one for each line of input: "create", "append", "close", or a line to write and flush. The
 * arguments are a principal, its keytab and the file.
 */
public class OpenFile {
    public static void main(String[] arguments) throws Exception {
        UserGroupInformation.loginUserFromKeytab(arguments[0], arguments[1]);
        FileSystem files = FileSystem.get(new Configuration());
        Path path = new Path(arguments[2]);
        FSDataOutputStream file = null;
        BufferedReader steps = new BufferedReader(new InputStreamReader(System.in));
        for (String step; (step = steps.readLine()) != null; ) {
            switch (step = step.replace("\"", "")) {
                case "create" -> file = files.create(path, (short) 1);
                case "append" -> file = files.append(path);
                case "close" -> file.close();
                default -> {
                    file.writeBytes(step + "\n");
                    file.hflush();
                }
            }
            System.out.println("{\"ok\": null}");
        }
    }
}
